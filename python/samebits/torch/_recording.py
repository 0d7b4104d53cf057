"""Keeps a copy of what each operator and each module gives while a callable runs."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves

MODULE_OUTPUT = "output"
_TAG = "samebits.module"
_ALLOCATORS = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")


class Place(NamedTuple):
    """`module` is a path from the outermost module, or None outside every module."""

    module: str | None
    backward: bool
    operator: str


class Step(NamedTuple):
    place: Place
    module_class: str
    value: Tensor


def bytes_of(tensor: Tensor) -> Tensor:
    """Has one more axis, of each element's bytes."""
    return tensor.reshape(-1).view(torch.uint8).view(*tensor.shape, tensor.element_size())


def snapshot(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())


def _is_plain(value: Any) -> bool:
    plain = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided
    return plain and not (value.is_meta or value.is_nested or value.is_quantized)


def _written(func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> list[Any]:
    """Leaves out what holds no settled value: scratch space, and collectives that are still under way."""
    name = func.overloadpacket.__name__
    if func.is_view or name in ("resize_", "set_") or ("c10d" in func.namespace and name != "wait_tensor"):
        return []
    if func.namespace == "samebits":
        return [each for each in tree_leaves(result) if each is not None and each.dtype != torch.uint8]
    if name.startswith("_scaled_dot_product") and "backward" not in name:
        return [result[0]]
    if result is None:
        given = zip(func._schema.arguments, args, strict=False)
        result = [value for formal, value in given if formal.alias_info and formal.alias_info.is_write]
    return tree_leaves(result)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.modules: list[tuple[str, str]] = []
        self.copying = False


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, copies: dict[Any, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Step] = []
        self.copies = copies
        self.paths: dict[nn.Module, str] = {}
        self.thread = _Thread()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if any(kind is not Tensor for kind in types):
            # A subclass such as DTensor goes first, and we then see its operators on plain tensors.
            return NotImplemented
        result = func(*args, **(kwargs or {}))
        if self.thread.copying:
            return result
        if not isinstance(func, torch._ops.OpOverload):
            self.keep(func.name(), tree_leaves(result))
        elif func.overloadpacket.__name__ in _ALLOCATORS:
            # A buffer that is filled by parts would differ in the parts that are still to come.
            result.zero_()
        else:
            self.keep(str(func.overloadpacket), _written(func, args, kwargs or {}, result))
        return result

    def keep(self, operator: str, values: list[Any]) -> None:
        node: Any = torch._C._current_autograd_node()
        backward = node is not None and not self.thread.modules
        path, kind = (None, "") if node is None else node.metadata.get(_TAG, (None, ""))
        if self.thread.modules:
            path, kind = self.thread.modules[-1]
        self.thread.copying = True
        try:
            for value in filter(_is_plain, values):
                copy = snapshot(value)
                digest = hashlib.sha256(bytes_of(copy).numpy().data).digest() if copy.numel() else b""
                copy = self.copies.setdefault((copy.dtype, copy.shape, digest), copy)
                self.steps.append(Step(Place(path, backward, operator), kind, copy))
        finally:
            self.thread.copying = False

    def claim_nodes(self, values: Any) -> None:
        """Marks the autograd nodes made since the last module began or ended, for the backward pass."""
        owner = self.thread.modules[-1] if self.thread.modules else (None, "")
        nodes: list[Any] = [each.grad_fn for each in tree_leaves(values) if isinstance(each, Tensor)]
        while nodes:
            node = nodes.pop()
            if node is not None and _TAG not in node.metadata:
                node.metadata[_TAG] = owner
                nodes += [each for each, _ in node.next_functions]

    def is_ours(self) -> bool:
        """The hooks are called for every thread's modules. Checkpointing runs ours in autograd's thread."""
        return self in _get_current_dispatch_mode_stack()

    def enter(self, module: nn.Module, args: Any) -> None:
        if self.is_ours():
            self.claim_nodes(args)
            if module not in self.paths:
                outer = self.thread.modules[-1][0] if self.thread.modules else ""
                for path, each in module.named_modules(prefix=outer):
                    self.paths.setdefault(each, path)
            self.thread.modules.append((self.paths[module], type(module).__name__))

    def leave(self, module: nn.Module, args: Any, output: Any) -> None:
        if self.is_ours():
            self.claim_nodes(output)
            self.keep(MODULE_OUTPUT, tree_leaves(output))
            self.thread.modules.pop()


def record(run: Callable[[], Any], copies: dict[Any, Tensor]) -> tuple[list[Step], Any]:
    """The steps and the result. Steps with equal bits share one tensor, by way of `copies`."""
    recorder = _Recorder(copies)
    with (
        nn.modules.module.register_module_forward_pre_hook(recorder.enter),
        nn.modules.module.register_module_forward_hook(recorder.leave, always_call=True),
        recorder,
    ):
        return recorder.steps, run()
