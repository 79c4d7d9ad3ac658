"""Softmax and log-softmax, along any axis."""

from typing import Unpack

from gradkern._call import A, Array, one
from gradkern._params import SoftmaxParams


def softmax(x: A, axis: int = -1, *, out: A | None = None, **params: Unpack[SoftmaxParams]) -> A:
    """exp(scale * x) / sum(exp(scale * x)). With `zero_masked_rows`, a row of -inf gives 0."""
    return one("softmax", out, x=x, axis=axis, **params)


def softmax_backward(
    dy: A, y: Array, axis: int = -1, *, out: A | None = None, **params: Unpack[SoftmaxParams]
) -> A:
    """Gradient of `softmax`, from its output."""
    return one("softmax_backward", out, dy=dy, y=y, axis=axis, **params)


def log_softmax(
    x: A, axis: int = -1, *, out: A | None = None, **params: Unpack[SoftmaxParams]
) -> A:
    """scale * x - log(sum(exp(scale * x)))."""
    return one("log_softmax", out, x=x, axis=axis, **params)


def log_softmax_backward(
    dy: A, y: Array, axis: int = -1, *, out: A | None = None, **params: Unpack[SoftmaxParams]
) -> A:
    """Gradient of `log_softmax`, from its output."""
    return one("log_softmax_backward", out, dy=dy, y=y, axis=axis, **params)
