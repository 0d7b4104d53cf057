"""FlashAttention-3, which is built apart, from the folder hopper/ of Dao-AILab/flash-attention."""

import functools
import importlib
import importlib.util
from typing import Any

_MODULE = "flash_attn_interface"


@functools.cache
def is_installed() -> bool:
    return importlib.util.find_spec(_MODULE) is not None


def interface() -> Any:
    return importlib.import_module(_MODULE)
