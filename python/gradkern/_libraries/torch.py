"""PyTorch's allocator, thread pool and current stream."""

import ctypes
import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from gradkern import _extensions
from gradkern._errors import LinAlgError
from gradkern._extensions import Shape
from gradkern._libraries.base import Library, Placement


class TorchLinAlgError(LinAlgError, torch.linalg.LinAlgError):
    """Caught by the handlers that PyTorch's users have, too."""


def find_pool() -> int:
    """The address of `torch_parallel_for`, or 0 before PyTorch 2.10. Running on it leaves one pool
    of threads even where PyTorch has another OpenMP runtime than ours."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
    return (function and ctypes.cast(function, ctypes.c_void_p).value) or 0


def ask_for_stream(index: int) -> int:
    stream: int = torch.cuda.current_stream(index).cuda_stream
    return stream


POOL = find_pool()
CPU = torch.device("cpu")
# The private function is much the quicker.
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", ask_for_stream)


def advise_huge_pages(result: Tensor) -> None:
    """As NumPy does, and from the same size."""
    if result.nbytes >= 1 << 22 and result.is_cpu:
        _extensions.cpu.advise_huge_pages(result.data_ptr(), result.nbytes)


class Torch(Library):
    error = TorchLinAlgError

    def __init__(self, device: torch.device) -> None:
        self.device = device
        if device.type == "cuda":
            self.kernels = _extensions.cuda()
            self.placement = Placement(stream=current_stream(device.index))
        else:
            self.placement = Placement(torch.get_num_threads(), POOL)

    def empty(self, shape: Shape, dtype: str, strides: Shape | None) -> Any:
        kind = getattr(torch, dtype)
        if strides is None:
            result = torch.empty(shape, dtype=kind, device=self.device)
        else:
            result = torch.empty_strided(shape, strides, dtype=kind, device=self.device)
        advise_huge_pages(result)
        return result

    def export(self, name: str, array: Any) -> object:
        if (
            not isinstance(array, Tensor)
            or (array.requires_grad and torch.is_grad_enabled())
            or array.is_neg()
        ):
            return super().export(name, array)
        return to_dlpack(array)

    def export_result(self, result: Any) -> object:
        return to_dlpack(result)


@functools.cache
def on_cpu(_threads: int) -> Torch:
    return Torch(CPU)


def library_of(tensor: Tensor) -> Library:
    return on_cpu(torch.get_num_threads()) if tensor.is_cpu else Torch(tensor.device)
