"""Max pooling, over 1, 2 or 3 spatial axes."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack, overload

from gradkern._call import A, Array, Outs, one, several, shape_of
from gradkern._params import PerAxis, PoolGeometry, PoolParams


def max_pool_shape(
    x_shape: Sequence[int], kernel: PerAxis, **params: Unpack[PoolGeometry]
) -> tuple[int, ...]:
    """The shape of `max_pool`'s result."""
    return shape_of("max_pool_shape", x_shape=x_shape, kernel=kernel, **params)


@overload
def max_pool(
    x: A,
    kernel: PerAxis,
    *,
    return_indices: Literal[False] = False,
    out: A | None = None,
    **params: Unpack[PoolParams],
) -> A: ...
@overload
def max_pool(
    x: A,
    kernel: PerAxis,
    *,
    return_indices: Literal[True],
    out: Outs[A] = None,
    **params: Unpack[PoolParams],
) -> tuple[A, A]: ...
def max_pool(
    x: A,
    kernel: PerAxis,
    *,
    return_indices: bool = False,
    out: Any = None,
    **params: Unpack[PoolParams],
) -> Any:
    """The maximum of each window of x [N, C, spatial...], and on request its int64 position.

    The keywords are `stride` (the kernel, by default), `padding`, `padding_end`, `dilation`,
    `ceil_mode`, `layout` and `threads`.
    """
    if return_indices:
        return several("max_pool", 2, out, None, x=x, kernel=kernel, **params)
    return one("max_pool", out, x=x, kernel=kernel, **params)


def max_pool_backward(
    dy: A,
    x: Array | Sequence[int],
    kernel: PerAxis,
    *,
    indices: Array | None = None,
    out: A | None = None,
    **params: Unpack[PoolParams],
) -> A:
    """Gradient of `max_pool`. With the forward's `indices`, x may be just its shape."""
    x = x if indices is None else getattr(x, "shape", x)
    return one("max_pool_backward", out, dy=dy, x=x, indices=indices, kernel=kernel, **params)


@overload
def maxpool3d(
    x: A,
    kernel: PerAxis,
    *,
    return_indices: Literal[False] = False,
    out: A | None = None,
    **params: Unpack[PoolParams],
) -> A: ...
@overload
def maxpool3d(
    x: A,
    kernel: PerAxis,
    *,
    return_indices: Literal[True],
    out: Outs[A] = None,
    **params: Unpack[PoolParams],
) -> tuple[A, A]: ...
def maxpool3d(
    x: A,
    kernel: PerAxis,
    *,
    return_indices: bool = False,
    out: Any = None,
    **params: Unpack[PoolParams],
) -> Any:
    """`max_pool`, for three spatial axes only."""
    if return_indices:
        return several("maxpool3d", 2, out, None, x=x, kernel=kernel, **params)
    return one("maxpool3d", out, x=x, kernel=kernel, **params)


def maxpool3d_backward(
    dy: A,
    x: Array | Sequence[int],
    kernel: PerAxis,
    *,
    indices: Array | None = None,
    out: A | None = None,
    **params: Unpack[PoolParams],
) -> A:
    """`max_pool_backward`, for three spatial axes only."""
    x = x if indices is None else getattr(x, "shape", x)
    return one("maxpool3d_backward", out, dy=dy, x=x, indices=indices, kernel=kernel, **params)
