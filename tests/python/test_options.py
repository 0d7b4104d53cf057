"""Whose calls `options` reaches. The emulator's bits differ from eager's, which shows what ran."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from samebits.torch import flex_attention, options
from tests.python.devices import assert_same_bits, needs_gpu, on_each_device, operands

TENSORS = operands("cpu", dtype=torch.bfloat16, grad=True)


def gradient_of(out):
    TENSORS[0].grad = None
    out.sum().backward()
    return TENSORS[0].grad


def squared(*tensors):
    return flex_attention(*tensors).square()


@pytest.fixture(scope="module")
def backend_of():
    results = {}
    for backend in "eager", "emulator":
        with options(backend=backend):
            out = squared(*TENSORS)
            results[backend] = out, gradient_of(out)
    assert not any(map(torch.equal, *results.values()))
    return lambda got: [name for name, both in results.items() if any(torch.equal(got, x) for x in both)][0]


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def test_threads_do_not_share_options(backend_of):
    entered, done = threading.Event(), threading.Event()

    def hold():
        with options(backend="emulator"):
            entered.set()
            done.wait()

    other = threading.Thread(target=hold)
    other.start()
    entered.wait()
    mine = squared(*TENSORS)
    done.set()
    other.join()
    assert backend_of(mine) == "eager"
    with options(backend="emulator"):
        assert backend_of(in_another_thread(squared, *TENSORS)) == "eager"


def test_tasks_do_not_share_options(backend_of):
    async def run(**given):
        with options(**given):
            await asyncio.sleep(0)
            return backend_of(squared(*TENSORS))

    async def without():
        return backend_of(squared(*TENSORS))

    async def all_three():
        return await asyncio.gather(run(backend="emulator"), without(), run())

    assert asyncio.run(all_three()) == ["emulator", "eager", "eager"]


def test_contexts_may_end_in_any_order(backend_of):
    first, second = options(backend="emulator"), options(schedule_seed=0)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert backend_of(squared(*TENSORS)) == "eager"
    second.__exit__(None, None, None)
    assert backend_of(squared(*TENSORS)) == "eager"


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_backward_and_recomputation_follow_their_forward(backend_of, reentrant):
    def step():
        return (
            squared(*TENSORS) if reentrant is None else checkpoint(squared, *TENSORS, use_reentrant=reentrant)
        )

    with options(backend="emulator"):
        out = step()
    assert backend_of(in_another_thread(gradient_of, out)) == "emulator"
    out = step()
    with options(backend="emulator"):
        assert backend_of(gradient_of(out)) == "eager"


def test_a_compiled_function_follows_its_caller(backend_of):
    torch.compiler.reset()
    compiled = torch.compile(squared, backend="aot_eager", fullgraph=True)
    assert backend_of(compiled(*TENSORS)) == "eager"
    with options(backend="emulator"):
        out = compiled(*TENSORS)
        assert backend_of(in_another_thread(compiled, *TENSORS)) == "eager"
    assert backend_of(out) == backend_of(gradient_of(out)) == "emulator"
    assert backend_of(compiled(*TENSORS)) == "eager"


def test_options_inside_a_compiled_function(backend_of):
    @torch.compile(backend="aot_eager")
    def both(*tensors):
        with options(backend="emulator"):
            inside = squared(*tensors)
        return inside, squared(*tensors)

    for _ in range(2):
        assert [backend_of(each) for each in both(*TENSORS)] == ["emulator", "eager"]


@needs_gpu
def test_cuda_threads_of_autograd_see_the_options_of_their_caller(tmp_path):
    tensors = operands("cuda")
    leaf = torch.ones((), device="cuda", requires_grad=True)
    leaf.register_hook(lambda gradient: gradient * flex_attention(*tensors).sum())
    with options(save_to=tmp_path):
        (leaf * 2).backward()
    (leaf * 2).backward()
    assert len(list(tmp_path.glob("*.json"))) == 1


@on_each_device
@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_saved_with_its_forward(device, reentrant, tmp_path):
    tensors = operands(device, grad=True)
    with options(save_to=tmp_path):
        out = checkpoint(squared, *tensors, use_reentrant=reentrant)
    out.sum().backward()
    assert len(list(tmp_path.glob("*.json"))) == 2
    assert_same_bits(tensors[0].grad, torch.autograd.grad(squared(*tensors).sum(), tensors[0])[0])


@pytest.mark.parametrize(
    "given", [{"backend": "emulater"}, {"target": "gfx90a"}, {"fast": "no"}, {"compute_units": -1}]
)
def test_a_bad_value_is_refused_at_once(given):
    with pytest.raises(ValueError, match=next(iter(given))), options(**given):
        pass
