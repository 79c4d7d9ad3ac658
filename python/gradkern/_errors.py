"""How a bad matrix is reported."""

import enum
from typing import Any

import numpy as np


class SpdStatus(enum.IntEnum):
    """What became of one matrix of a batch. Anything but `OK` comes with a result of NaN."""

    OK = 0
    NON_FINITE = 1
    NOT_POSITIVE_DEFINITE = 2
    DECOMPOSITION_FAILED = 3
    INVALID_WEIGHTS = 4
    EMPTY_MEAN = 5
    NOT_CONVERGED = 6
    TIED_EIGENVALUES = 7
    TOO_FEW_SAMPLES = 8


class LinAlgError(np.linalg.LinAlgError):
    """A matrix was bad. `index` counts the first such in row-major order over the leading axes."""

    def __init__(
        self, message: str, index: int = 0, cause: int = SpdStatus.DECOMPOSITION_FAILED
    ) -> None:
        super().__init__(message)
        self.index = index
        self.cause = SpdStatus(cause)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.index, self.cause)
