"""Under enabled(), samples a left-padded batch from one family, and scores each sequence alone."""

from unittest import mock

import torch
import transformers
from transformers.models.auto import modeling_auto

from samebits.torch import enabled
from samebits.torch._enabled import mode
from samebits.transformers import _loading
from tests.python.families import tiny
from tests.python.families.compare import LENGTH, TOLERANCE, Verdict, distance

PADS, STEPS = (0, 4, 1), 3


def text_decoders():
    encoders = (
        modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    )
    return sorted(set(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES).difference(*encoders))


@torch.no_grad()
def sampled_and_scored(model, device):
    tokens = torch.randint(3, 60, (len(PADS), LENGTH), generator=torch.Generator().manual_seed(1)).to(device)
    real = (torch.arange(LENGTH) >= torch.tensor(PADS)[:, None]).long().to(device)
    settings = dict(max_new_tokens=STEPS, min_new_tokens=STEPS, do_sample=False, num_beams=1, pad_token_id=0)
    settings |= dict(output_logits=True, return_dict_in_generate=True, disable_compile=True)
    made = model.generate(input_ids=tokens, attention_mask=real, **settings)
    rows = (row[None, pad:-1] for row, pad in zip(made.sequences, PADS, strict=True))
    return torch.stack(made.logits, 1), torch.cat(
        [model(input_ids=row).logits[:, -STEPS:].float() for row in rows]
    )


def batched(model, prompts, count, **settings):
    """By continuous batching, in the order of the prompts."""
    generation = transformers.GenerationConfig(
        max_new_tokens=count, do_sample=False, eos_token_id=-1, pad_token_id=0
    )
    batching = transformers.ContinuousBatchingConfig(num_blocks=64, block_size=16, **settings)
    lists = [each.tolist() for each in prompts]
    results = model.generate_batch(lists, generation, continuous_batching_config=batching, progress_bar=False)
    return sorted(results.values(), key=lambda each: lists.index(each.prompt_ids))


def usable_model(family, device):
    """One whose eager attention samples what it scores, up to rounding."""
    kind = getattr(transformers, modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[family])
    for make_config in tiny.configurations(family):
        try:
            config = make_config()
            tiny.check_size(kind, config)
            sampled, scored = sampled_and_scored(tiny.build(kind, config, "eager").to(device), device)
        except Exception:
            continue
        fits = distance([sampled], [scored]) < TOLERANCE
        return tiny.build(kind, config, "samebits").to(device) if fits else None
    return None


def compare_logprobs(family, device="cpu"):
    """The outcome is "same bits", "reported", "WRONG" or "not built"."""
    try:
        with mock.patch.object(_loading._log, "warning") as at_load:
            model = usable_model(family, device)
    except Exception as error:
        return Verdict("not built", repr(error))
    if model is None:
        return Verdict(
            "not built", "it does not run, or its eager attention scores other logits than it samples"
        )
    try:
        with enabled(), mock.patch.object(mode, "_warn") as warn:
            sampled, scored = sampled_and_scored(model, device)
    except Exception as error:
        return Verdict("WRONG", repr(error))
    names = {call.args[0] for call in warn.call_args_list}
    reports = ", ".join(sorted(names) + ["layers of its own"] * at_load.called)
    if torch.equal(sampled, scored):
        return Verdict("same bits", reports)
    error = distance([sampled], [scored])
    return Verdict("reported" if reports and error < TOLERANCE else "WRONG", reports or f"off by {error:.2g}")
