"""Our functions in the guise of those of `torch.nn.functional`.

Each takes the convolution's algorithm, and then PyTorch's arguments. Ours are more lenient, so each
declines a call that PyTorch should refuse, or that it computes in a way of its own. It then gives
the reason, as a string.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradkern._params import Algorithm, PerAxis
from gradkern.torch import (
    _activation_counterparts,
    _internals,
    _norm_counterparts,
    _resample_counterparts,
)
from gradkern.torch._conv import conv, conv_transpose
from gradkern.torch._layout import per_axis
from gradkern.torch._operator import Function
from gradkern.torch._pool import has_cells, lift_window, max_pool
from gradkern.torch._registry import SAVED, must_save_as_pytorch
from gradkern.torch._softmax import log_softmax, softmax

Window = tuple[PerAxis, PerAxis | None, PerAxis, PerAxis, bool]


def convolution(ours: Function, axes: int) -> Function:
    has_flops = ours is conv and axes == 2  # the only kind that the profiler counts

    def counterpart(
        algorithm: Algorithm, input: Tensor, weight: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        if weight.dim() != axes + 2:
            return "its weight has another number of axes"
        if has_flops and not torch.compiler.is_compiling() and _internals.in_profiler():
            with conv2d_event(input, weight, *args, **kwargs):
                y = ours(input, weight, *args, **kwargs, algorithm=algorithm)
        else:
            y = ours(input, weight, *args, **kwargs, algorithm=algorithm)
        return y if y.numel() else "its result is empty"

    return counterpart


def conv2d_event(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> AbstractContextManager[Any]:
    """The profiler counts a convolution's FLOPs from the arguments of an event of this name, if
    the input has a batch axis and the padding is in integers. Our kernel's event lies inside it."""
    if isinstance(padding, str) or input.dim() != 4:
        return nullcontext()
    geometry = [
        [*map(int, per_axis("conv", "geometry", x, 2))] for x in (stride, padding, dilation)
    ]
    return _internals.profiler_event("aten::conv2d", [input, weight, bias, *geometry, int(groups)])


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
            return "its input has another number of axes"
        if padding != 0 and not has_cells(input.shape[-axes:], kernel_size, padding, dilation):
            return "a window lies in the padding"
        indexed = with_indices or return_indices
        window = (kernel_size, stride, padding, dilation, ceil_mode)
        if input.dim() == axes + 1:
            # PyTorch saves these without a batch axis, which our operator cannot.
            return SAVED if must_save_as_pytorch() else pool_with_axis(0, input, window, indexed)
        if axes == 1 and must_save_as_pytorch():
            sizes = lift_window(kernel_size, stride, padding, dilation)
            return pool_with_axis(-2, input, (*sizes, ceil_mode), indexed)
        return max_pool(input, *window, indexed)

    return counterpart


def pool_with_axis(axis: int, x: Tensor, window: Window, indexed: bool) -> Any:
    result = max_pool(x.unsqueeze(axis), *window, indexed)
    return tuple(part.squeeze(axis) for part in result) if indexed else result.squeeze(axis)


def normalization(ours: Callable[[Tensor, int], Tensor]) -> Function:
    def counterpart(
        _: Algorithm,
        input: Tensor,
        dim: int | None = None,
        _stacklevel: int = 3,
        dtype: torch.dtype | None = None,
    ) -> Tensor | str:
        if type(dim) is not int or dtype is not None:
            return "it has a dtype, or no dim"
        return ours(input, dim)

    return counterpart


def own_functions() -> dict[Function, Function]:
    by_name = {"softmax": normalization(softmax), "log_softmax": normalization(log_softmax)}
    for name in ("batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm"):
        by_name[name] = getattr(_norm_counterparts, name)
    for name in ("relu", "leaky_relu", "silu", "gelu"):
        by_name[name] = getattr(_activation_counterparts, name)
    by_name["interpolate"] = _resample_counterparts.interpolate
    for axes in (1, 2, 3):
        by_name[f"conv{axes}d"] = convolution(conv, axes)
        by_name[f"conv_transpose{axes}d"] = convolution(conv_transpose, axes)
        by_name[f"max_pool{axes}d"] = pooling(axes, with_indices=False)
        by_name[f"max_pool{axes}d_with_indices"] = pooling(axes, with_indices=True)
        by_name[f"avg_pool{axes}d"] = _resample_counterparts.avg_pool(axes)
        by_name[f"adaptive_avg_pool{axes}d"] = _resample_counterparts.adaptive_avg_pool(axes)
    return {getattr(functional, name): ours for name, ours in by_name.items()}


#: By PyTorch's function. One that a profiler has since put in its place is not found, and so runs.
COUNTERPARTS = own_functions()
