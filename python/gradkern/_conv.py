"""Convolution and transposed convolution, over 1, 2 or 3 spatial axes."""

from collections.abc import Sequence
from typing import Unpack

from gradkern._call import A, Array, one, shape_of
from gradkern._params import (
    BiasParams,
    ConvGeometry,
    ConvParams,
    PassParams,
    TransposeGeometry,
    TransposeParams,
)


def conv_shape(
    x_shape: Sequence[int], w_shape: Sequence[int], **params: Unpack[ConvGeometry]
) -> tuple[int, ...]:
    """The shape of `conv`'s result."""
    return shape_of("conv_shape", x_shape=x_shape, w_shape=w_shape, **params)


def conv_transpose_shape(
    x_shape: Sequence[int], w_shape: Sequence[int], **params: Unpack[TransposeGeometry]
) -> tuple[int, ...]:
    """The shape of `conv_transpose`'s result."""
    return shape_of("conv_transpose_shape", x_shape=x_shape, w_shape=w_shape, **params)


def conv(
    x: A, w: Array, bias: Array | None = None, *, out: A | None = None, **params: Unpack[ConvParams]
) -> A:
    """The cross-correlation of x [N, Cin, spatial...] with w [Cout, Cin / groups, kernel...].

    The keywords are `stride`, `padding` (numbers, "same", "same_lower" or "valid"), `padding_end`,
    `dilation`, `groups`, `algorithm`, `clamp`, `accumulate`, `tf32`, `layout` and `threads`.
    """
    return one("conv", out, x=x, w=w, bias=bias, **params)


def conv_backward_input(
    dy: A, w: Array, x_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `conv` for x."""
    return one("conv_backward_input", out, dy=dy, w=w, x_shape=x_shape, **params)


def conv_backward_weight(
    dy: A, x: Array, w_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `conv` for w, summed over the batch."""
    return one("conv_backward_weight", out, dy=dy, x=x, w_shape=w_shape, **params)


def conv_backward_bias(dy: A, *, out: A | None = None, **params: Unpack[BiasParams]) -> A:
    """Gradient of `conv` for the bias: dy summed over all but its channels."""
    return one("conv_backward_bias", out, dy=dy, **params)


def conv_transpose(
    x: A,
    w: Array,
    bias: Array | None = None,
    *,
    out: A | None = None,
    **params: Unpack[TransposeParams],
) -> A:
    """The transpose of `conv`, for w [Cin, Cout / groups, kernel...]. It takes `output_padding`."""
    return one("conv_transpose", out, x=x, w=w, bias=bias, **params)


def conv_transpose_backward_input(
    dy: A, w: Array, x_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `conv_transpose` for x."""
    return one("conv_transpose_backward_input", out, dy=dy, w=w, x_shape=x_shape, **params)


def conv_transpose_backward_weight(
    dy: A, x: Array, w_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `conv_transpose` for w, summed over the batch."""
    return one("conv_transpose_backward_weight", out, dy=dy, x=x, w_shape=w_shape, **params)


def conv_transpose_backward_bias(dy: A, *, out: A | None = None, **params: Unpack[BiasParams]) -> A:
    """Gradient of `conv_transpose` for the bias: dy summed over all but its channels."""
    return one("conv_transpose_backward_bias", out, dy=dy, **params)


def conv3d(
    x: A, w: Array, bias: Array | None = None, *, out: A | None = None, **params: Unpack[ConvParams]
) -> A:
    """`conv`, for three spatial axes only."""
    return one("conv3d", out, x=x, w=w, bias=bias, **params)


def conv3d_backward_input(
    dy: A, w: Array, x_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `conv3d` for x."""
    return one("conv3d_backward_input", out, dy=dy, w=w, x_shape=x_shape, **params)


def conv3d_backward_weight(
    dy: A, x: Array, w_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `conv3d` for w, summed over the batch."""
    return one("conv3d_backward_weight", out, dy=dy, x=x, w_shape=w_shape, **params)


def conv3d_backward_bias(dy: A, *, out: A | None = None, **params: Unpack[BiasParams]) -> A:
    """Gradient of `conv3d` for the bias: dy summed over all but its channels."""
    return one("conv3d_backward_bias", out, dy=dy, **params)


def depthwise_conv2d(
    x: A, w: Array, bias: Array | None = None, *, out: A | None = None, **params: Unpack[ConvParams]
) -> A:
    """`conv`, for two spatial axes and a group for each channel. w is [C * multiplier, 1, h, w]."""
    return one("depthwise_conv2d", out, x=x, w=w, bias=bias, **params)


def depthwise_conv2d_backward_input(
    dy: A, w: Array, x_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `depthwise_conv2d` for x."""
    return one("depthwise_conv2d_backward_input", out, dy=dy, w=w, x_shape=x_shape, **params)


def depthwise_conv2d_backward_weight(
    dy: A, x: Array, w_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `depthwise_conv2d` for w, summed over the batch."""
    return one("depthwise_conv2d_backward_weight", out, dy=dy, x=x, w_shape=w_shape, **params)


def depthwise_conv2d_backward_bias(
    dy: A, *, out: A | None = None, **params: Unpack[BiasParams]
) -> A:
    """Gradient of `depthwise_conv2d` for the bias: dy summed over all but its channels."""
    return one("depthwise_conv2d_backward_bias", out, dy=dy, **params)


def conv_transpose2d(
    x: A,
    w: Array,
    bias: Array | None = None,
    *,
    out: A | None = None,
    **params: Unpack[TransposeParams],
) -> A:
    """`conv_transpose`, for two spatial axes only."""
    return one("conv_transpose2d", out, x=x, w=w, bias=bias, **params)


def conv_transpose2d_backward_input(
    dy: A, w: Array, x_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `conv_transpose2d` for x."""
    return one("conv_transpose2d_backward_input", out, dy=dy, w=w, x_shape=x_shape, **params)


def conv_transpose2d_backward_weight(
    dy: A, x: Array, w_shape: Sequence[int], *, out: A | None = None, **params: Unpack[PassParams]
) -> A:
    """Gradient of `conv_transpose2d` for w, summed over the batch."""
    return one("conv_transpose2d_backward_weight", out, dy=dy, x=x, w_shape=w_shape, **params)


def conv_transpose2d_backward_bias(
    dy: A, *, out: A | None = None, **params: Unpack[BiasParams]
) -> A:
    """Gradient of `conv_transpose2d` for the bias: dy summed over all but its channels."""
    return one("conv_transpose2d_backward_bias", out, dy=dy, **params)
