"""PyTorch's styles for `parallelize_module`. They shard as PyTorch's do, and compute on samebits."""

import types
from typing import Any

from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, parallel

from samebits.torch._enabled import enabled
from samebits.torch.parallel._exchange import check_row_parallel
from samebits.torch.parallel._linear import column_parallel_linear, row_parallel_linear


def _is_linear(module: nn.Module) -> bool:
    """An embedding needs nothing of ours: PyTorch adds only zeros to its rows."""
    if isinstance(module, nn.Linear) and type(module).forward is not nn.Linear.forward:
        raise NotImplementedError(f"{type(module).__name__} has a forward of its own, which would be lost")
    return isinstance(module, nn.Linear)


def _parameters(layer: Any) -> tuple[Any, Any]:
    return layer.weight.to_local(), None if layer.bias is None else layer.bias.to_local()


def _axis(layout: Any, x: DTensor) -> int | None:
    """The axis before the features that a layout shards."""
    return layout.dim % x.dim() if type(layout) is Shard and layout.dim % x.dim() != x.dim() - 1 else None


class ColwiseParallel(parallel.ColwiseParallel):
    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        if not _is_linear(module):
            return super()._apply(module, device_mesh)
        linear: Any = module
        ranks = device_mesh.size()
        if linear.out_features % ranks:
            raise ValueError(f"{ranks} ranks cannot share {linear.out_features} output features equally")

        def forward(layer: Any, x: DTensor) -> DTensor:
            out = column_parallel_linear(x.to_local(), *_parameters(layer), group=device_mesh.get_group())
            return DTensor.from_local(out, device_mesh, [Shard(out.dim() - 1)])

        linear.forward = types.MethodType(forward, module)
        return super()._apply(module, device_mesh)


class RowwiseParallel(parallel.RowwiseParallel):
    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        if not _is_linear(module):
            return super()._apply(module, device_mesh)
        linear: Any = module
        check_row_parallel(linear.in_features, device_mesh.size())
        (layout,) = self.output_layouts
        if layout.is_partial():
            raise ValueError("output_layouts cannot be Partial: a later sum over ranks has its own order")

        def forward(layer: Any, x: DTensor) -> DTensor:
            dim = _axis(layout, x)
            group = device_mesh.get_group()
            out = row_parallel_linear(x.to_local(), *_parameters(layer), group=group, scatter_dim=dim)
            return DTensor.from_local(out, device_mesh, [Replicate() if dim is None else Shard(dim)])

        linear.forward = types.MethodType(forward, module)
        return super()._apply(module, device_mesh)


class SequenceParallel(parallel.SequenceParallel):
    """For a module that treats each token alone. It runs on plain tensors, which `enabled()` covers."""

    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        own_forward = type(module).forward

        def forward(layer: nn.Module, x: DTensor) -> DTensor:
            held: list[Any] = [(each._parameters, dict(each._parameters)) for each in layer.modules()]
            try:
                for table, parameters in held:
                    for name, each in parameters.items():
                        table[name] = None if each is None else each.to_local(grad_placements=[Partial()])
                with enabled():
                    out = own_forward(layer, x.to_local())
            finally:
                for table, parameters in held:
                    table.update(parameters)
            return DTensor.from_local(out, device_mesh, x.placements, shape=x.shape, stride=x.stride())

        module.forward = types.MethodType(forward, module)
        return super()._apply(module, device_mesh)
