"""Hugging Face models with random weights, against their own eager attention."""

import copy
import logging

import pytest
import torch
import transformers
from torch.nn.attention.flex_attention import create_block_mask
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import create_causal_mask

import samebits.transformers
from tests.python.devices import on_each_device
from tests.python.families import tiny
from tests.python.families.compare import compare
from tests.python.families.logprobs import batched

SIZES = dict(vocab_size=50, hidden_size=64, intermediate_size=64, num_hidden_layers=2, head_dim=16)
SIZES |= dict(num_attention_heads=4, num_key_value_heads=2, pad_token_id=0, eos_token_id=None)
TOKENS = torch.randint(3, 50, (2, 12), generator=torch.Generator().manual_seed(0))
REAL = torch.arange(12) >= torch.tensor([[0], [4]])
DECODER = {"left padding", "right padding", "packing", "decoding", "static cache"}
# One for each way in which a model deals with its attention, and the trials that it must take part in.
FAMILIES = {
    "llama": DECODER,
    "gpt2": DECODER,
    "gemma2": DECODER,  # softcap and windows
    "gpt_oss": DECODER,  # sinks
    "llama4_text": DECODER - {"static cache"},  # chunks
    "gemma4_text": DECODER,  # slices its mask
    "doge": {"left padding", "decoding"},  # makes a bias of its mask
    "deepseek_v4": {"left padding", "decoding"},  # extends its mask
    "deepseek_v32": {"left padding", "decoding"},  # selects keys
    "minimax_m3_vl_text": {"left padding", "decoding"},  # selects blocks
    "modernbert": {"left padding", "right padding"},  # windows on both sides
    "t5": {"right padding", "decoding"},  # cross attention and a bias
    "bridgetower": {"plain"},  # calls a layer causal that is not
    "qwen2_vl": {"decoding", "model.visual plain"},
}


def twins(family="Llama", device="cpu", **settings):
    config = getattr(transformers, f"{family}Config")(**SIZES | settings)
    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    return [tiny.build(kind, config, attention).to(device) for attention in ("samebits", "eager")]


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@on_each_device
def test_a_family_equals_its_eager_attention(family, device):
    verdict = compare(family, device)
    trials = {each.removesuffix(" against SDPA") for each in verdict.trials}
    assert verdict.outcome == "equal" and FAMILIES[family] <= trials, verdict


@pytest.mark.parametrize("family", ["bloom", "mpnet", "gpt_neo"])
def test_a_family_with_attention_of_its_own_is_right_and_says_so(family, caplog):
    samebits.transformers._loading._adopt_family.cache_clear()
    with caplog.at_level(logging.WARNING, "samebits"):
        verdict = compare(family)
    assert verdict.outcome == "own attention" and "left padding" in verdict.trials, verdict
    assert "samebits does not run in" in caplog.text


@pytest.mark.parametrize(("family", "is_recurrent"), [("minimax", True), ("mixtral", False)])
def test_recurrent_layers_are_reported_at_load(family, is_recurrent, caplog):
    samebits.transformers._loading._report_recurrent_layers.cache_clear()
    config = next(tiny.configurations(family))()
    with caplog.at_level(logging.WARNING, "samebits"):
        transformers.AutoModel.from_config(config, attn_implementation="samebits")
    assert caplog.text.count(f"recurrent layers of {family}") == is_recurrent


def test_the_comparison_sees_a_mask_without_its_padding(monkeypatch):
    make = AttentionMaskInterface._global_mapping["samebits"]
    faulty = lambda **request: make(**request | {"attention_mask": None})  # noqa: E731
    monkeypatch.setitem(AttentionMaskInterface._global_mapping, "samebits", faulty)
    verdict = compare("llama")
    assert verdict.outcome == "WRONG" and verdict.cause.startswith("left padding")


@pytest.mark.parametrize("reentrant", [False, True])
@on_each_device
def test_gradients_with_sinks_and_checkpointing_need_no_dense_mask(reentrant, device, monkeypatch):
    models = twins("GptOss", device, num_local_experts=4, sliding_window=5)
    monkeypatch.delattr(samebits.transformers._mask, "eager_mask")
    for model in models:
        model.train().gradient_checkpointing_enable({"use_reentrant": reentrant})
        model(TOKENS.to(device), attention_mask=REAL.to(device)).logits[REAL].square().mean().backward()
    assert_close(*({name: each.grad for name, each in model.named_parameters()} for model in models))


