"""enabled(): PyTorch's own functions, against themselves in float64, and a row's bits in any batch."""

import logging
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from samebits.torch import enable, enabled, flex_attention, options
from samebits.torch._enabled import mode
from tests.python.devices import assert_same_bits, needs_gpu, on_each_device, with_gradients


def grouped(a, b):
    if a.dtype != torch.float64:
        return torch._grouped_mm(a, b, torch.tensor([2, 2, 7], dtype=torch.int32, device=a.device))
    parts = slice(0, 2), slice(2, 2), slice(2, 7)
    if b.dim() == 3:
        return torch.cat([a[part] @ each for part, each in zip(parts, b, strict=True)])
    if a.dim() == 3:
        return torch.cat([each @ b[:, part] for part, each in zip(parts, a, strict=True)], 1)
    return torch.stack([a[:, part] @ b[part] for part in parts])


def labels(x, *values):
    return torch.tensor(values, device=x.device)


# A function, and the shapes of its operands.
CALLS = {
    "linear": (F.linear, (2, 3, 8), (5, 8), (5,)),
    "linear of vectors": (F.linear, (8,), (8,)),
    "linear of no rows": (F.linear, (0, 8), (5, 8)),
    "mm": (torch.mm, (3, 8), (8, 5)),
    "mv": (torch.Tensor.mv, (3, 8), (8,)),
    "addmm": (torch.addmm, (5,), (3, 8), (8, 5)),
    "addmm, scaled": (lambda *x: torch.addmm(*x, beta=0.5, alpha=2), (3, 5), (3, 8), (8, 5)),
    "bmm": (torch.bmm, (2, 3, 8), (2, 8, 5)),
    "baddbmm": (lambda *x: torch.baddbmm(*x, beta=2), (3, 5), (2, 3, 8), (2, 8, 5)),
    "matmul, broadcast": (lambda a, b: a @ b, (2, 1, 3, 8), (3, 8, 5)),
    "matrix by batch": (torch.matmul, (3, 8), (2, 8, 5)),
    "vector by batch": (torch.ops.aten.matmul.default, (8,), (2, 8, 5)),
    "grouped rows": (grouped, (7, 8), (3, 8, 5)),
    "grouped columns": (grouped, (3, 4, 8), (8, 7)),
    "bmm of no matrices": (torch.bmm, (0, 3, 8), (0, 8, 5)),
    "grouped sum": (grouped, (4, 7), (7, 5)),
    "sum": (lambda x: x.sum(-1), (2, 3, 8)),
    "sum of all": (torch.sum, (2, 3, 8)),
    "sum of nothing": (lambda x: x.sum(1), (2, 0)),
    "mean of two axes": (lambda x: x.mean(axis=(2, 0), keepdims=True), (2, 3, 8)),
    "softmax": (lambda x: F.softmax(x, 1), (2, 3, 8)),
    "softmax, masked": (lambda x: x.masked_fill(x < -1, -torch.inf).softmax(-1), (3, 8)),
    "log_softmax": (lambda x: torch.log_softmax(x * 100, -1), (3, 8)),
    "logsumexp": (lambda x: x.logsumexp((0, 2)), (2, 3, 8)),
    "cross_entropy": (lambda x: F.cross_entropy(x, labels(x, 1, -100, 7), reduction="none"), (3, 8)),
    "cross_entropy, mean": (lambda x: F.cross_entropy(x, labels(x, 1, 2, 7), ignore_index=2), (3, 8)),
    "cross_entropy, weighted and smoothed": (
        lambda x: F.cross_entropy(
            x, labels(x, [1, 2], [-100, 0]), labels(x, 1, 2, 4).to(x), label_smoothing=0.2
        ),
        (2, 3, 2),
    ),
    "cross_entropy of probabilities": (
        lambda x, p: F.cross_entropy(x, p, label_smoothing=0.1),
        (3, 8),
        (3, 8),
    ),
    "cross_entropy of one row": (lambda x: F.cross_entropy(x, labels(x, 2)[0], reduction="sum"), (8,)),
    "mean of a long row": (lambda x: (x + 1).mean(1), (2, 140_000)),
    "softmax of a number": (lambda x: x.softmax(0) + x.sum(-1), ()),
    "linear, changed in place": (lambda *x: F.linear(*x).relu_(), (2, 35, 8), (5, 8), (5,)),
    "layer_norm, changed in place": (lambda x, w: F.layer_norm(x, (8,), w).relu_(), (70, 8), (8,)),
    "outer products": (torch.bmm, (2, 3, 1), (2, 1, 5)),
    "activation in place": (lambda x: F.silu(x * 2, inplace=True) + (x * 3).sigmoid_(), (3, 8)),
    "rms_norm": (lambda x, w: F.rms_norm(x, (8,), w, 1e-2), (2, 3, 8), (8,)),
    "rms_norm of two axes": (lambda x: torch.rms_norm(x, (3, 8)), (2, 3, 8)),
    "layer_norm": (lambda x, w, b: F.layer_norm(x + 10, (8,), w, b), (2, 3, 8), (8,), (8,)),
    "layer_norm, bias alone": (lambda x, b: F.layer_norm(x, (3, 8), None, b), (2, 3, 8), (3, 8)),
    "a norm by hand": (lambda x: x * x.square().mean(-1, keepdim=True).rsqrt(), (3, 8)),
    "attention": (lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), *[(1, 2, 5, 8)] * 3),
}
SUMS = "mm", "sum", "mean", "softmax", "norm", "scaled_dot"


