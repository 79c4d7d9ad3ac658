"""CuPy's memory pool and current stream."""

from typing import Any

import cupy

from gradkern import _extensions
from gradkern._extensions import Shape
from gradkern._libraries.base import Library, Placement


class CuPy(Library):
    def __init__(self, device: Any) -> None:
        self.device = device
        self.kernels = _extensions.cuda()
        self.placement = Placement(stream=cupy.cuda.get_current_stream(device.id).ptr)

    def owns(self, array: Any) -> bool:
        return isinstance(array, cupy.ndarray)

    def empty(self, shape: Shape, dtype: str, strides: Shape | None) -> Any:
        with self.device:
            dense = cupy.empty(shape, dtype)
        if strides is None:
            return dense
        return cupy.ndarray(shape, dtype, dense.data, [dense.itemsize * step for step in strides])
