"""Average pooling and resampling, over 1, 2 or 3 spatial axes."""

from collections.abc import Sequence
from typing import Unpack

from gradkern._call import A, one, shape_of
from gradkern._params import (
    AvgPoolGeometry,
    AvgPoolParams,
    Factors,
    LayoutParams,
    PerAxis,
    ResampleParams,
)


def avg_pool_shape(
    x_shape: Sequence[int], kernel: PerAxis, **params: Unpack[AvgPoolGeometry]
) -> tuple[int, ...]:
    """The shape of `avg_pool`'s result."""
    return shape_of("avg_pool_shape", x_shape=x_shape, kernel=kernel, **params)


def avg_pool(x: A, kernel: PerAxis, *, out: A | None = None, **params: Unpack[AvgPoolParams]) -> A:
    """The mean of each window of x [N, C, spatial...].

    The keywords are `stride` (the kernel, by default), `padding`, `padding_end`, `ceil_mode`,
    `count_include_pad` (true by default), `divisor`, `layout` and `threads`.
    """
    return one("avg_pool", out, x=x, kernel=kernel, **params)


def avg_pool_backward(
    dy: A,
    x_shape: Sequence[int],
    kernel: PerAxis,
    *,
    out: A | None = None,
    **params: Unpack[AvgPoolParams],
) -> A:
    """Gradient of `avg_pool`."""
    return one("avg_pool_backward", out, dy=dy, x_shape=x_shape, kernel=kernel, **params)


def adaptive_avg_pool(
    x: A, size: PerAxis, *, out: A | None = None, **params: Unpack[LayoutParams]
) -> A:
    """Average pooling of x [N, C, spatial...] to a spatial size. A size of 1 is global pooling."""
    return one("adaptive_avg_pool", out, x=x, size=size, **params)


def adaptive_avg_pool_backward(
    dy: A, x_shape: Sequence[int], *, out: A | None = None, **params: Unpack[LayoutParams]
) -> A:
    """Gradient of `adaptive_avg_pool`."""
    return one("adaptive_avg_pool_backward", out, dy=dy, x_shape=x_shape, **params)


def resample_shape(x_shape: Sequence[int], scale: Factors) -> tuple[int, ...]:
    """The shape of `resample`'s result: each spatial size times its factor, rounded down."""
    return shape_of("resample_shape", x_shape=x_shape, scale=scale)


def resample(
    x: A, size: PerAxis | None = None, *, out: A | None = None, **params: Unpack[ResampleParams]
) -> A:
    """Resamples x [N, C, spatial...] to a spatial size, or by `scale`. It does not antialias.

    The keywords are `scale`, `mode` ("nearest", the default, "nearest_exact" or "linear"),
    `align_corners`, `layout` and `threads`.
    """
    return one("resample", out, x=x, size=size, **params)


def resample_backward(
    dy: A, x_shape: Sequence[int], *, out: A | None = None, **params: Unpack[ResampleParams]
) -> A:
    """Gradient of `resample`. It takes the forward's keywords."""
    return one("resample_backward", out, dy=dy, x_shape=x_shape, **params)
