"""first_difference, on faults planted in known places."""

import copy
import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from samebits.torch import first_difference, flex_attention


class Gate(nn.Module):
    """Works on each element alone, so that no batch can change its bits."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(8) + 1)
        self.fault = lambda x: x

    def forward(self, x):
        return self.fault(x * self.gain)


@pytest.fixture
def models():
    torch.manual_seed(0)
    first = nn.Sequential(Gate(), nn.Sequential(nn.ReLU(), Gate()), Gate())
    return first, copy.deepcopy(first), torch.randn(4, 5, 8)


def test_equal_runs_have_none_even_with_nan_scratch_space_and_attention(models):
    model, _, x = models

    def run():
        buffer = torch.empty(1000)
        buffer[torch.tensor([3])] = torch.nan
        hidden = model(x)[None]
        flex_attention(hidden, hidden, hidden).sum().backward()
        model.zero_grad()

    assert first_difference(run, run) is None


def test_one_bit_of_one_weight(models):
    first, second, x = models
    with torch.no_grad():
        second[1][1].gain[2] += 2**-22
    found = first_difference(lambda: first(x), lambda: second(x))
    assert (found.module, found.operator, found.backward) == ("1.1", "aten.mul", False)
    assert found.largest == (first[:2](x) - second[:2](x)).abs().max().item() > 0
    assert "aten.mul in 1.1 (Gate)" in str(found) and f"{found.largest:.3g}" in str(found)


def test_the_sign_of_a_zero_counts():
    found = first_difference(lambda: torch.zeros(3) * 1, lambda: torch.zeros(3) * -1)
    assert (found.module, found.operator, found.largest) == (None, "aten.mul", 0)


def test_an_operator_that_only_one_run_has(models):
    first, second, x = models
    second[1][1].fault = lambda x: x.half().float()
    found = first_difference(lambda: first(x), lambda: second(x))
    assert found.module == "1.1" and "second run has more of aten._to_copy" in str(found)


def test_a_sequence_alone_and_in_a_batch(models):
    model, _, x = models
    assert first_difference(lambda: model(x[2:3]), lambda: model(x)[2:3]) is None
    model[1][1].fault = lambda x: x + len(x) / 1024
    for runs in (
        (lambda: model(x[2:3]), lambda: model(x)[2:3]),
        (lambda: model(x)[2:3], lambda: model(x[2:3])),
    ):
        found = first_difference(*runs)
        assert (found.module, found.operator) == ("1.1", "aten.add")
        assert found.largest == pytest.approx(3 / 1024, rel=1e-3)


@pytest.mark.parametrize("call", [lambda model, x: model(x), lambda *a: checkpoint(*a, use_reentrant=False)])
def test_a_gradient_that_differs_behind_an_equal_loss(models, call):
    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, factor: setattr(ctx, "factor", factor) or x.clone())
        backward = staticmethod(lambda ctx, gradient: (gradient * ctx.factor, None))

    def step(model, factor):
        model[1][1].fault = lambda x: Scaled.apply(x, factor)
        loss = call(model, x).sum()
        loss.backward()
        return loss

    first, second, x = models
    found = first_difference(lambda: step(first, 1.0), lambda: step(second, 1.001))
    assert (found.module, found.operator, found.backward) == ("1.1", "aten.mul", True)


def test_an_optimiser_that_writes_in_place():
    def step(rate):
        weights = [torch.ones(3)]
        torch._foreach_add_(weights, [torch.ones(3)], alpha=rate)

    assert first_difference(lambda: step(1), lambda: step(2)).operator == "aten._foreach_add_"


def test_results_that_no_operator_made():
    assert first_difference(lambda: {"loss": 0.1}, lambda: {"loss": 0.1}) is None
    assert first_difference(lambda: 0.25, lambda: 0.75).largest == 0.5
    assert "result" in str(first_difference(lambda: "yes", lambda: "no"))
    shared = torch.zeros(2)
    assert first_difference(lambda: shared, lambda: (shared.numpy().fill(1), shared)[1]).largest == 1


def test_other_threads_and_errors_leave_no_trace(models):
    model, other, x = models

    def beside():
        thread = threading.Thread(target=lambda: other(torch.randn(2, 8)))
        thread.start()
        thread.join()
        model(x)

    assert first_difference(beside, beside) is None
    with pytest.raises(RuntimeError, match="size"):
        first_difference(lambda: model(x[..., :3]), beside)
    assert not nn.modules.module._global_forward_hooks and not nn.modules.module._global_forward_pre_hooks
