"""Trains a tiny Llama twice, under different emulator schedules, and compares the loss curves bit for bit.

python examples/python/train_twice.py [--steps N] [--device cuda]
"""

import argparse
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import samebits.torch
import samebits.transformers

TEXT = b"A result that changes from run to run cannot be debugged, bisected or audited. " * 8
LENGTH = 96


def train(steps: int, device: str, schedule_seed: int, compute_units: int) -> list[float]:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=128,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = LlamaForCausalLM(config).to(device)
    model.set_attn_implementation("samebits")
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    windows = torch.tensor(list(TEXT)).unfold(0, LENGTH, 1)
    losses = []
    with samebits.torch.options(backend="emulator", schedule_seed=schedule_seed, compute_units=compute_units):
        for _ in range(steps):
            batch = windows[torch.randint(len(windows), (2,))].to(device)
            with torch.autocast(device, torch.bfloat16):
                loss = model(batch, labels=batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--device", default="cpu", help="cuda runs on the GPU instead of the emulator")
    arguments = parser.parse_args()
    torch.use_deterministic_algorithms(True)
    first = train(arguments.steps, arguments.device, schedule_seed=1, compute_units=304)
    second = train(arguments.steps, arguments.device, schedule_seed=2, compute_units=38)
    for step, losses in enumerate(zip(first, second, strict=True)):
        print(f"step {step:3}  {losses[0]:.9f}  {losses[1]:.9f}")
    print("the curves are equal bit for bit" if first == second else "the curves DIFFER")
    return first != second


if __name__ == "__main__":
    sys.exit(main())
