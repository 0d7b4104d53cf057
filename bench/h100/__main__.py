"""Measures samebits on an NVIDIA GPU, beside compiled FlexAttention, cuDNN and FlashAttention-2.

python -m bench.h100 --plot docs/h100.svg
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch

from bench.h100.cases import MAIN, OTHER_SIZES
from bench.h100.measure import measure
from bench.h100.paged import report_paged
from bench.h100.repeat import report_repeats
from bench.h100.report import plot, tables

_CASES = {case.name: case for case in MAIN + OTHER_SIZES}


def run(names: list[str], runs: int, picture: Path | None) -> None:
    card = torch.cuda.get_device_name()
    print(f"{card}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n")  # type: ignore[no-untyped-call]
    results = {name: measure(_CASES[name]) for name in names}
    print("\n".join(tables(results)))
    if picture:
        plot(results, card, picture)
    for line in report_paged():
        print(line)
    for line in report_repeats(runs) if runs else ():
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=_CASES, help="default: all")
    parser.add_argument("--runs", type=int, default=1000, help="for the test of repeated bits; 0 skips it")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs an NVIDIA GPU, and a PyTorch that can use it")
    with tempfile.TemporaryDirectory() as caches:
        # First calls are measured with nothing cached.
        for variable in (
            "SAMEBITS_CACHE_DIR",
            "TORCHINDUCTOR_CACHE_DIR",
            "TRITON_CACHE_DIR",
            "CUDA_CACHE_PATH",
        ):
            os.environ[variable] = os.path.join(caches, variable)
        run(arguments.case or list(_CASES), arguments.runs, arguments.plot)


if __name__ == "__main__":
    main()
