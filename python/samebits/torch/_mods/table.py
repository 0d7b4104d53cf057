"""The one table of what a mod may do with a value that depends on the position."""

import functools
from collections.abc import Callable
from typing import Any

from samebits.torch._mods import elementwise, indexing, reductions  # noqa: F401 (they fill the table)
from samebits.torch._mods.arrays import TABLE, overloads

__all__ = ["DECOMPOSED", "TABLE", "decomposition_of"]

# PyTorch writes these in terms of the table's rows. Only those are listed whose gradient that keeps.
DECOMPOSED = frozenset(
    overloads(
        "addcmul addcdiv lerp.Scalar lerp.Tensor nan_to_num logit mish softshrink hardshrink "
        "_prelu_kernel glu heaviside round.decimals deg2rad rad2deg _softmax _log_softmax roll mse_loss "
        "smooth_l1_loss huber_loss count_nonzero count_nonzero.dim_IntList dist nansum trace linalg_cross "
        "addr baddbmm tril triu"
    )
)


@functools.cache
def decomposition_of(overload: Any) -> Callable[..., Any]:
    from torch._decomp import get_decompositions

    return get_decompositions([overload])[overload]
