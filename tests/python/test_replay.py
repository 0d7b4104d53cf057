"""A call that is made again skips its Python, and must still be the call that was asked for."""

import contextlib
import threading

import pytest
import torch
import torch.nn.functional as F

from samebits.torch import _launch, _replay, enabled, flex_attention, mask_from_mod, options
from tests.python.devices import assert_same_bits, on_each_device
from tests.python.test_enabled import CALLS, Operators, noise


@pytest.fixture
def launches(monkeypatch):
    """The forward launches that Python prepares."""
    seen, prepare = [], _launch._prepare_forward
    monkeypatch.setattr(_launch, "_prepare_forward", lambda *given: seen.append(1) or prepare(*given))
    _replay._replays.clear()
    with torch.no_grad(), enabled():
        yield seen


def afresh(function, *arguments):
    _replay._replays.clear()
    return function(*arguments)


@pytest.mark.parametrize("name", CALLS)
@on_each_device
def test_other_elements_give_what_a_first_call_gives(name, device, launches):
    function, *shapes = CALLS[name]
    first = noise(device, *shapes)
    second = [torch.randn_like(each) for each in first]
    kept, got = function(*first), function(*second)
    want = afresh(function, *second)
    assert_same_bits([kept, got], [afresh(function, *first), want])
    assert got.stride() == want.stride() or got.is_contiguous() and want.is_contiguous()


@pytest.mark.parametrize("name", ["linear", "mm", "sum", "log_softmax", "layer_norm", "attention"])
@pytest.mark.parametrize("has_default_device", [False, True])
@on_each_device
def test_a_second_call_prepares_nothing(name, has_default_device, device, launches):
    function, *shapes = CALLS[name]
    first, second = noise(device, *shapes), noise(device, *shapes)
    with torch.device("meta") if has_default_device else contextlib.nullcontext():
        function(*first), function(*second)
    assert len(launches) == 1


@on_each_device
def test_calls_that_differ_in_one_respect(device, launches):
    x, y = noise(device, (8, 8), (8, 8))
    longer = torch.randn(65, device=device)
    calls = [
        lambda: x @ x,
        lambda: x @ y,
        lambda: x @ y.t(),
        lambda: x[:4] @ y,
        lambda: x.bfloat16() @ y.bfloat16(),
        lambda: x.half() @ y.half(),
        lambda: x @ torch._neg_view(y),
        lambda: x @ longer[1:].view(8, 8),
        lambda: F.linear(x, y),
        lambda: F.linear(weight=x, input=y),
        lambda: F.linear(input=x, weight=y),
        torch.autocast(device, torch.bfloat16)(lambda: x @ y),
        torch.autocast(device, torch.bfloat16)(lambda: x.bfloat16() @ y.bfloat16()),
        torch.autocast(device, torch.float16)(lambda: x.bfloat16() @ y.bfloat16()),
        lambda: x.sum(0),
        lambda: x.sum(1),
        lambda: x.sum(1, True),
        lambda: x.sum(1, dtype=torch.float32),
        lambda: x.sum(1, dtype=torch.float16),
        lambda: F.rms_norm(x, (8,), eps=1.0),
        lambda: F.rms_norm(x, (8,), eps=2.0),
    ]
    want = [afresh(call) for call in calls]
    for _ in range(2):
        assert_same_bits([call() for call in calls], want)


def test_a_recorded_call_still_gets_gradients_and_is_still_seen(launches):
    x, y = noise("cpu", (3, 8), (8, 5))
    x @ y
    with torch.enable_grad():
        assert (x @ y).requires_grad
    with Operators():
        x @ y
    assert len(launches) == 3


def test_the_backend_is_part_of_the_call(launches, monkeypatch, tmp_path):
    (x,) = noise("cpu", (3, 8))
    x.sum(1)
    with options(backend="gpu"), pytest.raises(ValueError, match="backend is gpu"):
        x.sum(1)
    with options(save_to=tmp_path):
        x.sum(1), x.sum(1)
    assert len(list(tmp_path.glob("*.json"))) == 2
    monkeypatch.setenv("SAMEBITS_BACKEND", "gpu")
    with pytest.raises(ValueError, match="backend is gpu"):
        x.sum(1)


@on_each_device
def test_what_a_mod_captures_is_read_anew(device, launches):
    q, k, v = noise(device, *[(1, 2, 5, 8)] * 3)

    def attend(slopes, reach):
        mask = mask_from_mod(lambda b, h, i, j: i + reach >= j)
        return flex_attention(q, k, v, lambda s, b, h, i, j: s + slopes[h] * j, mask)

    cases = [(torch.randn(2, device=device), reach) for reach in (0, 0, 1, 2, 3, 3, 2)]
    got = [attend(*each) for each in cases]
    assert len(launches) < len(cases)
    assert_same_bits(got, [afresh(attend, *each) for each in cases])


def test_an_alias_of_another_type_does_not_set_the_results(launches):
    q, k, v = noise("cpu", *[(1, 1, 5, 8)] * 3)
    halves = q.detach().view(torch.bfloat16).flatten()
    first, second = (flex_attention(q, k, v, lambda s, b, h, i, j: s + halves[2 * j + 1]) for _ in range(2))
    assert_same_bits(first, second)


def test_threads_share_a_recording(launches):
    weight, *inputs = noise("cpu", *[(8, 8)] * 5)
    want, got = [F.linear(x, weight) for x in inputs], [[] for _ in inputs]

    def work(x, results):
        with torch.no_grad(), enabled():
            for i in range(50):
                results.append(F.linear(x, weight))
                if i % 10 == 0:
                    _replay._replays.clear()

    threads = [threading.Thread(target=work, args=each) for each in zip(inputs, got, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for results, expected in zip(got, want, strict=True):
        assert_same_bits(results, [expected] * 50)
