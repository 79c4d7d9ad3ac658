"""The array libraries: where each wants work to run, and how it makes a result."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gradkern._libraries.base import NUMPY, Library
from gradkern._libraries.foreign import Foreign


@functools.cache
def adapter(module: str, name: str) -> Callable[[Any], Library]:
    """An import statement in each call would take a tenth of a small one's time."""
    found: Callable[[Any], Library] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return found


def library_of(array: Any) -> Library:
    """PyTorch and CuPy are never imported here: whoever holds their arrays has done that."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return NUMPY
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return adapter("torch", "library_of")(array)
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return adapter("cupy", "CuPy")(array.device)
    return Foreign(array)
