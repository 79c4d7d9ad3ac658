"""Our average pooling and resampling in the guise of those of `torch.nn.functional`: see
`_counterparts`."""

import math
from typing import Any

import torch
from torch import Tensor

from gradkern._params import Algorithm, Factors, PerAxis
from gradkern.torch import _resample
from gradkern.torch._crossover import has_plain_layout, has_wrong_pooling_gradient, is_worth_taking
from gradkern.torch._layout import per_axis
from gradkern.torch._operator import Function
from gradkern.torch._registry import cast, is_autocast


def after_pooling_autocast(x: Tensor) -> Any:
    """On the CPU, autocast pools three axes in float32."""
    return cast(x, torch.float32) if x.is_cpu and x.dim() == 5 and is_autocast(x) else x


def is_close_race(x: Tensor) -> bool:
    """PyTorch's fast kernels are on the CPU those for channels-last, and on a GPU those for 2-D."""
    return x.dim() < 5 if x.is_cuda else not x.is_contiguous()


def avg_pool(axes: int) -> Function:
    def counterpart(
        _: Algorithm,
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor | None:
        if input.dim() != axes + 2 or not has_plain_layout(input):
            return None
        is_needed = axes == 2 and has_wrong_pooling_gradient(input, padding)
        traits = {"keeps_layout": axes < 3, "is_close_race": is_close_race(input)}
        if not (is_needed or is_worth_taking(input, input.numel(), **traits)):
            return None
        kernel = per_axis("avg_pool", "kernel_size", kernel_size, axes)
        if any(k > n for k, n in zip(kernel, input.shape[2:], strict=True)):
            return None  # which PyTorch refuses in three dimensions, even with padding
        x = after_pooling_autocast(input)
        return _resample.avg_pool(x, kernel, stride, padding, *args, **kwargs)

    return counterpart


def adaptive_avg_pool(axes: int) -> Function:
    def counterpart(_: Algorithm, input: Tensor, output_size: Any) -> Tensor | None:
        if input.dim() != axes + 2 or not has_plain_layout(input):
            return None
        is_global = output_size in (1, (1,) * axes, [1] * axes)
        if is_global and input.is_cpu and not input.requires_grad:
            return None  # PyTorch's forward pass already reads at the speed of memory
        is_close = is_global or is_close_race(input)
        traits = {"keeps_layout": axes < 3 or is_global, "is_close_race": is_close}
        if not is_worth_taking(input, input.numel(), loses_on_gpu=is_global, **traits):
            return None
        return _resample.adaptive_avg_pool(after_pooling_autocast(input), output_size)

    return counterpart


def interpolate(
    _: Algorithm,
    input: Tensor,
    size: PerAxis | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor | None:
    cells = _resample.interpolated_size(input, size, scale_factor)
    elements = max(input.numel(), math.prod([*input.shape[:2], *cells]))
    keeps_layout = mode != "area" or input.dim() < 5
    is_close = is_close_race(input) and mode != "trilinear"
    if not is_worth_taking(input, elements, keeps_layout=keeps_layout, is_close_race=is_close):
        return None
    # With one cell for each channel, strides do not say which layout the result is to have.
    if not has_plain_layout(input) or math.prod(input.shape[2:]) == 1:
        return None
    if mode == "area":
        input = after_pooling_autocast(input)
    elif kernels_may_differ(input, cells, None if recompute_scale_factor else scale_factor, mode):
        return None
    else:
        if input.dim() == 3:  # PyTorch's result is then always contiguous
            input = input.contiguous()
        if input.is_cuda and is_autocast(input):  # which there resamples in float32
            input = cast(input, torch.float32)
    options = (align_corners, recompute_scale_factor, antialias)
    return _resample.interpolate(input, size, scale_factor, mode, *options)


def kernels_may_differ(x: Tensor, cells: list[int], scale: Factors | None, mode: str) -> bool:
    """Whether PyTorch's own kernels disagree on the cells to read, so that ours cannot match."""
    sizes = list(zip(x.shape[2:], cells, strict=True))
    # In float64 some find the nearest cell in that dtype, and others in float32.
    is_rounded = any(math.frexp(new / own)[0] != 0.5 for own, new in sizes)
    if is_rounded and x.dtype == torch.float64 and mode in _resample.NEAREST_MODES:
        return True
    # A centre that falls on the border of two cells is rounded either way.
    if mode == "nearest-exact" and is_rounded and any(new % own for own, new in sizes):
        return True
    if scale is None:
        return False
    # Where a scaled size is not whole, some go by the factor and others by the sizes.
    factors = _resample.for_each_axis("interpolate", "scale_factor", scale, x)
    return any(own * factor != new for (own, new), factor in zip(sizes, factors, strict=True))
