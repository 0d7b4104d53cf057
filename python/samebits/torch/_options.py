import contextlib
import json
import os
from collections.abc import Iterator

# JSON, because it travels as an argument of the custom operators, and so reaches the backward pass.
current = "{}"


@contextlib.contextmanager
def options(
    *,
    backend: str | None = None,
    target: str | None = None,
    fast: bool | None = None,
    schedule_seed: int | None = None,
    compute_units: int | None = None,
    save_to: str | os.PathLike[str] | None = None,
) -> Iterator[None]:
    """Changes, for the whole process, how the calls inside it run. What is not given stays as it was.

    backend: "eager" or "emulator", for CPU tensors. GPU tensors always run on their GPU.
    target: the emulator's "gfx942" or "gfx950".
    fast: gives up determinism where that is quicker.
    schedule_seed, compute_units: the emulator's order of waves, and its CU count.
    save_to: a folder, which gets a graph file and inputs for each call, for `samebits check`.
    """
    global current
    given = {
        "backend": backend,
        "target": target,
        "fast": fast,
        "schedule_seed": schedule_seed,
        "compute_units": compute_units,
        "save_to": None if save_to is None else os.fspath(save_to),
    }
    previous = current
    current = json.dumps(
        json.loads(previous) | {key: value for key, value in given.items() if value is not None}
    )
    try:
        yield
    finally:
        current = previous
