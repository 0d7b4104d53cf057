"""vLLM itself, with samebits found through its entry point. `scripts/test vllm` runs this."""

import logging
from unittest import mock

import pytest
import tokenizers
import torch
import transformers
from vllm import LLM, SamplingParams, ir
from vllm.config import AttentionConfig, CacheConfig, VllmConfig, set_current_vllm_config
from vllm.config.kernel import IrOpPriorityConfig
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, CrossAttention, EncoderOnlyAttention
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.platforms.interface import DeviceCapability
from vllm.plugins import load_general_plugins
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.selector import get_attn_backend

import samebits.transformers  # noqa: F401
from samebits.torch import enabled, options
from samebits.vllm import _layers
from tests.python.devices import assert_same_bits, needs_gpu
from tests.python.test_vllm_attention import FORMS, HEADS, KV_HEADS, SCALE, SIZE, Step

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def config():
    load_general_plugins()
    config = VllmConfig(attention_config=AttentionConfig(backend="SAMEBITS"))
    config.compilation_config.custom_ops = ["none"]
    native = IrOpPriorityConfig.with_default(["native"])
    with (
        set_current_vllm_config(config),
        set_default_torch_dtype(torch.bfloat16),
        native.set_priority(),
        ir.enable_torch_wrap(False),
    ):
        yield config


def run_layer(config, layer, step, causal=True, cached=False):
    """One forward pass of vLLM's layer, as its model runner would make it."""
    *rows, slots = step.rows(cached)
    common = CommonAttentionMetadata(
        query_start_loc=step.starts * (not cached),
        query_start_loc_cpu=step.starts.cpu(),
        seq_lens=step.lengths,
        num_reqs=len(step.requests),
        num_actual_tokens=len(slots),
        max_query_len=max(new for _, new in step.requests),
        max_seq_len=max(map(sum, step.requests)),
        block_table_tensor=step.table,
        slot_mapping=slots,
        causal=step.lengths.new_tensor(causal) if isinstance(causal, list) else causal,
    )
    metadata = layer.attn_backend.get_builder_cls()(None, ["layer"], config, DEVICE).build(0, common)
    with set_forward_context({"layer": metadata}, config, slot_mapping={"layer": slots}):
        return layer(*(each.flatten(1) for each in rows)).view(-1, HEADS, SIZE)


@pytest.mark.parametrize("name", FORMS)
def test_a_layer_has_the_bits_of_each_sequence_alone(name, config):
    step, form = Step(DEVICE), FORMS[name]
    layer = Attention(
        HEADS,
        SIZE,
        SCALE,
        KV_HEADS,
        alibi_slopes=step.by_head.tolist() if "slopes" in form else None,
        use_alibi_sqrt=form.get("slopes_take_root"),
        cache_config=CacheConfig(cache_dtype="fp8" if "fp8" in form else "auto"),
        logits_soft_cap=form.get("softcap"),
        per_layer_sliding_window=form.get("window"),
        prefix="layer",
        sinks=step.by_head if "sinks" in form else None,
    ).to(DEVICE)
    layer.kv_cache = step.cache(form.get("fp8"))
    run_layer(config, layer, step, cached=True)
    assert_same_bits(run_layer(config, layer, step, form.get("causal", True)), step.alone(**form))


@pytest.mark.parametrize("cache, fp8", [("fp8", torch.float8_e4m3fn), ("fp8_e5m2", torch.float8_e5m2)])
def test_an_fp8_cache_follows_the_layers_scales(cache, fp8, config):
    step, cache = Step(DEVICE), CacheConfig(cache_dtype=cache)
    layer = Attention(HEADS, SIZE, SCALE, KV_HEADS, cache_config=cache, prefix="layer").to(DEVICE)
    # Powers of two move no bit but the exponent's, once values near zero are gone.
    for sequence in step.sequences:
        sequence.add_(sequence.sign() / 4)
    layer._k_scale, layer._v_scale = step.by_head.new_tensor([0.5, 4.0]), step.by_head.new_tensor(0.25)
    layer._k_scale_float, layer._v_scale_float = 4.0, 0.25
    layer.kv_cache = step.cache(fp8)
    run_layer(config, layer, step, cached=True)
    # The keys' scale is a score_mod.
    assert_same_bits(
        run_layer(config, layer, step), step.alone(fp8=fp8, factors=torch.ones_like(step.by_head))
    )


