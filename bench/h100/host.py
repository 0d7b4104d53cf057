"""Measures what a call costs the host, beside compiled FlexAttention and SDPA; a decoded token's time; and
what a BlockMask's lists cost the GPU.

python -m bench.h100.host
"""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as pytorch

import samebits.torch as ours

_DEVICE = "cuda"
# So small that the GPU keeps up with the host.
_SHAPE = 1, 8, 128, 64
_ROUNDS, _CALLS = 9, 200
_LARGE_SHAPE, _DOCUMENT = (1, 16, 8192, 128), 1500
_PROMPT, _TOKENS = 512, 24
_LLAMA_1B: dict[str, Any] = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}

Attend = Callable[..., Any]


def _causal(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return q >= kv


def _contenders() -> Iterator[tuple[str, list[Attend]]]:
    """samebits, compiled FlexAttention and, where it can do the work, SDPA."""
    slopes = torch.rand(_SHAPE[1], device=_DEVICE) / 16

    def capped_alibi(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return 20 * torch.tanh(score / 20) + slopes[h] * (kv - q)

    listed = pytorch.create_block_mask(_causal, None, None, _SHAPE[2], _SHAPE[2], _DEVICE)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    rows: list[tuple[str, Any, Any, Any, list[Attend]]] = [
        ("No mod", None, None, None, [sdpa]),
        ("Softcap and ALiBi", capped_alibi, None, None, []),
        (
            "Causal, `mask_from_mod`",
            None,
            ours.mask_from_mod(_causal),
            listed,
            [partial(sdpa, is_causal=True)],
        ),
        ("Causal, `BlockMask`", None, listed, listed, []),
    ]
    for name, score_mod, our_mask, their_mask, others in rows:
        # Otherwise each call would try the guards of the rows before it.
        torch.compiler.reset()
        flex = torch.compile(pytorch.flex_attention, dynamic=False)
        mine = partial(ours.flex_attention, score_mod=score_mod, block_mask=our_mask)
        yield name, [mine, partial(flex, score_mod=score_mod, block_mask=their_mask), *others]


def _host_microseconds(calls: list[Callable[[], object]]) -> list[float]:
    """The time to queue one call, as the median of rounds in which the contenders take turns."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + _ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(_CALLS):
                call()
            times.append((time.perf_counter() - start) / _CALLS * 1e6)
    return [statistics.median(times[1:]) for times in samples]


def small_calls() -> Iterator[str]:
    *tensors, gradient = torch.randn(4, *_SHAPE, device=_DEVICE, dtype=torch.bfloat16).unbind()
    leaves = [each.clone().requires_grad_() for each in tensors]

    def train(attend: Attend) -> tuple[Tensor, ...]:
        return torch.autograd.grad(attend(*leaves), leaves, gradient)

    yield "| Host µs, forward / with backward | samebits | Compiled FlexAttention | SDPA |\n|---|--:|--:|--:|"
    for name, contenders in _contenders():
        forward = _host_microseconds([partial(each, *tensors) for each in contenders])
        both = _host_microseconds([partial(train, each) for each in contenders])
        mine, flex = ((each(*tensors), *train(each)) for each in contenders[:2])
        torch.testing.assert_close(mine, flex, rtol=3e-2, atol=3e-2)
        cells = [f"{first:.0f} / {second:.0f}" for first, second in zip(forward, both, strict=True)]
        yield f"| {' | '.join([name, *cells, ''][:4])} |"


@torch.no_grad()
def decoded_token() -> str:
    """Through Transformers, uncompiled, with random weights and its default cache."""
    import transformers

    import samebits.transformers  # noqa: F401

    with torch.device(_DEVICE):
        config = transformers.LlamaConfig(**_LLAMA_1B)
        model: Any = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()  # type: ignore[no-untyped-call]
        tokens = torch.randint(config.vocab_size, (1, _PROMPT + _TOKENS))
    samples: dict[str, list[float]] = {"samebits": [], "sdpa": []}
    for name in [*samples] * 4:
        model.set_attn_implementation(name)
        cache = model(tokens[:, :_PROMPT], use_cache=True, logits_to_keep=1).past_key_values
        for token in tokens[:, _PROMPT:].split(1, 1):  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
            start = time.perf_counter()
            model(token, past_key_values=cache)
            torch.cuda.synchronize()
            samples[name].append((time.perf_counter() - start) * 1e3)
    # The first round compiles, and lets SDPA plan for each length.
    mine, sdpa = (statistics.median(times[_TOKENS:]) for times in samples.values())
    return f"| A decoded token of a 1B Llama, ms | {mine:.1f} | | {sdpa:.1f} |"


def _gpu_milliseconds(call: Callable[[], object]) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2 + _ROUNDS)]  # type: ignore[no-untyped-call]
    for event in events:
        call()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events[1:])))


def large_calls() -> Iterator[str]:
    *tensors, gradient = torch.randn(4, *_LARGE_SHAPE, device=_DEVICE, dtype=torch.bfloat16).unbind()
    leaves, length = [each.clone().requires_grad_() for each in tensors], _LARGE_SHAPE[2]
    document = torch.arange(length, device=_DEVICE) // _DOCUMENT

    def own_document(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return (q >= kv) & (document[q] == document[kv])

    def cell(mask: pytorch.BlockMask) -> str:
        attend: Attend = partial(ours.flex_attention, block_mask=mask)
        forward = _gpu_milliseconds(lambda: attend(*tensors))
        both = _gpu_milliseconds(lambda: torch.autograd.grad(attend(*leaves), leaves, gradient))
        return f"{forward:.2f} / {both:.2f}"

    yield "| GPU ms, forward / with backward | `mask_from_mod` | `BlockMask` |\n|---|--:|--:|"
    for name, mod in ("Causal", _causal), ("Causal documents", own_document):
        listed = pytorch.create_block_mask(mod, None, None, length, length, _DEVICE)
        yield f"| {name} | {cell(ours.mask_from_mod(mod))} | {cell(listed)} |"


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs an NVIDIA GPU, and a PyTorch that can use it")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    for line in small_calls():
        print(line)
    print(decoded_token(), end="\n\n")
    for line in large_calls():
        print(line)


if __name__ == "__main__":
    main()
