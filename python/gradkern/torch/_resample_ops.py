"""The operators of average pooling and resampling.

Each is linear, so its two passes are one another's gradients, and nothing is saved. Both passes
take a tensor, the shape and the layout of their result, and then the same parameters.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradkern.torch._kernel import Kernel
from gradkern.torch._layout import arranged, empty_in, has_channels_inside
from gradkern.torch._operator import Function
from gradkern.torch._registry import define, differentiate_either, ops

#: PyTorch's name for linear resampling, by the number of spatial axes.
LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
LAYOUTS = {False: "channels_first", True: "channels_last"}


def fake(x: Tensor, shape: list[int], channels_last: bool, *_: Any) -> Tensor:
    return empty_in(shape, channels_last, x)


def setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shape, ctx.channels_last = inputs[0].shape, has_channels_inside(inputs[0])
    ctx.params = inputs[3:]


class LinearMap:
    """`formula(x, size, *params)` is the forward pass by PyTorch's operators."""

    def __init__(self, name: str, params: Sequence[str], formula: Function) -> None:
        self.name, self.formula = name, formula
        self.names = [param.split()[1] for param in params]
        self.has_size = name != "avg_pool"  # whose window gives the size
        names = " ".join(["layout", *self.names])
        self.forward = Kernel(name, f"x {'size' if self.has_size else ''} {names}")
        self.backward = Kernel(f"{name}_backward", f"dy x_shape {names}")
        arguments = ", ".join(["Tensor x", "SymInt[] shape", "bool channels_last", *params])
        define(f"{name}({arguments}) -> Tensor", self.kernel, fake)
        define(f"{name}_backward({arguments}) -> Tensor", self.backward_kernel, fake)
        transpose = self.gradient_by(getattr(ops, f"{name}_backward"))
        differentiate_either(name, setup, transpose, self.gradient_by(self.backward_by_aten))
        itself = self.gradient_by(getattr(ops, name))
        differentiate_either(f"{name}_backward", setup, itself, self.gradient_by(self.by_aten))

    def gradient_by(self, function: Function) -> Function:
        def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
            result = function(gradient, ctx.shape, ctx.channels_last, *ctx.params)
            return result, *[None] * (2 + len(self.names))

        return backward

    def kernel(self, x: Tensor, shape: list[int], last: bool, *params: Any) -> Any:
        size = [shape[2:]] if self.has_size else []
        return self.forward((True,), arranged(x, last), *size, LAYOUTS[last], *params)[0]

    def backward_kernel(self, dy: Tensor, shape: list[int], last: bool, *params: Any) -> Any:
        return self.backward((True,), arranged(dy, last), shape, LAYOUTS[last], *params)[0]

    def by_aten(self, x: Tensor, shape: Sequence[int], _: bool, *params: Any) -> Tensor:
        y: Tensor = self.formula(x, list(shape[2:]), *params)
        return y

    def backward_by_aten(self, dy: Tensor, shape: Sequence[int], _: bool, *params: Any) -> Tensor:
        """A linear map has the same gradient everywhere, so it is taken at zero."""
        create_graph, dtype = torch.is_grad_enabled(), torch.promote_types(dy.dtype, torch.float32)
        with torch.enable_grad():
            x = torch.zeros(shape, dtype=dtype, device=dy.device, requires_grad=True)
            y = self.formula(x, list(dy.shape[2:]), *params).to(dy.dtype)
        return torch.autograd.grad(y, x, dy, create_graph=create_graph)[0].to(dy.dtype)


def avg_pool_formula(x: Tensor, _: list[int], *params: Any) -> Any:
    kernel, stride, padding, *rest = params
    if x.dim() > 3:
        return getattr(functional, f"avg_pool{x.dim() - 2}d")(x, *params)
    # PyTorch's function for one axis takes no divisor.
    window = ([1, *kernel], [1, *stride], [0, *padding])
    return functional.avg_pool2d(x.unsqueeze(2), *window, *rest).squeeze(2)


def adaptive_avg_pool_formula(x: Tensor, size: list[int]) -> Any:
    return getattr(functional, f"adaptive_avg_pool{x.dim() - 2}d")(x, size)


def resample_formula(
    x: Tensor, size: list[int], mode: str, align_corners: bool, scale: list[float] | None
) -> Any:
    target = (size, None) if scale is None else (None, scale)
    if mode == "linear":
        return functional.interpolate(x, *target, LINEAR_MODES[x.dim() - 2], align_corners)
    return functional.interpolate(x, *target, mode.replace("_", "-"))


WINDOW = ("SymInt[] kernel", "SymInt[] stride", "SymInt[] padding", "bool ceil_mode")
LinearMap("avg_pool", (*WINDOW, "bool count_include_pad", "int? divisor"), avg_pool_formula)
LinearMap("adaptive_avg_pool", (), adaptive_avg_pool_formula)
LinearMap("resample", ("str mode", "bool align_corners", "float[]? scale"), resample_formula)
