"""Our functions in the guise of those of `torch.nn.functional`.

Each takes the convolution's algorithm, and then PyTorch's arguments. Ours are more lenient, so each
gives `None` for a call that PyTorch should refuse, or that it computes in a way of its own.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradkern._params import Algorithm, PerAxis
from gradkern.torch._conv import conv, conv_transpose
from gradkern.torch._layout import per_axis
from gradkern.torch._operator import Function
from gradkern.torch._pool import max_pool
from gradkern.torch._softmax import log_softmax, softmax


def convolution(ours: Function, axes: int) -> Function:
    def counterpart(
        algorithm: Algorithm, input: Tensor, weight: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        if weight.dim() != axes + 2:
            return None
        y = ours(input, weight, *args, **kwargs, algorithm=algorithm)
        return y if y.numel() else None

    return counterpart


def pooling(axes: int, with_indices: bool) -> Function:
    def counterpart(
        _: Algorithm,
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        if input.dim() - axes not in (1, 2):
            return None
        if padding != 0 and not has_cells(input.shape[-axes:], kernel_size, padding, dilation):
            return None
        indexed = with_indices or return_indices
        window = (kernel_size, stride, padding, dilation, ceil_mode)
        if input.dim() == axes + 2:
            return max_pool(input, *window, indexed)
        result = max_pool(input.unsqueeze(0), *window, indexed)
        return tuple(part.squeeze(0) for part in result) if indexed else result.squeeze(0)

    return counterpart


def has_cells(sizes: Sequence[int], kernel: PerAxis, padding: PerAxis, dilation: PerAxis) -> bool:
    """Whether each window reaches the input. PyTorch refuses padding of more than half a kernel,
    and has indices of its own for a window whose taps step over the whole input."""
    if isinstance(kernel, int) and isinstance(padding, int) and dilation == 1:  # the usual case
        return 2 * padding <= kernel
    window = [per_axis("max_pool", "window", x, len(sizes)) for x in (kernel, padding, dilation)]
    return all(2 * p <= k and d <= n for n, k, p, d in zip(sizes, *window, strict=True))


def normalization(ours: Callable[[Tensor, int], Tensor]) -> Function:
    def counterpart(
        _: Algorithm,
        input: Tensor,
        dim: int | None = None,
        _stacklevel: int = 3,
        dtype: torch.dtype | None = None,
    ) -> Tensor | None:
        return ours(input, dim) if type(dim) is int and dtype is None else None

    return counterpart


def own_functions() -> dict[Function, Function]:
    by_name = {"softmax": normalization(softmax), "log_softmax": normalization(log_softmax)}
    for axes in (1, 2, 3):
        by_name[f"conv{axes}d"] = convolution(conv, axes)
        by_name[f"conv_transpose{axes}d"] = convolution(conv_transpose, axes)
        by_name[f"max_pool{axes}d"] = pooling(axes, with_indices=False)
        by_name[f"max_pool{axes}d_with_indices"] = pooling(axes, with_indices=True)
    return {getattr(functional, name): ours for name, ours in by_name.items()}


#: By PyTorch's function. One that a profiler has since put in its place is not found, and so runs.
COUNTERPARTS = own_functions()
