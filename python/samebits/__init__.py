"""Deterministic attention, compiled at run time. See `samebits.torch` and `samebits.transformers`."""

from samebits._native import numerics_version
from samebits._native import version as __version__

__all__ = ["__version__", "numerics_version"]
