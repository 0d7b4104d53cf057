"""Every row of the table of operators, in every type, against real tensors.

All the functions of a list go into one `map`, whose first index chooses among them.
"""

import json
import math

import pytest
import torch
import torch.nn.functional as F

from samebits.torch import options, run_graph
from samebits.torch._mods import table
from samebits.torch._mods.trace import Trace

aten = torch.ops.aten
FLOATS = torch.float32, torch.float64, torch.bfloat16, torch.float16
TYPES = *FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool
EDGES = [0.0, 0.5, -0.5, 1, -1, 0.3, 2.5, -3, 1e-4, 7.25, -40, math.inf, -math.inf, math.nan]
TWO, HALF = 2, 0.5  # Not written where they are used, so they become inputs.


def nonzero(y):
    """PyTorch refuses to divide an integer by zero, and traps on the lowest one over -1."""
    return y if y.is_floating_point() else torch.where((y == 0) | (y == -1), torch.full_like(y, 3), y)


def unary(module, names):
    return {name: lambda x, y, name=name: getattr(module, name)(x) for name in names.split()}


def binary(names, second=lambda y: y):
    """With a tensor, a literal and an input, each through its own overload where PyTorch has one."""
    functions = {}
    for name in names.split():
        f, overloads = (
            getattr(torch, name, None) or getattr(torch.Tensor, name),
            getattr(aten, name).overloads(),
        )
        functions[name] = lambda x, y, f=f: f(x, second(y))
        functions[f"{name} 3"] = lambda x, y, f=f: f(x, 3)
        functions[f"{name} TWO"] = lambda x, y, f=f: f(x, TWO)
        functions[f"{name} 0.3"] = lambda x, y, f=f: f(x, 0.3)
        if "Scalar" in overloads and name != "pow":
            functions[f"{name}.Scalar"] = lambda x, y, name=name: getattr(aten, name).Scalar(x, 5)
        if "Scalar_Tensor" in overloads or name in ("pow", "xlogy"):
            functions[f"3 {name}"] = lambda x, y, f=f: f(3, second(y))
    return functions


