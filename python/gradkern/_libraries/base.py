"""What a call needs of an array library. The defaults are NumPy's."""

import sys
from typing import Any, NamedTuple

import numpy as np

from gradkern import _extensions
from gradkern._errors import LinAlgError
from gradkern._extensions import Shape

# DLPack's numbers.
GPU_DEVICE_TYPES = (2, 13)  # plain and managed memory
DEFAULT_STREAM = 1


class Placement(NamedTuple):
    """See `placement` in `src/call.hpp`."""

    threads: int = 0
    pool: int = 0
    stream: int = 0
    wait: bool = False


def is_tensor(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def note_write(array: Any) -> None:
    """A backward that saved this tensor must now fail."""
    if is_tensor(array):
        sys.modules["torch"].autograd.graph.increment_version(array)


class Library:
    kernels: _extensions.Kernels = _extensions.cpu
    placement = Placement()
    error = LinAlgError

    def empty(self, shape: Shape, dtype: str, strides: Shape | None) -> Any:
        """Strides are in elements, and `None` stands for row-major."""
        if strides is None:
            return np.empty(shape, dtype)
        size = np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, strides=[size * stride for stride in strides])

    def adopt(self, result: Any) -> Any:
        """Turns what `empty` gave, once it is written, into an array of this library."""
        return result

    def owns(self, array: Any) -> bool:
        """Whether an array on a GPU is in step with `placement.stream`."""
        return False

    def export(self, name: str, array: Any) -> object:
        """An array of any library, in a form that the extension reads."""
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be lost: use its filled()")
        if getattr(array, "requires_grad", False):
            raise ValueError(
                f"{name} requires a gradient, which would be lost: use gradkern.torch or detach()"
            )
        if is_tensor(array) and array.is_neg():
            raise ValueError(
                f"{name} is negated lazily, which DLPack cannot say: use resolve_neg()"
            )
        if self.kernels is _extensions.cpu or array.__dlpack_device__()[0] not in GPU_DEVICE_TYPES:
            return array
        if not self.owns(array):
            # Its library would read or reuse the memory without regard to our stream.
            self.placement = self.placement._replace(wait=True)
        # Its library makes our stream wait for the work that writes it.
        stream = self.placement.stream or DEFAULT_STREAM
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            return array.__dlpack__(stream=stream)

    def export_result(self, result: Any) -> object:
        """The same, for what `empty` gave."""
        return result if type(result) is np.ndarray else self.export("out", result)

    def overwrite(self, array: Any) -> object:
        """The same, for the caller's `out`."""
        exported = self.export("out", array)
        note_write(array)
        return exported

    def scratch(self, size: int) -> object:
        return self.export("scratch", self.empty((size,), "uint8", None))


NUMPY = Library()