@pytest.mark.parametrize("tail", [0, 3])
@on_each_device
def test_packing_by_cu_seq_lens_keeps_documents_apart(tail, device):
    ours, eager = twins(device=device)
    tokens, starts = (
        TOKENS[:1].to(device),
        torch.tensor([0, 5, 5, 12 - tail], dtype=torch.int32, device=device),
    )
    got = ours(
        tokens, cu_seq_lens_q=starts, cu_seq_lens_k=starts.clone(), max_length_q=7, max_length_k=7
    ).logits
    assert_close(got[:, 5 : 12 - tail], eager(tokens[:, 5 : 12 - tail]).logits)
    with pytest.raises(ValueError, match="samebits.*must rise from 0 to 12"):
        ours(tokens, cu_seq_lens_q=starts * 2, cu_seq_lens_k=starts * 2)


def test_an_image_encoder_leaves_the_packing_of_the_text_alone():
    config = transformers.CLIPVisionConfig(**SIZES | dict(image_size=8, patch_size=2))
    del config.vocab_size
    tower = tiny.build(transformers.CLIPVisionModel, config, "samebits")
    image, starts = torch.randn(1, 3, 8, 8), torch.tensor([0, 5, 12])
    assert torch.equal(tower(image, cu_seq_lens_q=starts, cu_seq_lens_k=starts)[0], tower(image)[0])


@on_each_device
def test_masks_of_four_axes(device):
    ours, eager = twins(device=device)
    tokens = TOKENS.to(device)
    kept = ((torch.rand(2, 1, 12, 12) < 0.5) | torch.eye(12, dtype=torch.bool)).to(device)
    added = torch.zeros(kept.shape, device=device).masked_fill(~kept, torch.finfo(torch.float32).min)
    blocks = create_block_mask(lambda b, h, i, j: kept[:, 0][b, i, j], 2, None, 12, 12, device)
    for mask in kept, added, blocks:
        assert_close(ours(tokens, attention_mask=mask).logits, eager(tokens, attention_mask=added).logits)
    packing = dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], torch.tensor([0, 5, 12, 24]))
    assert_close(*(ours(tokens, attention_mask=mask, **packing).logits for mask in (blocks, kept)))
    for mask in (
        kept[..., :6],
        added[..., :6],
        added.repeat(1, 1, 1, 2),
        added[:, :, :6],
        added.repeat(2, 1, 1, 1),
    ):
        with pytest.raises(ValueError, match=r"samebits.*attention_mask has shape.*\[2, 4, 12, 12\]"):
            ours(tokens, attention_mask=mask)


def hide_a_key(mask):
    mask[:, :, 5:][..., 4].fill_(-torch.inf)
    return mask


@pytest.mark.parametrize(
    "change",
    [hide_a_key, lambda mask: mask.to(torch.float64).float(), lambda mask: mask[:1], torch.Tensor.clone],
)
def test_a_mask_that_the_caller_changes(change):
    logits = []
    for model in twins():
        mask = create_causal_mask(model.config, torch.empty(2, 12, 0), REAL, None)
        logits.append(model(TOKENS, attention_mask=change(mask)).logits[REAL])
    assert_close(*logits)


def test_a_mask_made_for_other_keys_is_refused():
    model = twins()[0]
    mask = create_causal_mask(model.config, torch.empty(2, 6, 0), None, None)
    with pytest.raises(ValueError, match=r"samebits.*\[2, 1, 6, 6\]"):
        model(TOKENS[:, 6:], attention_mask=mask, past_key_values=model(TOKENS[:, :6]).past_key_values)


@pytest.mark.parametrize("family, settings", [("Gemma2", {}), ("GptOss", dict(num_local_experts=4))])
@on_each_device
def test_output_attentions(family, settings, device):
    inputs = dict(input_ids=TOKENS.to(device), attention_mask=REAL.to(device), output_attentions=True)
    weights = [
        torch.stack(model(**inputs).attentions)
        for model in twins(family, device, sliding_window=5, **settings)
    ]
    assert_close(*(each.permute(1, 3, 0, 2, 4)[REAL] for each in weights))


