"""What the routes accept, and how they call a kernel. Whatever is not theirs raises an error."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

#: The asymmetry that counts as rounding, relative to the diagonal. Products leave some.
ASYMMETRY = 1e-10
#: The least work for which a call takes threads, in elements times rows: some 30 ms. Between our
#: calls BLAS runs, and each pool's idle threads then spin on the cores that the other needs, which
#: holds up a threaded call for milliseconds. Ending our threads after each call costs still more.
THREADED_WORK = 10**8


def floats(x: Any, *ranks: int) -> Floats:
    """In f32, pyRiemann's dtypes and convergence vary with the function and the release."""
    if type(x) not in (np.ndarray, np.memmap) or x.dtype != np.float64 or x.size == 0:
        raise TypeError("not a NumPy array of float64")
    if not (x.ndim in ranks if ranks else x.ndim >= 2):
        raise ValueError("not of a rank that every release takes")
    return np.asarray(x)


def finite(x: Floats) -> Floats:
    if not np.isfinite(x).all():
        raise ValueError("not finite")
    return x


def symmetric(matrices: Floats) -> Floats:
    """We read one triangle where pyRiemann reads both."""
    transposed = matrices.swapaxes(-1, -2)
    if matrices.shape != transposed.shape:
        raise ValueError("not square")
    diagonal = matrices.diagonal(0, -2, -1)
    with np.errstate(all="ignore"):
        skew = matrices - transposed
        if skew.max() <= ASYMMETRY * diagonal.min():
            return matrices
        scale = diagonal**-0.5  # for matrices or channels of unlike sizes
        if (skew * scale[..., None, :] * scale[..., :, None]).max() <= ASYMMETRY:
            return matrices
    raise ValueError("not symmetric")


def compute(kernel: Callable[..., Any], work: int, /, *args: Any, **params: Any) -> Any:
    is_threaded = work >= THREADED_WORK
    return kernel(*args, threads=0 if is_threaded else 1, **params)


def work_of(x: Floats) -> int:
    return int(x.size * x.shape[-2])