class Operators(TorchDispatchMode):
    """Notes those of PyTorch's that add."""

    def __init__(self):
        super().__init__()
        self.sums = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "aten" and any(word in func.__name__ for word in SUMS):
            self.sums |= {func.__name__} if args[0].is_floating_point() else set()
        return func(*args, **kwargs or {})


@pytest.fixture
def reports(caplog):
    mode._warn.cache_clear()
    with caplog.at_level(logging.WARNING, "samebits"):
        yield caplog


def noise(device, *shapes, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("name", CALLS)
@on_each_device
def test_results_and_gradients_are_pytorchs(name, device, reports):
    function, *shapes = CALLS[name]
    operands = noise(device, *shapes)
    with enabled(), Operators() as seen:
        out = function(*operands)
    got, want = (
        with_gradients(out, operands),
        with_gradients(function(*(x.double() for x in operands)), operands),
    )
    torch.testing.assert_close(got, [each.float() for each in want], rtol=1e-4, atol=1e-4)
    assert out.is_contiguous() and not seen.sums and not reports.text


@pytest.mark.parametrize(
    "name", ["linear", "baddbmm", "sum", "softmax", "layer_norm", "rms_norm", "cross_entropy"]
)
@on_each_device
def test_autocast_gives_pytorchs_types(name, device):
    function, *shapes = CALLS[name]
    first, *others = noise(device, *shapes)
    with torch.autocast(device, torch.bfloat16):
        want = function(first.bfloat16(), *others)
        with enabled():
            torch.testing.assert_close(function(first.bfloat16(), *others), want, rtol=0.03, atol=0.03)


@pytest.mark.parametrize(
    "name",
    ["linear", "bmm", "grouped rows", "grouped sum", "softmax", "logsumexp", "layer_norm", "a norm by hand"],
)
def test_second_derivatives(name):
    function, *shapes = CALLS[name]
    operands = noise("cpu", *shapes)

    def curvature(operands):
        first = torch.autograd.grad(function(*operands).sin().sum(), operands, create_graph=True)
        return torch.autograd.grad(sum(each.sin().sum() for each in first), operands)

    with enabled():
        got = curvature(operands)
    want = curvature([each.double() for each in operands])
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3, check_dtype=False)


@on_each_device
def test_rows_of_infinities_and_nan(device):
    x = torch.tensor([[-torch.inf] * 2, [torch.inf, 0], [torch.nan, 0], [-torch.inf, 1]], device=device)
    for function in torch.softmax, torch.log_softmax, torch.logsumexp, torch.sum:
        with enabled():
            got = function(x, 1)
        torch.testing.assert_close(got, function(x, 1), equal_nan=True)


@pytest.mark.parametrize(
    "function", [F.silu, F.gelu, F.softplus, torch.sigmoid, torch.rsqrt, lambda x: x**1.7]
)
def test_an_activation_does_not_depend_on_an_elements_place(function):
    def run(x, width):
        out = torch.cat([function(part) for part in x.split(width)])
        return with_gradients(out, [x])

    for dtype in torch.float32, torch.bfloat16:
        x = noise("cpu", (700,), dtype=dtype)[0].abs()
        with enabled():
            assert_same_bits(run(x, 7), run(x, 700))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.last = nn.LayerNorm(40), nn.Linear(40, 72), nn.RMSNorm(72)

    def forward(self, x):
        x = self.last(self.up(self.norm(x)))
        return (x * x.mean(-1, keepdim=True)).log_softmax(-1)


@on_each_device
def test_a_rows_bits_and_its_gradients_are_the_same_in_any_batch(device):
    (x,), block = noise(device, (70, 40), dtype=torch.bfloat16), Block().to(device, torch.bfloat16)

    def run(rows):
        with options(backend="emulator", target="gfx950"), enabled():
            out = block(x[rows])
        return out[-1], torch.autograd.grad(out[-1, 3], x)[0][-1]

    assert_same_bits(run(slice(69, 70)), run(slice(None)))


