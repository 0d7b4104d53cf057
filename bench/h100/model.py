"""A whole 1B Llama with random weights: stock PyTorch, samebits' attention alone, and `enabled()` as well.

PYTHONPATH=build/python python -m bench.h100.model
"""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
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

Step = Callable[[], Any]
CONTENDERS: dict[str, tuple[str, Callable[[], Any]]] = {
    "PyTorch": ("sdpa", contextlib.nullcontext),
    "samebits' attention": ("samebits", contextlib.nullcontext),
    "With `enabled()` too": ("samebits", samebits.torch.enabled),
}
ROUNDS = 5


@contextlib.contextmanager
def running(model: Any, contender: str) -> Iterator[None]:
    attention, context = CONTENDERS[contender]
    model.set_attn_implementation(attention)
    with context():
        yield


def milliseconds(model: Any, make_step: Callable[[Any], Step], count: int) -> list[float]:
    """Each contender's median, by the host's clock. They take turns, and the first round may compile."""
    steps, times = {}, {name: list[float]() for name in CONTENDERS}
    for name in [*CONTENDERS] * (1 + ROUNDS):
        with running(model, name):
            if name not in steps:
                steps[name] = make_step(model)
            for _ in range(count):
                torch.cuda.synchronize()
                start = time.perf_counter()
                steps[name]()
                torch.cuda.synchronize()
                times[name].append(time.perf_counter() - start)
    return [statistics.median(each[count:]) * 1e3 for each in times.values()]


def tokens(*shape: int) -> torch.Tensor:
    return torch.randint(1, 1000, shape, generator=torch.Generator().manual_seed(0)).cuda()


def training_step(model: Any) -> Step:
    ids = tokens(1, TRAINED_TOKENS)

    def step() -> None:
        model(ids, labels=ids, use_cache=False).loss.backward()
        model.zero_grad()

    return step


def decoding_step(model: Any, captured: bool) -> Step:
    # cuDNN would plan anew for each length of a cache that grows, which takes 30 ms.
    torch.backends.cuda.enable_cudnn_sdp(captured)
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


def print_times(name: str, times: list[float]) -> None:
    cells = [f"{each:.3g} ({each / times[0]:.2f})" for each in times[1:]]
    print(f"| {name}, ms | {times[0]:.3g} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs an NVIDIA GPU, and a PyTorch that can use it")
    model, prompts = build(), tokens(2, 200)
    prompts[1, :17] = 0
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print(f"| | {' | '.join(CONTENDERS)} |\n|---|--:|--:|--:|")
    print_times(f"Forward and backward of {TRAINED_TOKENS} tokens", milliseconds(model, training_step, 2))
    with torch.no_grad():
        for name, captured in ("Decoding", False), ("Decoding under a CUDA graph", True):
            print_times(name, milliseconds(model, partial(decoding_step, captured=captured), 8))
    differences = []
    for name in CONTENDERS:
        with running(model, name):
            differences.append(f"{largest_difference(model, prompts, prompts != 0, 8):.3g}")
    print(f"| Largest logprob difference | {' | '.join(differences)} |")


if __name__ == "__main__":
    main()
