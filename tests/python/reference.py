"""Attention as PyTorch defines it, with mods under vmap, and differentiable on the CPU."""

import torch


class IndexByTensors(torch.overrides.TorchFunctionMode):
    """Under vmap a rank-0 index must not be read as a number. PyTorch's own mode has no gradient for rows."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is not torch.Tensor.__getitem__:
            return func(*args, **(kwargs or {}))
        result, axis = args[0], 0
        for key in args[1] if isinstance(args[1], tuple) else (args[1],):
            if key is Ellipsis:
                axis += args[0].dim() - len(args[1]) + 1
            elif isinstance(key, torch.Tensor):
                result = torch.ops.aten.index(result, [None] * axis + [key])
            else:
                result = result[(slice(None),) * axis + (key,)]
                axis += isinstance(key, slice)
        return result


def operands(batch=2, heads=4, kv_heads=2, queries=64, keys=64, size=16, dtype=torch.float32, grad=False):
    generator = torch.Generator().manual_seed(0)
    shapes = (batch, heads, queries, size), *[(batch, kv_heads, keys, size)] * 2
    return [torch.randn(shape, generator=generator, dtype=dtype).requires_grad_(grad) for shape in shapes]


def everywhere(mod, shape, *scores):
    for axis in reversed(range(4)):
        mod = torch.vmap(mod, (*[0] * len(scores), *(0 if i == axis else None for i in range(4))))
    with IndexByTensors():
        return mod(*scores, *map(torch.arange, shape))


def scores_of(query, key, score_mod=None, mask_mod=None):
    key = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
    scores = query @ key.mT * query.shape[-1] ** -0.5
    if score_mod is not None:
        scores = everywhere(score_mod, scores.shape, scores)
    if mask_mod is not None:
        scores = scores.masked_fill(~everywhere(mask_mod, scores.shape), -torch.inf)
    return scores


def attention(query, key, value, score_mod=None, mask_mod=None):
    scores = scores_of(query, key, score_mod, mask_mod)
    value = value.repeat_interleave(query.shape[1] // value.shape[1], 1)
    return torch._safe_softmax(scores, -1) @ value


def assert_same_with_gradients(actual, expected, leaves):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)
    weights = torch.randn(actual.shape, generator=torch.Generator().manual_seed(1))
    gradients = [
        torch.autograd.grad(result, leaves, weights, retain_graph=True) for result in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-4)
