"""Starts the programs that are installed inside the package."""

import os
import signal
import sys
from pathlib import Path


def _start(name: str) -> None:
    program = Path(__file__).parent / "bin" / name
    # PyTorch's ROCm and NVIDIA's wheels may be in another site-packages than we are.
    os.environ.setdefault("SAMEBITS_SITE_PACKAGES", os.pathsep.join(filter(None, sys.path[1:])))
    # Python ignores this, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [name, *sys.argv[1:]])


def main() -> None:
    _start("samebits")


def get_hiprtc() -> None:
    _start("samebits-get-hiprtc")


if __name__ == "__main__":
    main()
