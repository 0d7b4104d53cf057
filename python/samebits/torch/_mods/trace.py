"""Runs mods once on stand-ins, apart from all that surrounds the call."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes

from samebits.torch._mods.arrays import Array, Step
from samebits.torch._mods.bounds import poisoned
from samebits.torch._mods.errors import refuse_in
from samebits.torch._mods.functions import Functions
from samebits.torch._mods.plan import Mod, Plan, Writer
from samebits.torch._mods.recorder import Recorder
from samebits.torch._mods.stand_ins import StandIn
from samebits.torch._mods.terms import Scalar, Term, converted

if torch.__version__ < "2.11":
    # PyTorch imports it when it first needs it, and the import fails inside a trace.
    importlib.import_module("torch._dynamo")


def _pack(x: Tensor) -> Tensor:
    with torch._C.DisableTorchFunction():
        return x.detach()


@contextlib.contextmanager
def _apart() -> Iterator[None]:
    """Leaves every mode and transform but the default device. As in FlexAttention, autocast is off."""
    with contextlib.ExitStack() as stack:
        modes = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
        for mode in modes:
            stack.callback(torch._C._push_on_torch_function_stack, mode)
        for mode in [each for each in reversed(modes) if isinstance(each, DeviceContext)]:
            torch._C._push_on_torch_function_stack(mode)
            stack.callback(torch._C._pop_torch_function_stack)
        stack.enter_context(_disable_current_modes())
        stack.enter_context(temporarily_clear_interpreter_stack())
        if torch._C._is_tracing():
            set_jit_trace = torch._C._set_tracing_state  # type: ignore[attr-defined]
            stack.callback(set_jit_trace, torch._C._get_tracing_state())
            set_jit_trace(None)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch._C._DisableAutocast())
        if torch._C._autograd._saved_tensors_hooks_is_enabled():  # type: ignore[attr-defined]
            # Checkpointing must not count what the stand-ins save.
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_pack, lambda x: x))
        yield


class Trace:
    """As in FlexAttention, the score is f32 and the indices are i64."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.recorder = Recorder(device)
        self.functions = Functions(self.recorder)
        self.results: dict[str, Term] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with _apart(), self.recorder:
            yield

    def arguments(self, with_score: bool) -> list[Tensor]:
        def leaf(name: str, dtype: torch.dtype) -> StandIn:
            array = Array((), dtype, lambda _: Term(name), has_gradient=name == "score")
            with _disable_current_modes():
                example = torch.empty((), dtype=dtype, device="meta")
            return self.recorder.stand_in(array, example, self.device)

        with torch._C.DisableTorchFunction(), torch.enable_grad():
            # A copy, as autograd allows no write to a leaf.
            scores = [leaf("score", torch.float32).requires_grad_().clone()] if with_score else []
            return [*scores, *(leaf(name, torch.int64) for name in ("b", "h", "q_idx", "kv_idx"))]

    def run(self, score_mod: Mod | None, mask_mod: Mod | None) -> None:
        with self.recording():
            for key, mod in ("score_mod", score_mod), ("mask_mod", mask_mod):
                if mod is not None:
                    if not callable(mod):
                        raise TypeError(f"{key} must be a function, not {type(mod).__name__}")
                    arguments = self.arguments(key == "score_mod")
                    self.finish(key, self.functions.as_user(mod, *arguments), mod)

    def finish(self, key: str, result: Any, mod: Any) -> None:
        if self.functions.refusal is not None:
            # The mod has caught it, and gone a way that it would not go on real tensors.
            raise self.functions.refusal
        dtype = torch.float32 if key == "score_mod" else torch.bool
        if isinstance(result, Tensor):
            x = self.recorder.capture(result)
            self.functions.honour_backward(x)
            if x.numel() != 1:
                refuse_in(mod, f"a {key} that gives a tensor of shape {list(x.shape)}, and not one value")
            self.functions.reads_shapes |= x.dim() > 0
            is_float, term = x.is_floating_point(), converted(x.value().only(), x.dtype, dtype)
        else:
            result = result.item() if hasattr(result, "item") else result
            if not isinstance(result, bool | int | float | torch.SymInt | torch.SymFloat):
                refuse_in(mod, f"a {key} that gives a {type(result).__name__}")
            is_float, term = isinstance(result, float | torch.SymFloat), Scalar(result, False).term(dtype)
        if is_float and key == "mask_mod":
            refuse_in(
                mod,
                "a mask_mod that gives a float; it must give True to keep a position, and a bias "
                "such as 0 or -inf belongs in score_mod",
            )
        if term.template != ("score" if key == "score_mod" else "True"):
            self.results[key] = poisoned(term)

    def plan(self, tensors: Sequence[Tensor], name_of: Callable[[Tensor], str]) -> tuple[Plan, list[Tensor]]:
        """Also gives `tensors`, followed by any others that the mods captured."""
        steps = {step: tensor for tensor, _, step in self.recorder.captured.values()}
        writer = Writer(self.device, lambda step: name_of(steps[step]) if step in steps else "computed")
        for key, term in self.results.items():
            writer.add(key, term)
        captured = list(tensors)
        places = {id(tensor): i for i, tensor in enumerate(captured)}
        slots: dict[Step, int] = {}
        for step in writer.captured_steps():
            tensor = None if step.captured is None else step.captured()
            if tensor is None:
                raise RuntimeError(
                    "a mod uses a tensor that an earlier call made, from one that no longer exists"
                )
            if id(tensor) not in places:
                places[id(tensor)] = len(captured)
                captured.append(tensor)
            slots[step] = places[id(tensor)]
        return writer.plan(slots, len(captured), self.functions.lacks_gradient), captured
