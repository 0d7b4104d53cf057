from collections.abc import Callable, Sequence
from typing import Any, Literal

version: str
numerics_version: int
scratch_alignment: int

class Program:
    @property
    def backend(self) -> str: ...
    @property
    def target(self) -> str: ...
    @property
    def toolchain(self) -> str: ...
    def wait(self, stream: int, /) -> None: ...

class Entry:
    def __init__(
        self, program: Program, backward: bool, tensors: Sequence[str], numbers: Sequence[tuple[str, str]], /
    ) -> None: ...
    @property
    def program(self) -> Program: ...

class Call:
    def __init__(self, entry: Entry, capsules: list[object], numbers: list[float], /) -> None: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def saved_bytes(self) -> int: ...
    def launch(self, workspace: int, saved: int, stream: int, /) -> None: ...

class Replays:
    def __init__(
        self, tensor_types: tuple[type, ...], dtype_type: type, to_capsule: Callable[[Any], object], /
    ) -> None: ...
    def replay(
        self, owner: object, arguments: tuple[Any, ...], grad_enabled: bool, /
    ) -> list[Any] | Literal[False] | None: ...
    def refuse(self, owner: object, arguments: tuple[Any, ...], grad_enabled: bool, /) -> None: ...
    def record(
        self,
        owner: object,
        arguments: tuple[Any, ...],
        grad_enabled: bool,
        call: Call,
        allocators: list[Callable[[Any], Any]],
        stream: Callable[[], int],
        /,
    ) -> None: ...
    def clear(self) -> None: ...

def compile(
    graph: str,
    backend: str,
    target: str,
    device: int,
    backward: bool,
    fast: bool,
    schedule_seed: int,
    compute_units: int,
) -> Program: ...
def validate(graph: str) -> None: ...
