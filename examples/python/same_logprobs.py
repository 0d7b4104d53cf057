"""Samples a left-padded batch, scores the same tokens packed in one row, and compares their logprobs.

    python examples/python/same_logprobs.py [--model NAME_OR_FOLDER] [--tokens N]

Runs once on PyTorch alone and once on samebits: on the GPU, or without one in the emulator, which takes
minutes. Exits with 1 if samebits' logprobs differ at all.
"""

import argparse
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits.torch
import samebits.transformers

PROMPTS = ["Adding floats in another order changes their sum, because", "The capital of France is"]


def largest_difference(model: Any, ids: torch.Tensor, real: torch.Tensor, count: int) -> float:
    """Between the sampler's logprobs and the trainer's, over the whole vocabulary."""
    torch.manual_seed(0)
    made = model.generate(
        ids,
        attention_mask=real,
        do_sample=True,
        min_new_tokens=count,
        max_new_tokens=count,
        output_logits=True,
        return_dict_in_generate=True,
    )
    sampled = torch.cat([step.log_softmax(-1)[:, None] for step in made.logits], 1)

    documents = [row[-length - count : -1] for row, length in zip(made.sequences, real.sum(1), strict=True)]
    positions = torch.cat([torch.arange(len(each), device=ids.device) for each in documents])
    logits = model(torch.cat(documents)[None], position_ids=positions[None], use_cache=False).logits[0]
    scored = logits.float().log_softmax(-1).split([len(each) for each in documents])
    return float((sampled - torch.stack([each[-count:] for each in scored]).detach()).abs().max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--tokens", type=int, default=128 if device == "cuda" else 4)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(PROMPTS, padding=True, return_tensors="pt").to(device)
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    trial = model.to(device), batch.input_ids, batch.attention_mask, arguments.tokens
    print(f"PyTorch on {device}: {largest_difference(*trial)}", flush=True)

    model.set_attn_implementation("samebits")
    with samebits.torch.options(backend="emulator", target="gfx950"), samebits.torch.enabled():
        difference = largest_difference(*trial)
    print(f"samebits on {'cuda' if device == 'cuda' else 'the gfx950 emulator'}: {difference}")
    return difference != 0


if __name__ == "__main__":
    sys.exit(main())
