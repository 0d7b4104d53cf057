"""Generates text greedily with a pretrained model, with its default attention and then with samebits.

    python examples/python/generate.py [--model NAME_OR_FOLDER] [--backend eager]

On the CPU the kernels run in the gfx942 emulator. Exits with 1 if the two texts differ.
"""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits.torch
import samebits.transformers


def generate(model_name: str, attention: str | None, prompt: str, tokens: int) -> str:
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModelForCausalLM.from_pretrained(
        model_name, dtype=torch.float32, attn_implementation=attention
    )
    ids = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=tokens, do_sample=False)
    return str(tokenizer.decode(ids[0]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="Floating-point addition is not associative, which means that")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--backend", default="emulator")
    arguments = parser.parse_args()
    default = generate(arguments.model, None, arguments.prompt, arguments.tokens)
    with samebits.torch.options(backend=arguments.backend, target="gfx942"):
        ours = generate(arguments.model, "samebits", arguments.prompt, arguments.tokens)
    print(f"default:  {default!r}\nsamebits: {ours!r}")
    return default != ours


if __name__ == "__main__":
    sys.exit(main())
