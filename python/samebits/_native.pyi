from collections.abc import Mapping

version: str
numerics_version: int

class Program:
    @property
    def backend(self) -> str: ...
    @property
    def target(self) -> str: ...
    @property
    def toolchain(self) -> str: ...
    def scratch_sizes(self, backward: bool, tensors: Mapping[str, object]) -> tuple[int, int]: ...
    def launch(
        self,
        backward: bool,
        tensors: Mapping[str, object],
        workspace: tuple[int, int],
        saved: tuple[int, int],
        stream: int,
    ) -> None: ...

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
