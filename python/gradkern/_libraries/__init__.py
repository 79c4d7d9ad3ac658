"""The array libraries: where each wants work to run, and how it makes a result."""

import sys
from typing import Any

import numpy as np

from gradkern._libraries.base import NUMPY, Library
from gradkern._libraries.foreign import Foreign


def library_of(array: Any) -> Library:
    """PyTorch and CuPy are never imported here: whoever holds their arrays has done that."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return NUMPY
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        from gradkern._libraries.torch import Torch

        return Torch(array.device)
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        from gradkern._libraries.cupy import CuPy

        return CuPy(array.device)
    return Foreign(array)
