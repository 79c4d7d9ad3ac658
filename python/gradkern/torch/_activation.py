"""The activations."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from gradkern._activation import spell_out
from gradkern._params import Activation
from gradkern.torch._formula import differentiate_with_formula, widened
from gradkern.torch._kernel import Kernel
from gradkern.torch._layout import arranged_like
from gradkern.torch._operator import Function
from gradkern.torch._registry import define, is_autocast, ops, require_tensors

#: The two arguments that `spell_out` gives.
ACTIVATION = "str activation, float[] parameters"
ACTIVATE = Kernel("activate", "x residual activation activation_parameters")
BACKWARD = Kernel("activate_backward", "dy x residual activation activation_parameters")
FORMULAS: dict[str, Function] = {
    "identity": lambda z: z,
    "clamp": functional.hardtanh,  # whose slope at a bound is 0, unlike that of `clamp`
    "leaky_relu": functional.leaky_relu,
    "silu": lambda z: z * z.sigmoid(),  # the gradient of `functional.silu` takes no tangent
    "gelu": functional.gelu,
    "gelu_tanh": lambda z: functional.gelu(z, approximate="tanh"),
    "elu": functional.elu,
    "hardswish": functional.hardswish,
}


def activated(z: Tensor, residual: Tensor | None, kind: str, parameters: Sequence[float]) -> Tensor:
    """By PyTorch's operators."""
    y: Tensor = FORMULAS[kind](z if residual is None else z + residual, *parameters)
    return y


def kernel(x: Tensor, residual: Tensor | None, kind: str, parameters: list[float]) -> Tensor:
    y = torch.empty_like(x)
    ACTIVATE((y,), x, arranged_like(residual, y), kind, parameters)
    return y


def backward_kernel(
    dy: Tensor, x: Tensor, residual: Tensor | None, kind: str, parameters: list[float]
) -> Tensor:
    dx = torch.empty_like(x)
    BACKWARD((dx,), arranged_like(dy, dx), x, arranged_like(residual, dx), kind, parameters)
    return dx


def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.params = inputs[2:]


def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
    dx = ops.activate_backward(dy, *ctx.saved_tensors, *ctx.params)
    return dx, dx


define(
    f"activate(Tensor x, Tensor? residual, {ACTIVATION}) -> Tensor",
    kernel,
    lambda x, *_: torch.empty_like(x),
)
define(
    f"activate_backward(Tensor dy, Tensor x, Tensor? residual, {ACTIVATION}) -> Tensor",
    backward_kernel,
    lambda dy, x, *_: torch.empty_like(x),
)
differentiate_with_formula(
    "activate",
    setup,
    backward,
    lambda params, x, residual: activated(widened(x), residual, *params).to(x.dtype),
)


def promoted(x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Under autocast the two may come in different dtypes. They then take that of their sum."""
    if residual is None or residual.dtype == x.dtype or not is_autocast(x):
        return x, residual
    dtype = torch.promote_types(x.dtype, residual.dtype)
    return x.to(dtype), residual.to(dtype)


def activate(
    input: Tensor, activation: Activation | None, *, residual: Tensor | None = None
) -> Tensor:
    """activation(input + residual), in one pass. `gradkern.activate` lists the activations."""
    require_tensors(input, residual)
    y: Tensor = ops.activate(*promoted(input, residual), *spell_out("activate", activation))
    return y


def relu(input: Tensor) -> Tensor:
    """`torch.nn.functional.relu`."""
    return activate(input, "relu")


def relu6(input: Tensor) -> Tensor:
    """`torch.nn.functional.relu6`."""
    return activate(input, "relu6")


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`torch.nn.functional.leaky_relu`."""
    return activate(input, ("leaky_relu", negative_slope))


def silu(input: Tensor) -> Tensor:
    """`torch.nn.functional.silu`."""
    return activate(input, "silu")


def gelu(input: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`torch.nn.functional.gelu`."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate is {approximate!r}, but must be 'none' or 'tanh'")
    return activate(input, "gelu" if approximate == "none" else "gelu_tanh")


def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`torch.nn.functional.elu`."""
    return activate(input, ("elu", alpha))


def hardswish(input: Tensor) -> Tensor:
    """`torch.nn.functional.hardswish`."""
    return activate(input, "hardswish")
