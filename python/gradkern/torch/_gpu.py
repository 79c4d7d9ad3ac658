"""Whether our kernels can run on a GPU, and in which precision PyTorch would convolve there."""

import functools
import os
import warnings

import torch

from gradkern import _extensions


@functools.cache
def obstacle(index: int) -> str | None:
    """Why our kernels cannot run on this GPU, if they cannot."""
    if torch.version.hip:
        return "gradkern has no kernels for ROCm"
    if not _extensions.has_cuda:
        return "gradkern was built without CUDA"
    try:
        error = _extensions.cuda().probe(index)
    except ImportError as failure:
        error = str(failure)
    return f"gradkern's kernels do not load there ({error})" if error else None


@functools.cache
def is_served(index: int) -> bool:
    """Warns once for each GPU that is not."""
    if reason := obstacle(index):
        warnings.warn(f"PyTorch runs the converted layers on cuda:{index}: {reason}", stacklevel=1)
    return reason is None


@functools.cache
def is_hopper(index: int) -> bool:
    return bool(torch.cuda.get_device_capability(index) == (9, 0))


def convolves_in_tf32() -> bool:
    """Without cuDNN, PyTorch convolves by cuBLAS's products. Both libraries obey the variable."""
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    cudnn = torch.backends.cudnn
    library = cudnn.conv if cudnn.enabled and cudnn.is_available() else torch.backends.cuda.matmul
    return bool(library.fp32_precision == "tf32")
