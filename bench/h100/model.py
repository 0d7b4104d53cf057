"""A whole 1B Llama with random weights: stock PyTorch, samebits' attention alone, and `enabled()` as well.

PYTHONPATH=build/python python -m bench.h100.model
"""

import contextlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import samebits.torch
import samebits.transformers
from examples.python.same_logprobs import largest_difference

SIZES: dict[str, Any] = dict(
    hidden_size=2048, intermediate_size=8192, num_hidden_layers=16, vocab_size=128256
)
SIZES |= dict(num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True, pad_token_id=0)
TRAINED_TOKENS, SEQUENCES, CONTEXT = 4096, 8, 512


def milliseconds(step: Callable[[], Any], count: int) -> float:
    """The median, by the host's clock, after two steps that may compile."""
    times = []
    for _ in range(count + 2):
        torch.cuda.synchronize()
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) * 1e3


def tokens(*shape: int) -> torch.Tensor:
    return torch.randint(1, 1000, shape, generator=torch.Generator().manual_seed(0)).cuda()


def training_step(model: Any) -> Callable[[], Any]:
    ids = tokens(1, TRAINED_TOKENS)

    def step() -> None:
        model(ids, labels=ids, use_cache=False).loss.backward()
        model.zero_grad()

    return step


def decoding_step(model: Any, captured: bool) -> Callable[[], Any]:
    cache = transformers.StaticCache(model.config, CONTEXT + 64) if captured else None
    cache, ids = (
        model(tokens(SEQUENCES, CONTEXT), past_key_values=cache).past_key_values,
        tokens(SEQUENCES, 1),
    )

    def step() -> None:
        model(ids, past_key_values=cache)

    if not captured:
        return step
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()

    def replay(cache: Any = cache) -> None:
        """The graph writes to the cache, which must live as long."""
        graph.replay()

    return replay


def build() -> Any:
    torch.manual_seed(0)
    with torch.device("cuda"):
        maker: Any = transformers.AutoModelForCausalLM
        return maker.from_config(transformers.LlamaConfig(**SIZES), dtype=torch.bfloat16)


def main() -> None:
    model, prompts = build(), tokens(2, 200)
    prompts[1, :17] = 0
    print("| | Logprob difference | Training, ms | Decoding, ms | Under a CUDA graph, ms |")
    print("|---|---|---|---|---|")
    for name, attention, context in (
        ("PyTorch", "sdpa", contextlib.nullcontext),
        ("samebits' attention", "samebits", contextlib.nullcontext),
        ("and `enabled()`", "samebits", samebits.torch.enabled),
    ):
        model.set_attn_implementation(attention)
        with context():
            print(
                f"| {name} | {largest_difference(model, prompts, prompts != 0, 8):.3g}", end=" | ", flush=True
            )
            print(f"{milliseconds(training_step(model), 5):.1f}", end=" | ", flush=True)
            with torch.no_grad():
                for captured in False, True:
                    # cuDNN would plan anew for each length of a cache that grows, which takes 30 ms.
                    torch.backends.cuda.enable_cudnn_sdp(captured)
                    print(f"{milliseconds(decoding_step(model, captured), 20):.2f}", end=" | ", flush=True)
        print()


if __name__ == "__main__":
    main()
