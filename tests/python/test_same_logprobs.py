"""A document's bits through Transformers, on compiled kernels, wherever it lies in its row or cache."""

import pytest
import torch
import torch.nn.functional as F
import transformers

import samebits.transformers
from samebits.torch import enabled, options
from tests.python.devices import assert_same_bits, on_each_device
from tests.python.families import tiny
from tests.python.families.logprobs import batched

SIZES = dict(vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
SIZES |= dict(num_key_value_heads=1, pad_token_id=0, eos_token_id=None)
# More than one tile of keys on every target.
LENGTH, WINDOW, BEFORE = 170, 150, 7


@pytest.fixture
def model(device):
    config = transformers.MistralConfig(**SIZES, sliding_window=WINDOW)
    with options(backend="emulator", target="gfx950"), enabled(), torch.no_grad():
        yield tiny.build(transformers.MistralForCausalLM, config, "samebits").to(device, torch.bfloat16)


@pytest.fixture
def tokens(device):
    return torch.randint(1, 64, (1, LENGTH), generator=torch.Generator().manual_seed(0)).to(device)


def padded(model, tokens):
    row = F.pad(tokens, (BEFORE, 0))
    return model(row, attention_mask=row != 0, position_ids=(row != 0).cumsum(1) - 1).logits[:, BEFORE:]


def packed(model, tokens, **more):
    positions = torch.cat([torch.arange(BEFORE), torch.arange(LENGTH)])[None].to(tokens.device)
    return model(F.pad(tokens, (BEFORE, 0), value=5), position_ids=positions, **more).logits[:, BEFORE:]


def by_position_ids(model, tokens):
    return packed(model, tokens, use_cache=False)


def by_cu_seq_lens(model, tokens):
    starts = torch.tensor([0, BEFORE, BEFORE + LENGTH], dtype=torch.int32, device=tokens.device)
    return packed(model, tokens, cu_seq_lens_q=starts, cu_seq_lens_k=starts)


def by_a_tensor(model, tokens):
    kept = torch.ones(LENGTH, LENGTH).tril().triu(1 - WINDOW)
    mask = torch.block_diag(torch.ones(BEFORE, BEFORE), kept).bool().to(tokens.device)
    return packed(model, tokens, attention_mask=mask[None, None])


@pytest.mark.parametrize("placed", [padded, by_position_ids, by_cu_seq_lens, by_a_tensor])
@on_each_device
def test_what_precedes_a_document(placed, model, tokens):
    assert_same_bits(placed(model, tokens), model(tokens).logits)


@pytest.mark.parametrize("pads, cache", [(0, "dynamic"), (BEFORE, "dynamic"), (BEFORE, "static")])
@on_each_device
def test_a_cache_that_drops_old_keys(pads, cache, model, tokens):
    row = F.pad(tokens, (pads, 0))
    settings = dict(max_new_tokens=4, output_logits=True, return_dict_in_generate=True, disable_compile=True)
    made = model.generate(row, attention_mask=row != 0, cache_implementation=cache, **settings)
    assert_same_bits(torch.stack(made.logits, 1), model(made.sequences[:, pads:-1]).logits[:, -4:].float())


@on_each_device
def test_continuous_batching_in_chunks(model, tokens):
    prompts = tokens[0], tokens[0, 3:20]
    for each in batched(model, prompts, 4, max_batch_tokens=100, return_logprobs=True):
        row = tokens.new_tensor([each.prompt_ids + each.generated_tokens])
        # Transformers takes the logarithm of a probability there.
        scored = model(row[:, :-1]).logits[0, -4:].float().softmax(-1).log().gather(1, row[0, -4:, None])
        assert each.logprobs == scored.flatten().tolist()


@on_each_device
def test_a_wrong_origin_would_show(model, tokens, monkeypatch):
    want = model(tokens).logits
    monkeypatch.setattr(samebits.transformers._mask, "_origin", lambda *_: 0)
    got = padded(model, tokens)
    assert not torch.equal(got, want)
    torch.testing.assert_close(got, want, rtol=0, atol=0.1)
