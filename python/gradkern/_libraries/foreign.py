"""A library of which only DLPack is known."""

from typing import Any

from gradkern import _extensions
from gradkern._extensions import Shape
from gradkern._libraries.base import GPU_DEVICE_TYPES, Library, Placement


class Foreign(Library):
    """Results lie in our own memory. Its streams are unknown, so a GPU call waits until done."""

    def __init__(self, array: Any) -> None:
        device_type, self.device = array.__dlpack_device__()
        self.on_gpu = device_type in GPU_DEVICE_TYPES
        self.namespace = getattr(array, "__array_namespace__", None)
        if self.on_gpu:
            self.kernels = _extensions.cuda()
            self.placement = Placement(wait=True)

    def empty(self, shape: Shape, dtype: str, strides: Shape | None) -> Any:
        if self.namespace is None and not self.on_gpu and dtype != "bfloat16":
            return super().empty(shape, dtype, strides)
        return self.kernels.empty(shape, dtype, strides, self.device if self.on_gpu else 0)

    def adopt(self, result: Any) -> Any:
        return result if self.namespace is None else self.namespace().from_dlpack(result)