def test_cross_attention_stores_the_encoders_keys_once(config):
    step = Step(DEVICE, [(0, 40), (0, 9)])
    layer = CrossAttention(HEADS, SIZE, SCALE, num_kv_heads=KV_HEADS, prefix="layer")
    layer.kv_cache, (query, key, value, slots) = step.cache(), step.rows(cached=False)
    config.cache_config.block_size = 16
    spec = layer.get_kv_cache_config(config).spec
    builder = layer.attn_backend.get_builder_cls()(spec, ["layer"], config, DEVICE)
    # One token of each decoder, at two steps.
    starts, chosen = torch.arange(3, dtype=torch.int32), [7, 42]
    for length, encoded in (1, (key, value)), (2, (None, None)):
        lengths = torch.full((2,), length, dtype=torch.int32)
        common = CommonAttentionMetadata(
            starts.to(DEVICE), starts, lengths.to(DEVICE), 2, 2, 1, length, step.table, slots[:0]
        )
        common.encoder_seq_lens, common.encoder_seq_lens_cpu = step.lengths, step.lengths.cpu().numpy()
        common.seq_lens_cpu_upper_bound = lengths
        with set_forward_context({"layer": builder.build(0, common)}, config, slot_mapping={}):
            out = layer(query[chosen], *encoded).view(-1, HEADS, SIZE)
        assert_same_bits(out, step.alone(causal=False)[chosen])


def test_an_encoder_layer(config):
    step = Step(DEVICE, [(0, 40), (0, 1), (0, 9)])
    layer = EncoderOnlyAttention(HEADS, SIZE, SCALE, num_kv_heads=KV_HEADS, prefix="layer")
    assert_same_bits(run_layer(config, layer, step), step.alone(causal=False))


@pytest.mark.parametrize(
    "reason, asked",
    [
        ("MLA", {"use_mla": True}),
        ("multimodal", {"use_mm_prefix": True}),
        ("kv_cache_dtype", {"kv_cache_dtype": "int8_per_token_head"}),
        ("a model of that type", {"kv_cache_dtype": "float16"}),
        ("multiple of 16", {"kv_cache_dtype": "fp8", "head_size": 72}),
        ("head_size", {"head_size": 640}),
    ],
)
def test_what_the_backend_lacks_is_refused_by_name(reason, asked, config):
    with pytest.raises(ValueError, match=reason):
        get_attn_backend(**{"head_size": 64, "dtype": torch.bfloat16, "kv_cache_dtype": "auto"} | asked)


def test_other_gpus_and_unknown_arguments_are_refused(config):
    assert not config.attention_config.backend.get_class().supports_compute_capability(DeviceCapability(8, 0))
    with pytest.raises(NotImplementedError, match="dual_chunk_attention_config"):
        Attention(HEADS, SIZE, SCALE, dual_chunk_attention_config={})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_norms_and_rope_keep_the_bits_of_their_pytorch_forms(dtype, config):
    layers = torch.nn.ModuleList(
        [RMSNorm(300, dtype=dtype), GemmaRMSNorm(300)]
        + [
            RotaryEmbedding(30, turned, 99, 1e4, neox, dtype)
            for turned, neox in ((30, True), (8, True), (8, False))
        ]
    ).to(DEVICE)
    _layers.cover(layers)
    x, residual = torch.randn(2, 70, 300, dtype=dtype, device=DEVICE)
    with torch.no_grad(), enabled():
        for norm in layers[:2]:
            norm.weight.normal_()
            assert_same_bits(norm(x, residual), (norm.forward_native(x + residual), x + residual))
        for rope in layers[2:]:
            operands = torch.randint(99, (70,), device=DEVICE), x[:, :120], x[:, 120:180]
            assert_same_bits(rope(*operands), rope.forward_native(*operands))


def test_a_layer_that_stays_vllms_is_named(caplog):
    layer = torch.nn.Module()
    layer.quant_method = type("Fp8LinearMethod", (), {})()
    _layers.cover(layer)
    assert "samebits does not cover Fp8LinearMethod" in caplog.text


TINY = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
}
WHOLE_MODEL = {
    "worker_cls": "samebits.vllm.Worker" if DEVICE == "cuda" else "tests.serving.cpu_worker.Worker"
}


def save_tiny(folder, family, sizes, auto):
    torch.manual_seed(0)
    model = auto.from_config(transformers.AutoConfig.for_model(family, **sizes))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight) * (weight.dim() == 1)
    model.bfloat16().save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(128)}, "w0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def serve(tmp_path):
    """Gives an engine for a hub's model or a family's tiny one, and the model as a trainer would load it."""

    def start(name, sizes=TINY, auto=transformers.AutoModelForCausalLM, **settings):
        name = name if "/" in name else save_tiny(tmp_path, name, sizes, auto)
        usual = {
            "compilation_config": {"mode": 0},
            "kernel_config": {"enable_jit_warmup": False},
            "gpu_memory_utilization": 0.1,
            "kv_cache_memory_bytes": 1 << 23,
            "block_size": 16,
            "max_model_len": 128,
            "max_num_batched_tokens": 32,
            "max_num_seqs": 4,
        }
        engines.append(LLM(name, **usual | settings))
        trainer = auto.from_pretrained(name, dtype=torch.bfloat16, attn_implementation="samebits")
        return engines[-1], trainer.to(DEVICE)

    engines = []
    yield start
    for engine in engines:
        engine.llm_engine.engine_core.shutdown()
    cleanup_dist_env_and_memory()


