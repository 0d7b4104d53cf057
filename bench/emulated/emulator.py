"""The emulator, the audit and the timing model, on NumPy arrays."""

import ctypes
import functools
import json
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TARGETS = ("gfx942", "gfx950")
BUILD = Path(os.environ.get("SAMEBITS_BUILD_DIR", Path(__file__).parents[2] / "build"))

Array = NDArray[Any]
Argument = Array | int | float


class EmulatorError(Exception):
    """The emulator refused a code object or a launch, or could not go on."""


@functools.cache
def _library() -> ctypes.CDLL:
    path = BUILD / "lib" / "libsamebits_emulated.so"
    if not path.exists():
        raise EmulatorError(f"{path} is missing: scripts/test builds it")
    return ctypes.CDLL(str(path))


def _call(name: str, code: bytes, request: object = None) -> Any:
    function = getattr(_library(), name)
    function.restype = ctypes.c_char_p
    reply = json.loads(function(code, ctypes.c_size_t(len(code)), json.dumps(request).encode()))
    if "error" in reply:
        raise EmulatorError(reply["error"])
    return reply["result"]


def assemble(target: str, body: str) -> bytes:
    """A kernel with this body, in the frame that assemble.h describes."""
    return bytes(_call("samebitsAssemble", body.encode(), target))


def audit(code: bytes) -> list[tuple[str, str]]:
    """The kind and the description of each finding."""
    return [(kind, text) for kind, text in _call("samebitsAudit", code)]


def argument_slots(code: bytes) -> list[tuple[int, int]]:
    """The offset and the size of each argument of the object's first kernel."""
    return [(offset, size) for offset, size in _call("samebitsDescribe", code)[0]["slots"]]


@dataclass
class Outcome:
    faults: list[str]
    mfma_flop: int


@dataclass
class Timing:
    """Modelled, not measured. The shares say what the SIMDs spend their time on."""

    seconds: float
    clock_hz: float
    shares: dict[str, float]


@dataclass
class Launch:
    """A launch of a code object's first kernel. Each argument comes with its offset."""

    code: bytes
    grid: tuple[int, int, int]
    threads: int
    arguments: Sequence[tuple[int, Argument]]
    lds: int = 0

    def run(
        self,
        seed: int = 0,
        checks: bool = True,
        cdna3_rounding: bool = False,
        threads: int = 0,
        longest_turn: int = 4096,
    ) -> Outcome:
        """Goes on after faults, and lists the first at each instruction."""
        options = {"seed": seed, "checks": checks, "cdna3_rounding": cdna3_rounding, "threads": threads}
        options["longest_turn"] = longest_turn
        return Outcome(**_call("samebitsRun", self.code, self._request() | options))

    def model(self, samples: int = 16, clock_hz: float = 0) -> Timing:
        options = {"samples": samples, "clock_hz": clock_hz}
        return Timing(**_call("samebitsModel", self.code, self._request() | options))

    def _request(self) -> dict[str, object]:
        kernel = _call("samebitsDescribe", self.code)[0]
        packed = bytearray(max(offset + size for offset, size in kernel["slots"]))
        buffers = []
        for offset, value in self.arguments:
            if isinstance(value, np.ndarray):
                buffers.append({"name": f"at {offset}", "address": value.ctypes.data, "bytes": value.nbytes})
                field = struct.pack("<Q", value.ctypes.data)
            else:
                field = (
                    struct.pack("<f", value) if isinstance(value, float) else struct.pack("<I", value % 2**32)
                )
            packed.extend(bytes(max(0, offset + len(field) - len(packed))))
            packed[offset : offset + len(field)] = field
        return {
            "kernel": kernel["name"],
            "grid": self.grid,
            "block": (self.threads, 1, 1),
            "lds": self.lds,
            "arguments": list(packed),
            "buffers": buffers,
        }


def to_bf16(values: Array) -> Array:
    """The bits of finite values, rounded to nearest even."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    rounded: Array = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return rounded.astype(np.uint16)


def from_bf16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)