@on_each_device
def test_a_row_has_the_same_bits_through_each_product(device):
    x, experts = noise(device, (7, 200), (3, 24, 200), dtype=torch.bfloat16)
    products = [
        lambda: F.linear(x, experts[2])[6],
        lambda: (x.expand(3, -1, -1) @ experts[2].T)[2, 6],
        lambda: grouped(x, experts.mT)[6],
    ]
    with options(backend="emulator", target="gfx950"), enabled():
        want, *others = (with_gradients(each(), [x]) for each in products)
    for each in others:
        assert_same_bits(each, want)


@on_each_device
def test_attention_written_by_hand_decodes_to_the_bits_of_its_prefill(device):
    q, k, v = noise(device, (2, 1100, 8), (2, 1100, 8), (2, 1100, 8))
    hidden = torch.ones(1100, 1100, dtype=torch.bool, device=device).triu(1)
    with enabled(), torch.no_grad():
        prefill = (q @ k.mT).masked_fill(hidden, -torch.inf).softmax(-1) @ v
        token = (q[:, 599:600] @ k[:, :600].mT).softmax(-1) @ v[:, :600]
    assert_same_bits([token], [prefill[:, 599:600]])


@on_each_device
def test_rows_past_the_last_group_are_zero(device):
    x, experts = noise(device, (9, 8), (3, 8, 5))
    with enabled():
        out, gradient = with_gradients(grouped(x, experts), [x])
    assert not out[7:].any() and not gradient[7:].any() and out[:7].all()


def test_no_sum_of_pytorchs_reaches_an_inputs_gradient():
    (x,), block = noise("cpu", (3, 40)), Block().requires_grad_(False)
    for context, has_sums in (enabled(), False), (torch.enable_grad(), True):
        with Operators() as seen:
            with context:
                out = block(x)
            with_gradients(out, [x])
        assert bool(seen.sums) == has_sums, seen.sums


@pytest.mark.parametrize("differentiate", [torch.Tensor.backward, torch.autograd.backward])
@on_each_device
def test_the_backward_of_a_users_function_is_covered(differentiate, device):
    class Square(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: gradient @ gradient)

    x, weights = noise(device, (4, 4), (4, 4))
    with enabled(), Operators() as seen:
        differentiate(Square.apply(x), weights)
        assert_same_bits(torch.autograd.grad(Square.apply(x), x, weights)[0], x.grad)
    assert not seen.sums
    torch.testing.assert_close(x.grad, weights @ weights)


def test_multi_head_attention_is_opened():
    (x,), layer = noise("cpu", (2, 5, 16)), nn.TransformerEncoderLayer(16, 2, 8, 0.0, batch_first=True).eval()
    with torch.no_grad(), enabled(), Operators() as seen:
        got = layer(x)
    assert not seen.sums
    torch.testing.assert_close(got, layer(x))


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x: torch.einsum("ij,kj", [x, x]), "einsum:"),
        (lambda x: x.var(1), "var:"),
        (lambda x: x.double() @ x.double(), "matmul in torch.float64"),
        (lambda x: torch.mm(x, x, out=torch.empty(4, 4)), "mm with 'out'"),
        (lambda x: x.to_sparse() @ x, "torch.sparse_coo"),
        (
            lambda x: F.scaled_dot_product_attention(*[x.repeat(1, 145)] * 3),
            "scaled_dot_product_attention with",
        ),
    ],
)
def test_what_is_left_to_pytorch_is_reported_once(call, words, reports):
    x = torch.randn(4, 4)
    with enabled():
        results = call(x), call(x)
        x.long().cumsum(0).sum(), x.cumsum(0, dtype=torch.int32)
    assert_same_bits(results[0], call(x))
    assert len(reports.records) == 1 and words in reports.text


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x,
        lambda x: F.linear(x, x.bfloat16()),
        lambda x: x.sum(2),
        lambda x: x.sum((0, -2)),
        lambda x: F.layer_norm(x, (3,)),
        lambda x: F.rms_norm(x, (4,), x[0, :2]),
    ],
)
def test_a_wrong_call_gets_pytorchs_error(call):
    with pytest.raises((RuntimeError, IndexError)) as plain:
        call(torch.ones(3, 4))
    with enabled(), pytest.raises(plain.type) as ours:
        call(torch.ones(3, 4))
    assert str(ours.value) == str(plain.value)