def largest_difference(engine, trainer):
    """Between sampled and trained logprobs, in chunked and mixed batches, and then from a cached prefix."""
    draw = torch.Generator().manual_seed(0)
    prompts = [torch.randint(128, (length,), generator=draw).tolist() for length in (50, 3, 20)]
    settings = {"max_tokens": 4, "logprobs": 0, "seed": 0, "ignore_eos": True, "detokenize": False}
    results = engine.generate(prompts, SamplingParams(prompt_logprobs=0, **settings), use_tqdm=False)
    results += engine.generate(prompts[:1], SamplingParams(**settings), use_tqdm=False)
    assert results[-1].num_cached_tokens == 48
    differences = []
    for result in results:
        tokens = [*result.prompt_token_ids, *result.outputs[0].token_ids]
        found = [*(result.prompt_logprobs or [])[1:], *result.outputs[0].logprobs]
        with enabled():
            trained = trainer(torch.tensor([tokens], device=DEVICE)).logits[0, :-1].float().log_softmax(-1)
        pairs = zip(found, trained[-len(found) :], tokens[-len(found) :], strict=True)
        differences += [abs(sampled[token].logprob - row[token].item()) for sampled, row, token in pairs]
    return torch.tensor(differences).max()


@pytest.mark.parametrize("family", ["llama", "qwen3", "mistral", "gemma2"])
def test_sampled_logprobs_are_the_trainers(family, serve, caplog):
    window = {"sliding_window": 24} if family in ("mistral", "gemma2") else {}
    with caplog.at_level(logging.WARNING, "samebits"):
        assert largest_difference(*serve(family, TINY | window, **WHOLE_MODEL)) == 0
    assert not [each.message for each in caplog.records if each.name == "samebits"]


def test_a_real_model(serve):
    assert largest_difference(*serve("HuggingFaceTB/SmolLM2-135M-Instruct", **WHOLE_MODEL)) == 0


@needs_gpu
@pytest.mark.parametrize("graphs, cache_bytes", [("FULL", 1 << 20), ("FULL_DECODE_ONLY", None)])
def test_under_cuda_graphs(graphs, cache_bytes, serve):
    config = {"mode": 0, "cudagraph_mode": graphs, "cudagraph_capture_sizes": [2, 4, 32]}
    served = serve("qwen3", compilation_config=config, kv_cache_memory_bytes=cache_bytes, **WHOLE_MODEL)
    graph = torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        assert largest_difference(*served) == 0
    assert replay.call_count >= 6


@pytest.mark.skipif(DEVICE == "cuda", reason="the engine's tensors are on the GPU")
def test_in_the_emulator(serve):
    with options(backend="emulator"):
        assert largest_difference(*serve("qwen3", TINY | {"num_hidden_layers": 1}, **WHOLE_MODEL)) == 0


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="each rank needs a GPU")
def test_two_tensor_parallel_ranks_give_one_devices_logprobs(serve):
    assert largest_difference(*serve("qwen3", tensor_parallel_size=2, **WHOLE_MODEL)) == 0


def test_attention_alone_is_right_and_leaves_a_difference(serve):
    """Compiled, as vLLM is by default."""
    compiled = {"mode": 3, "backend": "eager", "custom_ops": ["none"]}
    served = serve("qwen3", attention_backend="SAMEBITS", compilation_config=compiled)
    assert 0 < largest_difference(*served) < 0.1


def test_an_embedding_does_not_depend_on_its_batch(serve):
    sizes = {name: TINY[name] for name in TINY if name not in ("head_dim", "num_key_value_heads")}
    engine, model = serve("bert", sizes, transformers.AutoModel, max_num_batched_tokens=128, **WHOLE_MODEL)
    prompts = [list(range(5, 45)), [7, 8, 9]]
    together = [each.outputs.embedding for each in engine.embed(prompts, use_tqdm=False)]
    assert together == [engine.embed([each], use_tqdm=False)[0].outputs.embedding for each in prompts]
    first = model(torch.tensor(prompts[:1], device=DEVICE)).last_hidden_state[0, 0].float().cpu()
    torch.testing.assert_close(torch.tensor(together[0]), first / first.norm(), rtol=0, atol=0.01)


@pytest.mark.parametrize(
    "reason, settings",
    [
        ("-cc.mode=none", {"compilation_config": {"mode": 3}}),
        ("not CPU_ATTN", {"attention_backend": "CPU_ATTN"}),
    ],
)
def test_the_worker_refuses_what_would_change_bits(reason, settings, serve):
    with pytest.raises(ValueError, match=reason):
        serve("qwen3", **WHOLE_MODEL, **settings)
