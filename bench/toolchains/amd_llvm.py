"""Stands in for `clang-22`, and compiles with the LLVM of a ROCm release.

    amd_llvm.py LIBRARY FRONT_END OPTION... - -o -

LIBRARY is `librocmllvm.so` from AMD's rocm-llvm-python, which has no clang. So FRONT_END, a clang no
newer than the library, makes unoptimised IR, and the library optimises it and generates the code.
"""

import ctypes
import subprocess
import sys
import tempfile
from ctypes import byref, c_char_p, c_size_t, c_uint, c_void_p
from itertools import pairwise
from pathlib import Path

AGGRESSIVE, PIC, DEFAULT_CODE_MODEL, OBJECT_FILE = 3, 2, 0, 1


class Llvm:
    """The C API, whose functions here all return a pointer, a status or nothing."""

    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)

    def call(self, name: str, *arguments: object) -> c_void_p:
        function = self.library[f"LLVM{name}"]
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def check(self, name: str, *arguments: object, result: c_void_p) -> c_void_p:
        """Calls a function that ends with a result and a message, in the order that it has."""
        message = c_char_p()
        outputs = [byref(result), byref(message)]
        if self.library[f"LLVM{name}"](*arguments, *(outputs[::-1] if "Emit" in name else outputs)):
            sys.exit(f"LLVM{name}: {message.value!r}")
        return result

    def version_macros(self) -> list[str]:
        """samebits picks its workarounds by these."""
        numbers = {name: c_uint() for name in ("major", "minor", "patchlevel")}
        self.call("GetVersion", *map(byref, numbers.values()))
        return ["-w", *(f"-D__clang_{name}__={number.value}" for name, number in numbers.items())]

    def compile(self, text: bytes, processor: str, options: list[str]) -> bytes:
        for part in ("TargetInfos", "Targets", "TargetMCs", "AsmPrinters", "AsmParsers"):
            self.call(f"InitializeAll{part}")
        words = [word.encode() for word in ("llvm", "-amdgpu-internalize-symbols", *options)]
        self.call("ParseCommandLineOptions", len(words), (c_char_p * len(words))(*words), None)
        buffer = self.call("CreateMemoryBufferWithMemoryRangeCopy", text, c_size_t(len(text)), b"kernel")
        module = self.check("ParseIRInContext", self.call("ContextCreate"), buffer, result=c_void_p())
        triple = b"amdgcn-amd-amdhsa"
        target = self.check("GetTargetFromTriple", triple, result=c_void_p())
        machine = self.call(
            "CreateTargetMachine",
            target,
            triple,
            processor.encode(),
            b"",
            AGGRESSIVE,
            PIC,
            DEFAULT_CODE_MODEL,
        )
        self.call("SetModuleDataLayout", module, self.call("CreateTargetDataLayout", machine))
        if self.call("RunPasses", module, b"default<O3>", machine, self.call("CreatePassBuilderOptions")):
            sys.exit("LLVMRunPasses failed")
        code = self.check("TargetMachineEmitToMemoryBuffer", machine, module, OBJECT_FILE, result=c_void_p())
        return ctypes.string_at(
            self.call("GetBufferStart", code), self.call("GetBufferSize", code).value or 0
        )


def main() -> None:
    library, front_end, *arguments = sys.argv[1:]
    llvm = Llvm(library)
    processor = next(each.split("=")[1] for each in arguments if each.startswith("--offload-arch="))
    options = [value for flag, value in pairwise(arguments) if flag == "-mllvm"]
    ours = {"-mllvm", *options}
    command = [front_end, "-emit-llvm", "-S", "-Xclang", "-disable-llvm-passes", *llvm.version_macros()]
    made = subprocess.run(
        [*command, *(each for each in arguments if each not in ours)], stdout=subprocess.PIPE
    )
    if made.returncode:
        sys.exit(made.returncode)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.o")).write_bytes(llvm.compile(made.stdout, processor, options))
        subprocess.run(["ld.lld-22", "--no-undefined", "-shared", "-o", "-", path], check=True)


if __name__ == "__main__":
    main()
