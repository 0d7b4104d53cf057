"""A trace is used again only while it is right, and no call depends on the calls before it."""

import collections
import contextvars
import dataclasses
import functools
import logging
import os
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import and_masks
from torch.utils.checkpoint import checkpoint

from samebits.torch import flex_attention, mask_from_mod, options
from samebits.torch._mods import trace, trace_mods
from tests.python import reference
from tests.python.devices import assert_close, assert_same_bits, causal, operands, with_gradients

CPU = torch.device("cpu")
GLOBAL = 1.0
STATES = {}


def state(function):
    """It gives a function that reads a number, and one that sets it."""
    STATES[function.__name__] = function


def attribute(holder):
    return lambda: holder.gain, functools.partial(setattr, holder, "gain")


def item(holder, key):
    return lambda: holder[key], functools.partial(holder.__setitem__, key)


@state
def closure():
    gain = 1.0

    def change(new):
        nonlocal gain
        gain = new

    return lambda: gain, change


@state
def global_name():
    return lambda: GLOBAL, lambda new: globals().update(GLOBAL=new)


@state
def default_argument():
    def read(gain=1.0):
        return gain

    return read, lambda new: setattr(read, "__defaults__", (new,))


@state
def replaced_function():
    holder = types.SimpleNamespace()
    return lambda: holder.read(), lambda new: setattr(holder, "read", eval(f"lambda: {new}"))


@state
def inherited_property():
    class Base:
        gain = property(lambda self: self.hidden)

    holder = type("Derived", (Base,), {})()
    return lambda: holder.gain, functools.partial(setattr, Base, "hidden")


@state
def computed_name():
    holder = types.SimpleNamespace()
    return lambda: getattr(holder, "GAIN".lower()), functools.partial(setattr, holder, "gain")


@state
def layer_in_a_list():
    layers = nn.ModuleList([nn.Identity(), nn.Sequential(nn.LeakyReLU())])
    return lambda: -layers[1](torch.tensor(-1.0)), functools.partial(setattr, layers[1][0], "negative_slope")


@state
def hook():
    layer = nn.Identity()
    return lambda: layer(1.0), lambda new: layer.register_forward_hook(lambda *_: new)


@state
def replaced_parameter():
    layer = nn.Module()
    return lambda: layer.gain, lambda new: setattr(layer, "gain", nn.Parameter(torch.tensor(new)))


@state
def tensor_that_is_read():
    gain = torch.ones(())
    return lambda: gain.item(), gain.fill_


@state
def tensor_that_is_worked_on():
    gains = torch.ones(3)
    return lambda: gains.square().mean().sqrt(), gains.data.fill_


@state
def length():
    holder = types.SimpleNamespace()
    return lambda: len(holder.rows), lambda new: setattr(holder, "rows", torch.ones(int(new)))


@state
def environment():
    return lambda: float(os.environ["TEST_GAIN"]), lambda new: os.environ.update(TEST_GAIN=str(new))


@state
def context_variable():
    gain = contextvars.ContextVar("gain")
    return lambda: gain.get(), gain.set


STATES |= {
    "python_module": lambda: attribute(types.ModuleType("settings")),
    "layer": lambda: attribute(nn.Module()),
    "class": lambda: attribute(type("Settings", (), {})),
    "slots": lambda: attribute(dataclasses.make_dataclass("Settings", ["gain"], slots=True)(1.0)),
    "function": lambda: attribute(lambda: None),
    "tensor_attribute": lambda: attribute(torch.ones(())),
    "list": lambda: item([1.0], 0),
    "dictionary": lambda: item({}, "gain"),
    "user_dictionary": lambda: item(collections.UserDict(), "gain"),
    "numpy": lambda: item(numpy.ones(2), 1),
    "tensor_element": lambda: item(torch.ones(2), 1),
}


@pytest.fixture
def traces(monkeypatch):
    made, run = [], trace.Trace.run
    monkeypatch.setattr(trace.Trace, "run", lambda *arguments: made.append(None) or run(*arguments))
    return made


def follows_changes(name):
    read, change = STATES[name]()
    tensors = operands("cpu", 1, 1, 4, 8)
    for gain in 2.0, 2.0, 3.0, 2.0:
        change(gain)
        out = flex_attention(*tensors, lambda s, b, h, q, k: s * read(), scale=0.25)
        assert_close(out, flex_attention(*tensors, scale=0.25 * gain))


@pytest.mark.parametrize("name", STATES)
def test_a_change_is_seen(name, monkeypatch):
    monkeypatch.setenv("TEST_GAIN", "1")
    monkeypatch.setattr("samebits.torch._mods.cache._entries", {})
    follows_changes(name)


def test_a_stale_trace_is_found(monkeypatch):
    monkeypatch.setattr("samebits.torch._mods.cache._entries", {})
    monkeypatch.setattr("samebits.torch._mods.walk.Walk.visit", lambda *_: None)
    monkeypatch.setattr("samebits.torch._mods.cache._is_repeatable", lambda *_: True)
    with pytest.raises(AssertionError):
        follows_changes("closure")


