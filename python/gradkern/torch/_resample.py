"""Average pooling and resampling, with the arguments of `torch.nn.functional`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkern._params import Factors, PerAxis
from gradkern.torch._layout import has_channels_inside, per_axis, refuse_array
from gradkern.torch._pool import pooled_size
from gradkern.torch._registry import ops, require_tensors
from gradkern.torch._resample_ops import LINEAR_MODES

NEAREST_MODES = {"nearest": "nearest", "nearest-exact": "nearest_exact"}
#: The modes of `torch.nn.functional.interpolate` that we have.
MODES = (*NEAREST_MODES, *LINEAR_MODES.values(), "area")


def spatial_axes(operation: str, x: Tensor) -> int:
    require_tensors(x)
    axes: int = x.dim() - 2
    if not 1 <= axes <= 3:
        raise ValueError(f"{operation}: input is {list(x.shape)}, but must be [N, C, 1 to 3 axes]")
    return axes


def apply(operation: str, op: Any, x: Tensor, size: Sequence[int], *params: Any) -> Tensor:
    for cells in size:
        if cells < 1:
            raise ValueError(
                f"{operation}: input is {list(x.shape)}, which gives the size {list(size)}, but "
                "each axis needs at least one cell"
            )
    shape = x.shape
    y: Tensor = op(x, [shape[0], shape[1], *size], has_channels_inside(x), *params)
    return y


def avg_pool(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`torch.nn.functional.avg_pool1d`, `2d` or `3d`, on an input [N, C, spatial...]."""
    axes = spatial_axes("avg_pool", input)
    if stride is None or (isinstance(stride, (tuple, list)) and not stride):
        stride = kernel_size
    kernel = per_axis("avg_pool", "kernel_size", kernel_size, axes)
    stride = per_axis("avg_pool", "stride", stride, axes)
    padding = per_axis("avg_pool", "padding", padding, axes)
    size = []
    for cells, k, s, p in zip(input.shape[2:], kernel, stride, padding, strict=True):
        if s < 1 or 2 * p > k:
            raise ValueError(
                f"avg_pool: kernel_size is {kernel}, stride {stride} and padding {padding}, but a "
                "stride must be positive, and a padding at most half its kernel"
            )
        size.append(pooled_size(ceil_mode, cells, k, s, p, 1))
    params = (kernel, stride, padding, ceil_mode, count_include_pad, divisor_override)
    return apply("avg_pool", ops.avg_pool, input, size, *params)


def adaptive_avg_pool(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """`torch.nn.functional.adaptive_avg_pool1d`, `2d` or `3d`, on an input [N, C, spatial...]."""
    size = for_each_axis("adaptive_avg_pool", "output_size", output_size, input)
    for axis, cells in enumerate(size):
        if cells is None:
            size[axis] = input.shape[axis + 2]
    return apply("adaptive_avg_pool", ops.adaptive_avg_pool, input, size)


def for_each_axis(operation: str, name: str, value: Any, x: Tensor) -> list[Any]:
    """Unlike a window, a list of sizes or factors must be complete."""
    axes = spatial_axes(operation, x)
    refuse_array(operation, name, value)
    values = list(value) if isinstance(value, (tuple, list)) else [value] * axes
    if len(values) != axes:
        raise ValueError(f"{operation}: {name} is {value!r}, but must be one number or {axes}")
    return values


def interpolated_size(x: Tensor, size: PerAxis | None, scale_factor: Factors | None) -> list[int]:
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: exactly one of size and scale_factor must be given")
    if size is not None:
        return for_each_axis("interpolate", "size", size, x)
    factors = for_each_axis("interpolate", "scale_factor", scale_factor, x)
    if not all(0 < factor < math.inf for factor in factors):
        raise ValueError(f"interpolate: scale_factor is {factors}, but must be finite and positive")
    return [torch.sym_int(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True)]


def interpolate(
    input: Tensor,
    size: PerAxis | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`torch.nn.functional.interpolate`, in its nearest, linear and area modes."""
    cells = interpolated_size(input, size, scale_factor)
    linear = LINEAR_MODES[len(cells)]
    if antialias or mode not in (*NEAREST_MODES, linear, "area"):
        raise ValueError(
            f"interpolate: mode is {mode!r}{' with antialias' if antialias else ''}, but for input "
            f"{list(input.shape)} must be plain 'nearest', 'nearest-exact', {linear!r} or 'area'"
        )
    if align_corners is not None and mode != linear:
        raise ValueError(f"interpolate: align_corners is set, but the mode {mode!r} has none")
    if recompute_scale_factor and size is not None:
        raise ValueError("interpolate: recompute_scale_factor is set, but a size is given")
    if mode == "area":
        return apply("interpolate", ops.adaptive_avg_pool, input, cells)
    scale = None
    if size is None and not recompute_scale_factor:
        factors = for_each_axis("interpolate", "scale_factor", scale_factor, input)
        scale = [float(factor) for factor in factors]
    params = (NEAREST_MODES.get(mode, "linear"), bool(align_corners), scale)
    return apply("interpolate", ops.resample, input, cells, *params)