def test_keywords_pass_by_or_are_refused_by_name():
    class Layer(torch.nn.Module):
        def forward(self, x):
            return AttentionInterface()["samebits"](self, x, x, x, None, temperature=2.0)

    ours, eager = twins()
    assert_close(ours(TOKENS, token_type_ids=TOKENS, shift_labels=TOKENS).logits, eager(TOKENS).logits)
    with pytest.raises(NotImplementedError, match="samebits cannot apply 'head_mask'"):
        ours(TOKENS, head_mask=torch.ones(2, 4))
    with pytest.raises(NotImplementedError, match="samebits cannot apply 'temperature'"):
        Layer()(torch.ones(1, 1, 2, 8))


def test_dropout_acts_in_training_only():
    ours, eager = twins(attention_dropout=1.0)
    kept = ours(TOKENS).logits
    assert_close(kept, eager(TOKENS).logits)
    dropped = ours.train()(TOKENS).logits
    assert_close(dropped, eager.train()(TOKENS).logits)
    assert not torch.equal(dropped, kept)


def test_wide_heads_equal_eager_attention():
    ours, eager = twins(head_dim=512)
    assert_close(ours(TOKENS).logits, eager(TOKENS).logits)


def test_what_the_kernels_lack_is_refused_by_name():
    model = twins()[0]
    with pytest.raises(ValueError, match="samebits.*float64"):
        model.double()(TOKENS)


def test_switching_a_loaded_model_there_and_back(monkeypatch):
    config = next(tiny.configurations("minimax_m3_vl_text"))()
    model = tiny.build(transformers.MiniMaxM3VLForCausalLM, config, "sdpa")
    want = model(TOKENS, attention_mask=REAL).logits[REAL]
    model.set_attn_implementation("samebits")
    got = copy.deepcopy(model)(TOKENS, attention_mask=REAL).logits[REAL]
    assert_close(got, want)
    assert not torch.equal(got, want)
    model.set_attn_implementation("eager")
    assert model.model.layers[1].self_attn.indexer.config is model.config


@pytest.mark.parametrize("family, settings", [("Gemma2", {}), ("GptOss", dict(num_local_experts=4))])
@on_each_device
def test_continuous_batching(family, settings, device):
    ours, eager = twins(family, device, sliding_window=6, **settings)
    prompts = TOKENS[0], TOKENS[1, :5], TOKENS[1, 2:]
    wanted = [eager.generate(x[None].to(device), max_new_tokens=8)[0, -8:].tolist() for x in prompts]
    assert [each.generated_tokens for each in batched(ours, prompts, 8, max_batch_tokens=8)] == wanted
    assert ours.config._attn_implementation == "samebits"


def test_decoding_makes_no_new_program(caplog):
    model = twins("Gemma2", sliding_window=14)[0]
    model.generate(TOKENS, attention_mask=REAL, max_new_tokens=8)
    with caplog.at_level(logging.INFO, "samebits"):
        model.generate(TOKENS[:, 2:], attention_mask=REAL[:, 2:], max_new_tokens=14)
    assert "new program" not in caplog.text


@on_each_device
def test_under_compile_and_export(device, monkeypatch):
    model = twins("Mistral", device, sliding_window=5, num_hidden_layers=1)[0]
    inputs = dict(input_ids=TOKENS.to(device), attention_mask=REAL.to(device))
    settings = dict(max_new_tokens=3, output_logits=True, return_dict_in_generate=True, disable_compile=True)
    want = model(**inputs, use_cache=False).logits
    sampled = model.generate(**inputs, **settings, cache_implementation="static").logits
    exported = torch.export.export(model, (), inputs | {"use_cache": False})
    assert torch.equal(exported.module()(**inputs, use_cache=False).logits, want)
    monkeypatch.delattr(samebits.transformers._mask, "eager_mask")
    model.forward = torch.compile(model.forward, backend="aot_eager", fullgraph=True)
    assert_close(model(**inputs, use_cache=False).logits, want)
    # Here the masks are made outside the compiled function.
    assert_close(model.generate(**inputs, **settings, cache_implementation="static").logits, sampled)