class Layer(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.table, self.window = nn.Embedding(2 * length, 2), 5
        self.register_buffer("documents", torch.arange(length) // 4)

    def mods(self, offset):
        return (
            lambda s, b, h, q, k: s + self.table(q - k + 12)[h],
            and_masks(
                causal,
                lambda b, h, q, k: self.documents[q] == self.documents[k],
                lambda b, h, q, k: q + offset - k < self.window,
            ),
        )


def test_a_repeated_call_is_not_traced(traces):
    """Not with new closures, nor with another layer's tensors."""
    tensors = operands("cpu")
    for number, layer in enumerate([Layer(12), Layer(12), Layer(12)]):
        score_mod, mask_mod = layer.mods(2)
        out = flex_attention(*tensors, score_mod, mask_from_mod(mask_mod))
        assert_close(out, reference.attention(*tensors, score_mod, mask_mod))
        assert bool(traces) == (number == 0)
        traces.clear()


def test_tensors_of_new_lengths_are_not_traced(traces):
    for length in 5, 1, 9:
        traces.clear()
        kept = torch.ones(2, length, dtype=torch.bool)
        trace_mods(None, lambda b, h, q, k: kept[b, k], CPU)  # noqa: B023
    assert not traces


def test_tensors_that_were_one_may_part():
    tensors, (first, second) = operands("cpu"), torch.randn(2, 12)
    for by_query, by_key in (first, first), (first, second), (second, second):
        score_mod = lambda s, b, h, q, k: s * by_query[q] * by_key[k]  # noqa: B023, E731
        assert_close(flex_attention(*tensors, score_mod), reference.attention(*tensors, score_mod))


def test_no_tensor_is_kept_alive():
    layer = Layer(12)
    trace_mods(*layer.mods(0), CPU)
    tensors = [weakref.ref(each) for each in (layer.table.weight, layer.documents)]
    del layer
    assert [each() for each in tensors] == [None, None]


def test_a_memo_may_fill():
    @functools.cache
    def slopes(heads):
        return 2.0 ** -torch.arange(heads)

    tensors = operands("cpu")
    expected = reference.attention(*tensors, lambda s, b, h, q, k: s + 2.0**-h * k)
    for _ in range(2):
        assert_close(flex_attention(*tensors, lambda s, b, h, q, k: s + slopes(2)[h] * k), expected)
    assert (slopes(2) + 0).tolist() == [1, 0.5]


def test_a_changed_number_makes_no_new_program(caplog):
    tensors = operands("cpu", 1, 2, 9, 24)
    with caplog.at_level(logging.INFO, "samebits"):
        for n in 0, 1, 2, -3, 40:
            score_mod = lambda s, b, h, q, k: s * (1 + n / 9) + (k - q) / (n + 30)  # noqa: B023, E731
            mask_mod = lambda b, h, q, k: q + n >= k  # noqa: B023, E731
            out = flex_attention(*tensors, score_mod, mask_from_mod(mask_mod))
            assert_close(out, reference.attention(*tensors, score_mod, mask_mod))
    assert len(caplog.records) == 1


def test_the_program_does_not_depend_on_earlier_calls(monkeypatch):
    def traced(n):
        mods, values = trace_mods(lambda s, b, h, q, k: s + 2.0 ** -(h + n) * (k - q), None, CPU)
        return mods.node, mods.inputs, values

    first = traced(1)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(traced, [1, 2, 3, 4] * 4)) == [traced(n) for n in (1, 2, 3, 4)] * 4
    assert traced(1) == first
    monkeypatch.setattr("samebits.torch._mods.cache._entries", {})
    assert traced(1) == first


def test_a_trace_leaves_other_threads_outside_any_mode():
    """PyTorch 2.8 compiles nothing while it takes a dispatch mode to be on."""
    with trace.Trace(CPU).recording(), ThreadPoolExecutor(1) as pool:
        assert not pool.submit(torch.utils._python_dispatch.is_in_torch_dispatch_mode).result()


def test_checkpointed_layers_with_two_windows():
    leaves = query, key, value = operands("cpu", grad=True)

    def layers(run):
        out = query
        for width in 3, 7:
            mask = mask_from_mod(lambda b, h, q, k, width=width: (k <= q) & (k > q - width))
            out = run(flex_attention, out, key, value, None, mask)
        return with_gradients(out, leaves)

    with options(backend="emulator"):
        assert_same_bits(
            layers(functools.partial(checkpoint, use_reentrant=False)), layers(lambda f, *x: f(*x))
        )


@pytest.mark.parametrize("hooks", [["trace"], ["profile"], ["trace", "profile"]], ids=" and ".join)
def test_under_a_debugger_or_a_profiler(hooks, monkeypatch):
    def ignore(*_):
        return None

    monkeypatch.setattr("samebits.torch._mods.cache._entries", {})
    before = {name: getattr(sys, f"get{name}")() for name in hooks}
    try:
        for name in hooks:
            getattr(sys, f"set{name}")(ignore)
        follows_changes("closure")
        assert [getattr(sys, f"get{name}")() for name in hooks] == [ignore] * len(hooks)
    finally:
        for name, hook in before.items():
            getattr(sys, f"set{name}")(hook)