ELEMENTWISE = {
    **unary(
        torch, "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid erf erfc logit abs neg"
    ),
    **unary(torch, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sgn square deg2rad rad2deg"),
    **unary(torch, "floor ceil trunc round frac isnan isinf isfinite isposinf isneginf nan_to_num clone"),
    **unary(torch, "sign logical_not bitwise_not zeros_like ones_like"),
    **unary(F, "relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign logsigmoid"),
    **unary(F, "hardtanh hardsigmoid hardswish softshrink hardshrink"),
    **binary("fmin fmax logaddexp2"),
    # A NaN's sign cannot be seen.
    **binary("copysign", torch.nan_to_num),
    "ldexp": lambda x, y: torch.ldexp(x, y.clamp(0, 5).nan_to_num().int()),
    "xlog1py": lambda x, y: torch.special.xlog1py(x, y),
    "prelu": lambda x, y: F.prelu(x, torch.full((1,), 0.25, dtype=x.dtype)),
    **binary("add sub rsub mul div lt le gt ge eq ne minimum maximum clamp_min clamp_max atan2 hypot"),
    **binary(
        "logaddexp xlogy heaviside bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor"
    ),
    **binary("floor_divide remainder fmod", nonzero),
    **binary("pow", lambda y: y if y.is_floating_point() else y % 7 - 2 * y.dtype.is_signed),
    **binary("__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift", lambda y: y & 7),
    **{f"to {each}": lambda x, y, t=each: x.clamp(0, 99).nan_to_num().to(t) for each in TYPES},
    **{f"wrap {each}": lambda x, y, t=each: (x >> 0).to(t) for each in TYPES},
    **{f"plus {each}": lambda x, y, t=each: x + (y > 0).to(t) for each in TYPES},
    "alpha": lambda x, y: torch.add(x, y, alpha=TWO) - torch.sub(x, y, alpha=3),
    "trunc division": lambda x, y: torch.div(x, nonzero(y), rounding_mode="trunc"),
    "floor division": lambda x, y: aten.div.Scalar_mode(x, -3, rounding_mode="floor"),
    "root": lambda x, y: x.clamp(min=-1) ** 0.5 + x.abs() ** HALF,
    "decimals": lambda x, y: x.round(decimals=1),
    "clamp": lambda x, y: x.clamp(0, TWO),
    "clamp tensors": lambda x, y: x.clamp(y, y.abs() + 1),
    "threshold": lambda x, y: F.threshold(x, 1, 5),
    "gelu by tanh": lambda x, y: F.gelu(x, approximate="tanh"),
    "sharp softplus": lambda x, y: F.softplus(x, TWO, 4),
    "where": lambda x, y: x.where(x > y, y),
    "where number": lambda x, y: torch.where(x > y, 0.3, y),
    "masked_fill": lambda x, y: x.masked_fill(x > y, 1).masked_fill(x < y, torch.zeros((), dtype=x.dtype)),
    "addcmul": lambda x, y: torch.addcmul(y, x, y, value=2),
    "addcdiv": lambda x, y: torch.addcdiv(y, x, y),
    "lerp": lambda x, y: torch.lerp(x, y, 0.25),
    "lerp tensor": lambda x, y: torch.lerp(x, y, torch.full_like(y, 0.75)),
    "copy": lambda x, y: x.clone().copy_(y),
}
KEYS = torch.tensor([2, 0, 2, 1])
# Of two tensors of shape [3, 4].
STRUCTURED = {
    **unary(torch, "sum mean prod max min amax amin argmax argmin any all t flatten"),
    **{
        f"{name} {dim}": lambda x, y, name=name, dim=dim: getattr(torch, name)(x, dim, keepdim=dim == 0)
        for name in "sum mean prod amax amin argmax argmin any all logsumexp".split()  # noqa: SIM905
        for dim in (0, -1)
    },
    **{f"norm {p}": lambda x, y, p=p: torch.linalg.vector_norm(x, p, 1) for p in (0, 1, 2, 3, math.inf)},
    "any dims": lambda x, y: x.any((0, 1)) ^ y.all((0, 1)),
    "max dim": lambda x, y: x.max(1).values,
    "min dim": lambda x, y: x.min(0).indices,
    "cumsum": lambda x, y: x.cumsum(1),
    "softmax": lambda x, y: x.softmax(0),
    "log_softmax": lambda x, y: x.log_softmax(1),
    "normalize": lambda x, y: F.normalize(x),
    "layer_norm": lambda x, y: F.layer_norm(x, (4,), y[0], y[1]),
    "layer_norm of all": lambda x, y: F.layer_norm(x, (3, 4), eps=HALF),
    "var": lambda x, y: x.var(1) + y.std(correction=0),
    "var_mean": lambda x, y: torch.stack([*torch.var_mean(x, 0), *torch.std_mean(y, 0)]),
    "aminmax": lambda x, y: torch.stack(x.aminmax(dim=1)),
    "sort": lambda x, y: x.sort(0).values + y.sort(dim=1, descending=True, stable=True).indices,
    "topk": lambda x, y: (x + torch.arange(4) * 7).topk(2).values,
    "count_nonzero": lambda x, y: x.count_nonzero() + y.count_nonzero((0,)),
    "nansum": lambda x, y: x.nansum(0),
    "distances": lambda x, y: torch.dist(x, y) + F.pairwise_distance(x, y) + aten.norm.Scalar(x, 1),
    "losses": lambda x, y: F.mse_loss(x, y) + F.smooth_l1_loss(x, y) + F.huber_loss(x, y),
    "glu": lambda x, y: F.glu(x),
    "cross": lambda x, y: torch.linalg.cross(x, y, dim=0),
    "triangles": lambda x, y: x.tril() + y.triu(1) + x.trace(),
    "diagonal": lambda x, y: x.diagonal(1) + y.view(3, 2, 2).diagonal(-1, 2, 1)[:, 0],
    "take": lambda x, y: x.take((y > 0).long() * 9 - 2),
    "vdot": lambda x, y: torch.vdot(x[0], y[1]),
    "addr": lambda x, y: torch.addr(x, y[:, 0], y[1]),
    "baddbmm": lambda x, y: torch.baddbmm(x[:1, :1, None], x[None], y.T[None]),
    "addmm with factors": lambda x, y: torch.addmm(x[:, :3], x, y.T, beta=TWO, alpha=3),
    "dot": lambda x, y: x[0] @ y[-1],
    "mv": lambda x, y: x @ y[1],
    "vm": lambda x, y: x[:, 0] @ y,
    "mm": lambda x, y: x @ y.T,
    "bmm": lambda x, y: x[:, None] @ y[..., None],
    "addmm": lambda x, y: F.linear(x, y, x[:, 0]),
    "addmv": lambda x, y: torch.addmv(y[:, 0], x, y[0]),
    "einsum": lambda x, y: torch.einsum("ab,cb->c", x, y),
    "views": lambda x, y: aten.alias(x).view(2, 1, 6).squeeze(1).permute(1, 0).unsqueeze(0).squeeze((0,)),
    "reshape": lambda x, y: x.transpose(0, 1).reshape(1, 2, 6).squeeze(),
    "slices": lambda x, y: x[1:, ::TWO] * y[:-1, -TWO:],
    "expand": lambda x, y: x[:, :1].expand(2, 3, 2).repeat(1, 1, 2),
    "unbind": lambda x, y: torch.stack(x.unbind(1)[::-1], 1),
    "split": lambda x, y: torch.cat([x.split(3, 1)[1], y, *x.split([1, 3], 1)], -1),
    "flip and roll": lambda x, y: x.flip(0, 1).roll(1, 1),
    "index": lambda x, y: x[(y[0] > 0).long() - 1, KEYS],
    "index apart": lambda x, y: x.view(3, 2, 2)[KEYS, :, KEYS % 2],
    "index inside": lambda x, y: torch.cat([x, y])[:, (y[:2, :2] > 0).long()],
    "gather": lambda x, y: x.gather(1, (y > 0).long() * 2),
    "index_select": lambda x, y: x.index_select(0, KEYS),
    "embedding": lambda x, y: F.embedding(KEYS, x, padding_idx=1),
    "searchsorted": lambda x, y: torch.searchsorted((x > 0).cumsum(1).to(x.dtype), y, side="right"),
    "search for a number": lambda x, y: torch.searchsorted((x[0] > 0).cumsum(0), 2),
    "bucketize": lambda x, y: torch.bucketize(x, torch.arange(-1, 300)),
    "bucketize a number": lambda x, y: torch.bucketize(1, (x[0] > 0).cumsum(0), right=True),
    "isin": lambda x, y: torch.isin(x, y[0]),
    "writes": lambda x, y: (z := x.clone(), z[1].fill_(y[0, 0]), z.T[::2].mul_(y.T[1:3]), z)[-1],
}


def edges(dtype):
    if dtype.is_floating_point:
        return torch.tensor(EDGES, dtype=torch.float64).to(dtype)
    info = torch.iinfo(torch.uint8 if dtype == torch.bool else dtype)
    return torch.tensor([0, 1, -1, 2, 3, -7, 100, info.max, info.min, info.max // 3]).to(dtype)


def operands(functions, dtype):
    """For each function: each edge with each, or small numbers with ties among them."""
    if functions.keys() <= ELEMENTWISE.keys():
        x, y = torch.cartesian_prod(edges(dtype), edges(dtype)).T
    else:
        x, y = torch.randint(-3, 4, (2, 3, 3, 4), generator=torch.Generator().manual_seed(0))
    return [each.to(dtype).expand(len(functions), *each.shape).clone() for each in (x, y)]


def by_pytorch(functions, leaves):
    """The results of the functions that take this type, by their place in the list."""
    results = {}
    for row, (f, (x, y)) in enumerate(zip(functions.values(), leaves, strict=True)):
        try:
            results[row] = (
                f(x, y)[:, None]
                if x.dim() == 1
                else torch.stack([f(*each).flatten() for each in zip(x, y, strict=True)])
            )
        except (RuntimeError, TypeError):
            continue
    return results


def gradients_of(result, leaves):
    """None at all, if PyTorch has no formula."""
    loss = (result * torch.arange(1, result.shape[1] + 1)).sum() + 0 * leaves[0][:0].sum()
    try:
        return torch.autograd.grad(loss, leaves, materialize_grads=True)
    except RuntimeError as error:
        assert "not implemented" in str(error)
        return ()


def by_samebits(functions, rows, xs, ys, dtype, width):
    def mod(row, _, i, j):
        x, y, result = xs[row, i], ys[row, i], torch.zeros((), dtype=dtype)
        for number in rows:
            value = list(functions.values())[number](x, y)
            if value.dim():
                # An index may be known to the trace, or not. Half of the rows try each.
                value = torch.stack(value.flatten().unbind()) if number % 2 else value.flatten()
                value = value[j % len(value)]
            result = torch.where(row == number, value.to(dtype), result)
        return result

    trace = Trace(xs.device)
    with trace.recording():
        trace.results["expr"] = trace.functions.as_user(mod, *trace.arguments(False)).value().at()
    plan, captured = trace.plan([], lambda _: "x")
    inputs, values = {}, {}
    for (name, declared), value in zip(plan.mods.inputs.items(), plan.values(captured), strict=True):
        wanted = {"i32": torch.int32, "i64": torch.int64, "f64": torch.float64}.get(declared["dtype"])
        values[name] = value if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=wanted)
        inputs[name] = {
            "dtype": declared["dtype"],
            "shape": declared["shape"],
            "grad": values[name].requires_grad,
        }
    node = {"op": "map", "out": "out", "dtype": str(dtype), "shape": [*xs.shape[:2], width]}
    node["expr"] = ["b = i0", "q_idx = i1", "kv_idx = i2", *plan.mods.node["expr"]]
    return run_graph(
        json.dumps({"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["out"]}), values
    )["out"]


def differences(actual, expected, dtype, units):
    """Integers must be equal, and floats within so many units in the last place of 1 or of their size."""
    if not dtype.is_floating_point:
        return actual != expected
    tolerance = units * torch.finfo(dtype).eps
    return ~torch.isclose(actual.double(), expected.double(), tolerance, tolerance / 4, equal_nan=True)


def faults(functions, dtype):
    """Each function whose values or gradients are not PyTorch's, with an example."""
    xs, ys = (each.requires_grad_(dtype in FLOATS[:2]) for each in operands(functions, dtype))
    leaves = [
        [each[row].detach().requires_grad_(each.requires_grad) for each in (xs, ys)] for row in range(len(xs))
    ]
    expected, found = by_pytorch(functions, leaves), {}
    assert len(expected) > len(functions) / 4

    def compare(row, what, actual, wanted, wrong):
        if wrong.any():
            at = tuple(wrong.nonzero()[0])
            found[f"{list(functions)[row]}: {what}"] = [
                each.tolist() for each in (xs[row, at[0]], ys[row, at[0]], actual[at], wanted[at])
            ]

    for wide in torch.float64, torch.int64:
        rows = [row for row, each in expected.items() if each.is_floating_point() == wide.is_floating_point]
        out = by_samebits(functions, rows, xs, ys, wide, max(expected[row].shape[1] for row in rows))
        actual = {row: out[row, :, : expected[row].shape[1]] for row in rows}
        for row in rows:
            kind = expected[row].dtype
            coarsest = max(
                {kind, dtype} & {*FLOATS} or {kind}, key=lambda t: t in FLOATS and torch.finfo(t).eps
            )
            units = 2 if coarsest.itemsize == 2 else 64
            compare(
                row,
                "value",
                actual[row],
                expected[row],
                differences(actual[row], expected[row], coarsest if kind in FLOATS else kind, units),
            )
        if out.requires_grad:
            weights = torch.arange(1, out.shape[2] + 1)
            loss = sum((actual[row] * weights[: actual[row].shape[1]]).sum() for row in rows)
            gradients = torch.autograd.grad(loss, (xs, ys), materialize_grads=True)
            for row in rows:
                for ours, theirs in zip(gradients, gradients_of(expected[row], leaves[row]), strict=False):
                    # Gradients are f32. Where PyTorch's own, or its value, is not finite, none is agreed on.
                    counts = theirs.float().isfinite() & xs[row].isfinite() & ys[row].isfinite()
                    counts &= expected[row][:, 0].isfinite() if xs.dim() == 2 else True
                    compare(
                        row,
                        "gradient",
                        ours[row],
                        theirs,
                        differences(ours[row], theirs, torch.float32, 256) & counts,
                    )
    return found


@pytest.fixture(autouse=True)
def pytorchs_own_kernels(monkeypatch):
    """With AVX-512, oneDNN's GELU of infinity is NaN."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


@pytest.fixture(scope="module")
def reached():
    """The overloads that have been translated."""
    overloads = set()

    def noted(overload, row):
        return lambda *args: overloads.add(overload) or row(*args)

    with pytest.MonkeyPatch.context() as patch:
        for overload, row in table.TABLE.items():
            patch.setitem(table.TABLE, overload, noted(overload, row))
        decompose = table.decomposition_of
        patch.setattr(
            "samebits.torch._mods.recorder.decomposition_of", lambda f: overloads.add(f) or decompose(f)
        )
        yield overloads


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("functions", [ELEMENTWISE, STRUCTURED], ids=["elementwise", "structured"])
def test_rows(functions, dtype, reached):
    assert faults(functions, dtype) == {}


def test_no_row_is_left_out(reached):
    wanted = {*table.TABLE, *table.DECOMPOSED}
    for dtype in torch.float32, torch.int32:
        for functions in (ELEMENTWISE, STRUCTURED) if wanted - reached else ():
            faults(functions, dtype)
    # An older PyTorch writes some rows in terms of others before samebits sees them.
    composite = torch.DispatchKey.CompositeImplicitAutograd
    assert {each for each in wanted - reached if not each.has_kernel_for_dispatch_key(composite)} == set()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int16], ids=str)
def test_rows_in_a_kernel(dtype):
    with options(backend="emulator"):
        assert faults(ELEMENTWISE, dtype) == {}


def test_a_wrong_row_is_found(monkeypatch):
    monkeypatch.setitem(table.TABLE, aten.ceil.default, table.TABLE[aten.floor.default])
    monkeypatch.setitem(
        table.TABLE, aten.amax.default, lambda c, x, dims, _: table.TABLE[aten.max.dim](c, x, dims, _)[0]
    )
    for functions, names, fault in (
        (ELEMENTWISE, ["ceil", "floor", "isnan"], "ceil: value"),
        (STRUCTURED, ["amax 0", "amin 0", "argmax"], "amax 0: gradient"),
    ):
        assert list(faults({name: functions[name] for name in names}, torch.float32)) == [fault]
