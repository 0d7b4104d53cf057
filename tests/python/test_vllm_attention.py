"""What the vLLM backend computes, on vLLM's layouts alone. `scripts/test vllm` adds vLLM itself."""

import pytest
import torch

from samebits.torch import _attention, flex_attention, mask_from_mod, options
from samebits.vllm._attention import Batch, Scores, attend, split, store, to_fp8
from tests.python.devices import assert_same_bits, needs_gpu, on_each_device

HEADS, KV_HEADS, SIZE, BLOCK, SCALE = 4, 2, 64, 16, 0.2
# Each request's cached and new tokens: decoding, a prompt, a later chunk, draft tokens, and padding.
MIXED = [(150, 1), (0, 70), (48, 33), (5, 3), (0, 0)]
FORMS = {
    "plain": {},
    "window, softcap and sinks": {"window": 20, "softcap": 3.0, "sinks": True},
    "alibi": {"slopes": True},
    "alibi by roots": {"slopes": True, "slopes_take_root": True},
    "both ways, in a window": {"causal": False, "window": 9},
    "causal for some": {"causal": [1, 0, 0, 1, 1]},
    "fp8": {"fp8": torch.float8_e4m3fn},
}


class Step:
    """A step of an engine: shuffled blocks, NaN in every unused slot, and two rows of padding."""

    def __init__(self, device, requests=MIXED, dtype=torch.bfloat16):
        draw, columns = torch.Generator().manual_seed(0), 10
        self.requests, self.blocks = requests, 1 + columns * len(requests)
        self.table = 1 + torch.randperm(self.blocks - 1, generator=draw).view(-1, columns).int().to(device)
        self.sequences = [
            torch.randn(old + new, HEADS + 2 * KV_HEADS, SIZE, generator=draw).to(device, dtype)
            for old, new in requests
        ]
        self.starts = torch.tensor([0] + [new for _, new in requests]).cumsum(0).int().to(device)
        self.lengths = torch.tensor([old + new for old, new in requests], dtype=torch.int32, device=device)
        self.by_head = torch.rand(HEADS, generator=draw, dtype=torch.float32).to(device)

    def rows(self, cached):
        """Query, key and value, as slices of one projection, and their slots."""
        rows, slots = [], []
        for sequence, table, (old, new) in zip(self.sequences, self.table, self.requests, strict=True):
            places = torch.arange(*((0, old) if cached else (old, old + new)), device=table.device)
            rows.append(sequence[places])
            slots.append(table[places // BLOCK].long() * BLOCK + places % BLOCK)
        rows.append(rows[0].new_full((2, *rows[0].shape[1:]), torch.nan))
        slots.append(slots[0].new_full((2,), -1))
        return *torch.cat(rows).split([HEADS, KV_HEADS, KV_HEADS], 1), torch.cat(slots)

    def cache(self, fp8=None):
        like = self.sequences[0]
        cache = like.new_full((self.blocks, BLOCK, KV_HEADS, 2 * SIZE), torch.nan)
        return (cache if fp8 is None else cache.to(fp8).view(torch.uint8)).transpose(1, 2)

    def alone(self, causal=True, window=None, softcap=None, slopes=False, slopes_take_root=False, **more):
        """The new tokens' results when each whole sequence goes through flex_attention."""
        by_head, results = self.by_head, []

        def score_mod(score, b, h, q_idx, kv_idx):
            score = softcap * torch.tanh(score / softcap) if softcap else score
            score = score * more["factors"][h] if "factors" in more else score
            if slopes_take_root:
                return score - by_head[h] * (q_idx - kv_idx).clamp(min=0).float().sqrt()
            return score + by_head[h] * (kv_idx - q_idx) if slopes else score

        for i, (sequence, (old, _)) in enumerate(zip(self.sequences, self.requests, strict=True)):
            ordered = causal[i] if isinstance(causal, list) else causal

            def mask_mod(b, h, q_idx, kv_idx, ordered=ordered):
                kept = kv_idx <= q_idx if ordered else kv_idx >= 0
                return kept & ((q_idx - kv_idx).abs() < window) if window else kept

            query, key, value = sequence.transpose(0, 1)[None].split([HEADS, KV_HEADS, KV_HEADS], 1)
            if fp8 := more.get("fp8"):
                key, value = key.to(fp8), value.to(fp8)
            mods = score_mod if softcap or slopes or "factors" in more else None, mask_from_mod(mask_mod)
            if more.get("sinks"):
                # As from Transformers: flex_attention has no sinks.
                out = _attention.attend(query, key, value, *mods, SCALE, by_head)[0]
            else:
                out = flex_attention(query, key, value, *mods, SCALE, enable_gqa=True)
            results.append(out[0, :, old:].transpose(0, 1))
        return torch.cat([*results, results[0].new_zeros(2, HEADS, SIZE)])

    def served(self, causal=True, fp8=None, slopes=False, sinks=False, **scores):
        cache = self.cache(fp8)
        for cached in True, False:
            query, *rows, slots = self.rows(cached)
            store(cache, *(rows if fp8 is None else [to_fp8(each, None, fp8) for each in rows]), slots)
        flags = self.lengths.new_tensor(causal) if isinstance(causal, list) else causal
        by_head = {"slopes": self.by_head if slopes else None, "sinks": self.by_head if sinks else None}
        batch = Batch(self.starts, self.lengths, self.table, flags)
        return attend(query, *split(cache, SIZE, fp8), batch, Scores(SCALE, **scores), **by_head)


@pytest.mark.parametrize("form", FORMS)
@on_each_device
def test_a_mixed_batch_has_the_bits_of_each_sequence_alone(form, device):
    step = Step(device)
    assert_same_bits(step.served(**FORMS[form]), step.alone(**FORMS[form]))


def test_in_the_emulator():
    step, form = Step("cpu"), FORMS["window, softcap and sinks"]
    with options(backend="emulator"):
        assert_same_bits(step.served(**form), step.alone(**form))


@pytest.mark.parametrize(
    "form", [{"softcap": 3.0}, {"softcap": 0.7, "slopes": True}, FORMS["alibi by roots"]]
)
@on_each_device
def test_a_mod_rounds_as_the_trainers_does(form, device):
    """The last bit of a score seldom reaches a result, so this takes many."""
    step = Step(device, [(0, 160)] * 12)
    step.by_head /= 100
    with options(backend="emulator"):
        assert_same_bits(step.served(**form), step.alone(**form))


def test_a_window_that_is_one_key_wider_would_show():
    step = Step("cpu")
    assert not torch.equal(step.served(window=21), step.alone(window=20))


@on_each_device
def test_an_encoder_needs_no_cache(device):
    step = Step(device, [(0, 40), (0, 1), (0, 9)])
    batch = Batch(step.starts, step.lengths, step.table, False)
    out = attend(*step.rows(cached=False)[:3], batch, Scores(SCALE, window=12))
    assert_same_bits(out, step.alone(causal=False, window=12))


def test_padding_leaves_the_cache_as_it_was():
    step = Step("cpu")
    cache, (_, key, value, slots) = step.cache().zero_(), step.rows(cached=False)
    store(cache, key, value, slots)
    assert cache.any(-1).sum() == KV_HEADS * step.starts[-1] and not cache.isnan().any()


def test_fp8_is_scaled_by_head_and_saturates():
    rows = torch.tensor([[[1e4, -3.0], [1e4, -3.0]]])
    stored = to_fp8(rows, torch.tensor([1.0, 0.5]), torch.float8_e4m3fn).view(torch.float8_e4m3fn)
    assert stored.float().tolist() == [[[448, -3], [448, -6]]]


@needs_gpu
def test_one_cuda_graph_serves_any_mix_of_prefill_and_decoding():
    steps = Step("cuda", [(0, 21), (0, 21), (0, 21), (0, 22), (0, 22)]), Step("cuda")
    cache, first = steps[1].cache(), steps[0]
    store(cache, *steps[1].rows(cached=True)[1:])
    rows, batch = first.rows(cached=False), Batch(first.starts, first.lengths, first.table, True)
    held = cache.clone()

    def run():
        store(held, *rows[1:])
        return attend(rows[0], *split(held, SIZE, None), batch, Scores(SCALE))

    run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = run()
    later = cache, *steps[1].rows(cached=False), steps[1].starts, steps[1].lengths, steps[1].table
    for buffer, values in zip((held, *rows, *batch[:3]), later, strict=True):
        buffer.copy_(values)
    graph.replay()
    assert_same_bits(out, steps[1].alone())
