"""The mask that a model gets from us: a function to our kernels, and eager attention's tensor to all else.

Many models slice their mask, join it to another, or add it to scores of their own, and take any
implementation that they do not know for eager attention.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.masking_utils import (
    bidirectional_mask_function,
    causal_mask_function,
    eager_mask,
    prepare_padding_mask,
    sdpa_mask,
)
from transformers.utils.import_utils import is_tracing

from samebits.torch._broadcast import both

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
# The key at which each document starts. None leaves that to the compiler, which finds it in the mask_mod.
Origin = Tensor | int | None

_QUESTIONS = (
    *(Tensor.dim, Tensor.size, Tensor.numel, Tensor.__len__, Tensor.get_device),
    *(Tensor.is_floating_point, torch.is_floating_point, Tensor.is_complex),
    # Dynamo asks these of each input.
    *(
        Tensor.stride,
        Tensor.storage_offset,
        Tensor._is_view,
        Tensor.is_conj,
        Tensor.is_neg,
        Tensor.is_inference,
        Tensor.untyped_storage,
    ),
)
_SELECTIONS = (Tensor.__getitem__, Tensor.expand, Tensor.repeat, Tensor.repeat_interleave, Tensor.to)


class Rule:
    """What Transformers asked for. `mask_mod` is None if it keeps every position."""

    def __init__(
        self, mask_mod: MaskMod | None, origin: Origin, request: dict[str, Any], optional: bool
    ) -> None:
        self.mask_mod = mask_mod
        self.origin = origin
        self.request = request
        self.shape = request["batch_size"], request["q_length"], request["kv_length"]
        # Eager attention gets no mask then, and so nobody has checked this one's shape.
        self.optional = optional
        self.tensor: Tensor | None = None
        # Once other code holds the tensor it may write to it, and only the tensor tells the truth.
        self.lent = False
        self.packing: tuple[Tensor, Tensor, tuple[int, ...], MaskMod] | None = None


class Mask(Tensor):
    """Holds no elements until code other than ours reads them."""

    rule: Rule
    # Set if this is a slice or a copy of the rule's tensor.
    selection: Tensor | None

    def elements(self) -> Tensor:
        if self.selection is not None:
            return self.selection
        if self.rule.tensor is None:
            self.rule.tensor = eager_mask(**self.rule.request)
        return self.rule.tensor

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args and isinstance(args[0], Mask) else None
        if first is not None:
            if func in (Tensor.contiguous, Tensor.detach):
                return first
            with torch._C.DisableTorchFunctionSubclass():
                if func in _QUESTIONS or func.__name__ in ("__get__", "__set__"):
                    answer = func(*args, **kwargs)
                    if not isinstance(answer, Tensor):
                        return answer
                if func is Tensor.to and (converted := first.converted(args[1:], kwargs)) is not None:
                    return converted
        selects = first is not None and func in _SELECTIONS

        def opened(mask: Mask) -> Tensor:
            if not (selects and mask is first):
                mask.rule.lent = True
            return mask.elements()

        args, kwargs = tree_map_only(Mask, opened, (args, kwargs))
        result = func(*args, **kwargs)
        if first is not None and selects and result.is_floating_point():
            return _wrap(result, first.rule, result)
        return result

    def converted(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
        """`to`, where that needs no elements. Mixed-precision wrappers cast every argument of a layer."""
        wanted = self.new_empty(0).to(*args, **kwargs)
        if wanted.device != self.device or not wanted.is_floating_point() or kwargs.get("copy"):
            return None
        if wanted.dtype == self.dtype:
            return self
        if self.rule.tensor is not None:
            return None
        rule = copy.copy(self.rule)
        rule.request = rule.request | {"dtype": wanted.dtype}
        return _without_elements(rule)


def intact_rule(mask: Tensor) -> Rule | None:
    """The rule that says all there is to say of a mask, if there is one."""
    if isinstance(mask, Mask):
        return None if mask.rule.lent or mask.selection is not None else mask.rule
    rule, version = getattr(mask, "samebits_rule", (None, 0))
    return rule if rule is not None and version == mask._version else None


def _wrap(tensor: Tensor, rule: Rule, selection: Tensor | None) -> Tensor:
    # Dynamo would ask a view for its base, and cannot trace the other way.
    compiling = torch.compiler.is_dynamo_compiling()
    mask = tensor.as_subclass(Mask) if compiling else Tensor._make_subclass(Mask, tensor)
    mask.rule, mask.selection = rule, selection
    return mask


def _without_elements(rule: Rule) -> Tensor:
    batch, queries, keys = rule.shape
    # NaN, so that an extension which reads the memory itself cannot take it for a mask.
    element = torch.full((), torch.nan, dtype=rule.request["dtype"], device=rule.request["device"])
    if type(element) is not Tensor and not torch.compiler.is_dynamo_compiling():
        # Export's fake tensors take no subclass. The elements are dead code unless the model reads them.
        mask: Any = eager_mask(**rule.request)
        mask.samebits_rule = rule, mask._version
        return mask  # type: ignore[no-any-return]
    return _wrap(element.expand(batch, 1, queries, keys), rule, None)


def _mask_mod(request: dict[str, Any], may_skip: bool) -> MaskMod | None:
    """Leaves out what masks nothing, which changes no bit and spares each layer some work."""
    function, q_offset, kv_offset = request["mask_function"], request["q_offset"], request["kv_offset"]
    static = isinstance(q_offset, Tensor)
    columns = prepare_padding_mask(request["attention_mask"], request["kv_length"], kv_offset)
    if columns is not None:
        columns = columns[:, kv_offset : kv_offset + request["kv_length"]].bool()
    if function is bidirectional_mask_function:
        function = None
    elif request["q_length"] == 1 and not static:
        # A decoded token's mask is one row. As a tensor it is the same mod at each step, with no offsets.
        if function is not causal_mask_function or q_offset + 1 < kv_offset + request["kv_length"]:
            columns = sdpa_mask(**request, allow_is_causal_skip=False)[:, 0, 0]  # type: ignore[index]
        function = None
    # This waits for the GPU, as the mask of SDPA does.
    if columns is not None and may_skip and not (columns.is_meta or is_tracing(columns)) and columns.all():
        columns = None

    def shifted(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Any:
        return function(b, h, q_idx + q_offset, kv_idx + kv_offset)

    return both(
        shifted if function is not None and (static or q_offset or kv_offset) else function,
        None if columns is None else lambda b, h, q_idx, kv_idx: columns[b, kv_idx],
    )


def _origin(request: dict[str, Any], mask_mod: MaskMod | None, may_skip: bool) -> Origin:
    """A prefill and each decoded token must agree on it, whatever form their masks have."""
    padding, dropped = request["attention_mask"], request["kv_offset"]
    if padding is not None and padding.shape[1] and (mask_mod is not None or dropped):
        return padding.bool().view(torch.uint8).argmax(1).expand(request["batch_size"]) - dropped  # type: ignore[no-any-return]
    may_be_packed = not (may_skip or dropped) and request["q_length"] == request["kv_length"]
    return None if may_be_packed or (mask_mod is None and not dropped) else -dropped


def make_mask(
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = causal_mask_function,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    use_vmap: bool = False,
    allow_is_causal_skip: bool = True,
    allow_is_bidirectional_skip: bool = False,
    **hints: Any,
) -> Tensor:
    """Runs once for all the layers of a forward pass. `hints` say again what the mask function says."""
    if isinstance(q_offset, Tensor):
        # A static cache advances its own.
        q_offset = q_offset.clone()
    request = {
        **dict(batch_size=batch_size, q_length=q_length, kv_length=kv_length),
        **dict(q_offset=q_offset, kv_offset=kv_offset, mask_function=mask_function),
        **dict(attention_mask=attention_mask, dtype=dtype, device=device, use_vmap=use_vmap),
    }
    may_skip = allow_is_causal_skip or allow_is_bidirectional_skip
    mask_mod = _mask_mod(request, may_skip)
    origin = _origin(request, mask_mod, may_skip)
    return _without_elements(
        Rule(mask_mod, origin, request, mask_mod is None and allow_is_bidirectional_skip)
    )
