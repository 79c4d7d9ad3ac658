"""Softmax and log-softmax."""

from typing import Any

import torch
from torch import Tensor

import gradkern
from gradkern.torch._registry import (
    cast,
    define,
    differentiate,
    forbid_second_derivative,
    is_autocast,
    ops,
    require_tensors,
)

PARAMS = "int axis, float scale, bool zero_masked_rows"
NAMES = ("axis", "scale", "zero_masked_rows")


def define_family(name: str) -> None:
    def keywords(params: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(NAMES, params, strict=True), layout="channels_first")  # as PyTorch's

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(output)
        ctx.params = inputs[1:]

    def backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
        dx = getattr(ops, f"{name}_backward")(dy, *ctx.saved_tensors, *ctx.params)
        return dx, *[None] * len(NAMES)

    define(
        f"{name}(Tensor x, {PARAMS}) -> Tensor",
        lambda x, *params: getattr(gradkern, name)(x, **keywords(params)),
        lambda x, *_: x.new_empty(x.shape),
    )
    define(
        f"{name}_backward(Tensor dy, Tensor y, {PARAMS}) -> Tensor",
        lambda dy, y, *params: getattr(gradkern, f"{name}_backward")(dy, y, **keywords(params)),
        lambda dy, y, *_: y.new_empty(y.shape),
    )
    differentiate(name, setup, backward)
    forbid_second_derivative(name)


define_family("softmax")
define_family("log_softmax")


def apply(op: Any, x: Tensor, *params: Any) -> Tensor:
    require_tensors(x)
    y: Tensor = op(cast(x, torch.float32) if x.is_cuda and is_autocast(x) else x, *params)
    return y


def softmax(
    input: Tensor, dim: int = -1, *, scale: float = 1.0, zero_masked_rows: bool = False
) -> Tensor:
    """`torch.softmax` of `scale * input`. With `zero_masked_rows`, a row of -inf gives zeros."""
    return apply(ops.softmax, input, dim, scale, zero_masked_rows)


def log_softmax(
    input: Tensor, dim: int = -1, *, scale: float = 1.0, zero_masked_rows: bool = False
) -> Tensor:
    """`torch.log_softmax` of `scale * input`."""
    return apply(ops.log_softmax, input, dim, scale, zero_masked_rows)
