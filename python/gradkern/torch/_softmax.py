"""Softmax and log-softmax."""

from typing import Any

import torch
from torch import Tensor

from gradkern.torch._kernel import Kernel
from gradkern.torch._operator import Function
from gradkern.torch._registry import (
    cast,
    define,
    differentiate,
    differentiate_either,
    is_autocast,
    ops,
    require_tensors,
)

PARAMS = "int axis, float scale, bool zero_masked_rows"
LAYOUT = "channels_first"  # as PyTorch's


def softmax_curvature(
    g: Tensor, dy: Tensor, y: Tensor, axis: int, scale: float, _: bool
) -> tuple[Tensor, Tensor]:
    """The gradients for dy and y of dx = scale * y * (dy - sum(dy * y)), given g for dx."""
    g = scale * g
    mean_g, mean_dy = (g * y).sum(axis, keepdim=True), (dy * y).sum(axis, keepdim=True)
    return y * (g - mean_g), g * (dy - mean_dy) - dy * mean_g


def log_softmax_curvature(
    g: Tensor, dy: Tensor, y: Tensor, axis: int, scale: float, zero_masked_rows: bool
) -> tuple[Tensor, Tensor]:
    """The gradients for dy and y of dx = scale * (dy - exp(y) * sum(dy)), given g for dx."""
    g = scale * g
    if zero_masked_rows:
        g = g.masked_fill(y.isneginf().all(axis, keepdim=True), 0)
    weighted = g * y.exp()
    return g - weighted.sum(axis, keepdim=True), -weighted * dy.sum(axis, keepdim=True)


def define_family(name: str, curvature: Function) -> None:
    forward_kernel = Kernel(name, "x axis scale zero_masked_rows layout")
    backward_kernel = Kernel(f"{name}_backward", "dy y axis scale zero_masked_rows layout")

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(output)
        ctx.params = inputs[1:]

    def backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
        dx = getattr(ops, f"{name}_backward")(dy, *ctx.saved_tensors, *ctx.params)
        return dx, *[None] * len(ctx.params)

    def aten_backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
        (y,), (axis, scale, zero_masked_rows) = ctx.saved_tensors, ctx.params
        dx = getattr(torch.ops.aten, f"_{name}_backward_data")(dy, y, axis, y.dtype)
        if zero_masked_rows and name == "log_softmax":
            dx = dx.masked_fill(y.isneginf().all(axis, keepdim=True), 0)
        return dx if scale == 1 else scale * dx, *[None] * len(ctx.params)

    def setup_second(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.params = inputs[2:]

    def backward_second(ctx: Any, g: Tensor) -> tuple[Any, ...]:
        return *curvature(g, *ctx.saved_tensors, *ctx.params), *[None] * len(ctx.params)

    define(
        f"{name}(Tensor x, {PARAMS}) -> Tensor",
        lambda *arguments: forward_kernel((True,), *arguments, LAYOUT)[0],
        lambda x, *_: x.new_empty(x.shape),
    )
    define(
        f"{name}_backward(Tensor dy, Tensor y, {PARAMS}) -> Tensor",
        lambda *arguments: backward_kernel((True,), *arguments, LAYOUT)[0],
        lambda dy, y, *_: y.new_empty(y.shape),
    )
    differentiate_either(name, setup, backward, aten_backward)
    differentiate(f"{name}_backward", setup_second, backward_second)


define_family("softmax", softmax_curvature)
define_family("log_softmax", log_softmax_curvature)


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
