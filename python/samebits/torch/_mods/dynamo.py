"""Mods under torch.compile.

Dynamo cannot follow our tracer, but it can record the mods, on example tensors, in a subgraph that takes
their captured tensors as arguments. When the next stage replays that subgraph, it gets our stand-ins in place
of the examples, and so all that is left of it is what the attention itself calls.
"""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.utils import _disable_side_effect_safety_checks_for_current_subtracer
from torch._higher_order_ops.wrap import dynamo_bypassing_wrapper
from torch.overrides import TorchFunctionMode

from samebits.torch._mods import CORES
from samebits.torch._mods.cache import trace_mods
from samebits.torch._mods.errors import OUR_FOLDER, TORCH_FOLDER, Refusal, TraceError
from samebits.torch._mods.plan import NO_MODS, Mod
from samebits.torch._mods.subscripts import subscript
from samebits.torch._mods.trace import Trace


class _IndexWithoutReading(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        # Under a strict export, Dynamo gives the second.
        if func is Tensor.__getitem__ or func is operator.getitem:
            return subscript(*args)
        return func(*args, **(kwargs or {}))


def _place_of(node: torch.fx.Node) -> tuple[str, int, str]:
    """The innermost frame of the user's in the stack that Dynamo noted: its file, its line and its text."""
    frames = re.findall(r'File "(.*)", line (\d+).*(?:\n    (.*))?', node.meta.get("stack_trace") or "")
    own = [each for each in frames if not each[0].startswith((OUR_FOLDER, TORCH_FOLDER))] or [
        ("<mod>", 0, "")
    ]
    return own[-1][0], int(own[-1][1]), own[-1][2]


def _name_of(node: torch.fx.Node) -> str:
    """Dynamo names a tensor by the way to it. It numbers a closure's cells: those take the line's names."""
    if "cell_contents" in node.name and node.name.rstrip("_").endswith("cell_contents") and node.users:
        indexed = re.findall(r"(\w+)\[", _place_of(next(iter(node.users)))[2])
        return "_or_".join(dict.fromkeys(indexed)) or "captured"
    return re.sub(r"^[lg]_(self_)?|^.*cell_contents_|(modules|parameters|buffers)_", "", node.name.lower())


def _is_number(node: torch.fx.Node) -> bool:
    return isinstance(node.meta.get("example_value"), torch.SymInt | torch.SymFloat | torch.SymBool)


class _Replay(torch.fx.Interpreter):
    """Traces the nodes between `_arguments` and `_results`. The others belong to the surrounding graph."""

    def __init__(self, subgraph: torch.fx.GraphModule) -> None:
        super().__init__(subgraph, garbage_collect_values=False)
        self.extra_traceback = False

    def attend(self, *arguments: Any) -> Any:
        nodes = list(self.graph.nodes)
        first, last = ([node.target for node in nodes].index(each) for each in (_arguments, _results))
        self.args_iter = iter(arguments)
        # Arithmetic on symbolic numbers must be seen by whoever records the surrounding graph.
        for node in nodes[:first] + [each for each in nodes[first:last] if _is_number(each)]:
            if all(each in self.env for each in node.all_input_nodes):
                self.env[node] = self.run_node(node)
        trace = Trace(self._arguments_of(nodes[first])[0].device)
        # Dynamo has already made the numbers that change symbolic.
        trace.functions.all_literal = True
        try:
            with trace.recording():
                self.env[nodes[first]] = (*trace.arguments(True), *trace.arguments(False))
                for node in [each for each in nodes[first:last] if each not in self.env]:
                    with trace.functions:
                        self.env[node] = self.run_node(node)
                core, score, kept, query, *more = self._arguments_of(nodes[last])
                for key, result, place in ("score_mod", score, 1), ("mask_mod", kept, 2):
                    source = nodes[last].args[place]
                    node = source if isinstance(source, torch.fx.Node) else nodes[last]
                    trace.finish(key, result, None)
            names = {id(self.env[each]): _name_of(each) for each in nodes[:last]}
            plan, tensors = trace.plan([], lambda tensor: names.get(id(tensor), "captured"))
        except Refusal as refusal:
            raise TraceError(str(Refusal(refusal.what, *_place_of(node)[:2]))) from None
        self.env[nodes[last]] = CORES[core](plan.mods, plan.values(tensors), query, *more)
        for node in nodes[last + 1 :]:
            self.env[node] = self.run_node(node)
        return self.env[nodes[-1]]

    def _arguments_of(self, node: torch.fx.Node) -> Any:
        return self.fetch_args_kwargs_from_env(node)[0]


def _replayed(record: Callable[..., Any]) -> Callable[..., Any]:
    """If Dynamo could not follow the mods, it has broken its graph here, and made no subgraph."""
    return _Replay(record).attend if isinstance(record, torch.fx.GraphModule) else record


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _arguments(query: Tensor) -> tuple[Tensor, ...]:
    """Dynamo keeps an autograd.Function whole only if an input requires a gradient."""
    score = torch.zeros((), dtype=torch.float32, device=query.device, requires_grad=True).clone()
    return score, *(query.new_empty((), dtype=torch.int64) for _ in range(8))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _results(core: int, score: Any, kept: Any, query: Tensor, *more: Any) -> Any:
    return CORES[core](NO_MODS, [], query, *more)


def attend_while_compiling(
    core: int, score_mod: Mod | None, mask_mod: Mod | None, query: Tensor, *more: Any
) -> Any:
    def apply_mods(score: Tensor, *indices: Tensor) -> Any:
        with _IndexWithoutReading():
            score = score if score_mod is None else score_mod(score, *indices[:4])
            return score, True if mask_mod is None else mask_mod(*indices[4:])

    def record() -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return CORES[core](*trace_mods(score_mod, mask_mod, query.device), query, *more)
        # Dynamo counts entering a mode as a side effect, though leaving it undoes that.
        score, kept = _disable_side_effect_safety_checks_for_current_subtracer(apply_mods, *_arguments(query))
        return _results(core, score, kept, query, *more)

    return dynamo_bypassing_wrapper(_replayed, record)
