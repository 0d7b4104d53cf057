"""A process that embeds libsamebits, for tests that change something about the whole process."""

import ctypes
from pathlib import Path

library = ctypes.CDLL(Path(__file__).parents[2] / "build/lib/libsamebits.so")
library.samebits_last_error.restype = library.samebits_program_backend.restype = ctypes.c_char_p


def call(name, *arguments):
    arguments = [each.encode() if isinstance(each, str) else each for each in arguments]
    if status := getattr(library, f"samebits_{name}")(*arguments):
        raise SystemExit(f"status {status}: {library.samebits_last_error().decode()}")


def make(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, *arguments, ctypes.byref(handle))
    return handle


def write_bundle(text, folder):
    call("write_bundle", make("graph_parse", text, None), None, folder)


def backend_of(folder):
    return library.samebits_program_backend(make("program_load", folder, None)).decode()


def hip_runtimes():
    return {
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "amdhip64" in line
    }
