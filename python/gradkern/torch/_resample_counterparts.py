"""Our average pooling and resampling in the guise of those of `torch.nn.functional`: see
`_counterparts`."""

import math
from typing import Any

import torch
from torch import Tensor

from gradkern._params import Algorithm, Factors, PerAxis
from gradkern.torch import _resample
from gradkern.torch._crossover import has_wrong_pooling_gradient
from gradkern.torch._layout import ODD_LAYOUT, has_plain_layout, per_axis
from gradkern.torch._operator import Function
from gradkern.torch._registry import SAVED, cast, is_autocast, must_save_as_pytorch


def after_pooling_autocast(x: Tensor) -> Any:
    """On the CPU, autocast pools three axes in float32."""
    return cast(x, torch.float32) if x.is_cpu and x.dim() == 5 and is_autocast(x) else x


def pooling_obstacle(x: Tensor, axes: int) -> str | None:
    if x.dim() != axes + 2:
        return "its input has no batch axis"
    return None if has_plain_layout(x) else ODD_LAYOUT


def avg_pool(axes: int) -> Function:
    def counterpart(
        _: Algorithm,
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor | str:
        if reason := pooling_obstacle(input, axes):
            return reason
        if must_save_as_pytorch() and not has_wrong_pooling_gradient(input, padding):
            return SAVED
        kernel = per_axis("avg_pool", "kernel_size", kernel_size, axes)
        if any(k > n for k, n in zip(kernel, input.shape[2:], strict=True)):
            return "its window outgrows its input"  # which PyTorch refuses in 3-D, even if padded
        x = after_pooling_autocast(input)
        return _resample.avg_pool(x, kernel, stride, padding, *args, **kwargs)

    return counterpart


def adaptive_avg_pool(axes: int) -> Function:
    def counterpart(_: Algorithm, input: Tensor, output_size: Any) -> Tensor | str:
        if reason := pooling_obstacle(input, axes):
            return reason
        if must_save_as_pytorch():
            return SAVED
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
) -> Tensor | str:
    cells = _resample.interpolated_size(input, size, scale_factor)
    if must_save_as_pytorch():
        return SAVED
    if not has_plain_layout(input):
        return ODD_LAYOUT
    if math.prod(input.shape[2:]) == 1:
        return "with one cell for each channel, its input does not tell the result's layout"
    if mode == "area":
        input = after_pooling_autocast(input)
    elif case := disputed(input, cells, None if recompute_scale_factor else scale_factor, mode):
        return f"PyTorch's own kernels disagree on the cells to read {case}"
    else:
        if input.dim() == 3:  # PyTorch's result is then always contiguous
            input = input.contiguous()
        if input.is_cuda and is_autocast(input):  # which there resamples in float32
            input = cast(input, torch.float32)
    options = (align_corners, recompute_scale_factor, antialias)
    return _resample.interpolate(input, size, scale_factor, mode, *options)


def disputed(x: Tensor, cells: list[int], scale: Factors | None, mode: str) -> str | None:
    """The case, if it is one, in which PyTorch's kernels differ, so that ours cannot match."""
    sizes = list(zip(x.shape[2:], cells, strict=True))
    # In float64 some find the nearest cell in that dtype, and others in float32.
    is_rounded = any(math.frexp(new / own)[0] != 0.5 for own, new in sizes)
    if is_rounded and x.dtype == torch.float64 and mode in _resample.NEAREST_MODES:
        return "in float64, unless the sizes differ by a power of two"
    # A centre that falls on the border of two cells is rounded either way.
    if mode == "nearest-exact" and is_rounded and any(new % own for own, new in sizes):
        return "in nearest-exact mode, where a centre may fall between two"
    if scale is None:
        return None
    # Where a scaled size is not whole, some go by the factor and others by the sizes.
    factors = _resample.for_each_axis("interpolate", "scale_factor", scale, x)
    is_whole = all(own * factor == new for (own, new), factor in zip(sizes, factors, strict=True))
    return None if is_whole else "where the scale_factor gives no whole size"