def test_offsets_out_of_order_are_refused():
    with enabled(), pytest.raises(ValueError, match="^the offsets .* must never decrease"):
        torch._grouped_mm(torch.ones(4, 8), torch.ones(2, 8, 8), torch.tensor([3, 2], dtype=torch.int32))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_recomputes_on_our_kernels(reentrant):
    (x,), block = noise("cpu", (3, 40)), Block()
    gradients = []
    for call in block, lambda x: checkpoint(block, x, use_reentrant=reentrant):
        with enabled():
            out = call(x)
        x.grad = None
        out[0, 0].backward()
        gradients.append(x.grad)
    assert_same_bits(*gradients)


def test_it_is_the_threads_own_and_enable_outlasts_open_contexts():
    def is_on():
        with Operators() as seen:
            torch.ones(2, 2).sum(1)
        return not seen.sums

    def other():
        found.append(is_on())
        with torch.device("cpu"), enabled():
            enable()
        found.append(is_on())

    found = []
    with enabled():
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
    assert found == [False, True] and not is_on()


@on_each_device
def test_under_compile(device, reports):
    (x, experts), block = noise(device, (7, 40), (3, 72, 8)), Block().to(device)

    def forward(x):
        heads = grouped(block(x), experts).view(1, 1, 7, 8)
        out = flex_attention(heads, heads, heads, lambda s, b, h, i, j: s + x.detach()[j].sum())
        return F.scaled_dot_product_attention(out @ out.mT, out.cumsum(3)[..., :7], out)

    compiled = torch.compile(forward, backend="aot_eager", fullgraph=True)
    with enabled():
        results = compiled(x), forward(x)
    assert_same_bits(*(with_gradients(each, [x, experts, *block.parameters()]) for each in results))
    assert "cumsum" in reports.text
    plain = torch.compile(block, backend="aot_eager", fullgraph=True)
    with enabled():
        ours = plain(x)
    assert not torch.equal(plain(x), ours) and torch.equal(plain(x), block(x))


@pytest.mark.skipif(torch.__version__ < "2.9", reason="its Dynamo lets no code in a checkpoint change modes")
def test_a_checkpoint_under_compile():
    (x,), layer = noise("cpu", (1, 2, 5, 40)), nn.Linear(40, 8)

    def forward(x):
        x = layer(x)
        return flex_attention(x, x, x).softmax(-1)

    compiled = torch.compile(
        lambda x: checkpoint(forward, x, use_reentrant=False), backend="aot_eager", fullgraph=True
    )
    with enabled():
        assert_same_bits(*(with_gradients(call(x), [x, layer.weight]) for call in (compiled, forward)))


def test_another_librarys_operator_is_reported(reports):
    @torch.library.custom_op("somebodys::product", mutates_args=())
    def product(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    product.register_fake(torch.empty_like)
    for call in product, torch.compile(lambda x: product(x), backend="aot_eager", fullgraph=True):
        mode._warn.cache_clear()
        reports.clear()
        with enabled():
            call(torch.ones(2, 2))
        assert "somebodys.product" in reports.text


def test_under_transforms_and_export():
    (x,), block = noise("cpu", (3, 40)), Block()
    with enabled():
        want = with_gradients(block(x), [x])
        assert_same_bits(torch.vmap(block)(x), want[0])
        torch.testing.assert_close(with_gradients(torch.vmap(block)(x), [x]), want)
        torch.testing.assert_close(
            torch.func.grad(lambda x: block(x)[0, 0])(x), torch.autograd.grad(block(x)[0, 0], x)[0]
        )
        exported = torch.export.export(block, (x,)).module()
        got = with_gradients(exported(x), [x])
    assert_same_bits(got[0], want[0])
    torch.testing.assert_close(got, want)


@needs_gpu
def test_in_a_cuda_graph():
    (x,), block = noise("cuda", (5, 40), dtype=torch.bfloat16), Block().to("cuda", torch.bfloat16)
    with torch.no_grad(), enabled():
        block(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = block(x)
        x.normal_()
        graph.replay()
        assert_same_bits(out, block(x))


@needs_gpu
def test_a_cuda_graph_reads_new_offsets():
    x, experts = noise("cuda", (40, 64), (3, 64, 32), dtype=torch.bfloat16)
    ends = torch.tensor([10, 20, 40], dtype=torch.int32, device="cuda")
    with torch.no_grad(), enabled():
        before = torch._grouped_mm(x, experts, ends)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = torch._grouped_mm(x, experts, ends)
        ends[:2] += 7
        graph.replay()
        assert_same_bits(out, torch._grouped_mm(x, experts, ends))
    assert not torch.equal(out, before)
