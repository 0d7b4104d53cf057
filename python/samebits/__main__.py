"""Starts the programs that are installed inside the package."""

import os
import sys
from pathlib import Path


def _start(name: str) -> None:
    program = Path(__file__).parent / "bin" / name
    os.execv(program, [name, *sys.argv[1:]])


def main() -> None:
    _start("samebits")


def get_hiprtc() -> None:
    _start("samebits-get-hiprtc")


if __name__ == "__main__":
    main()
