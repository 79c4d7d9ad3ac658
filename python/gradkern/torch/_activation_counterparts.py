"""Our activations in the guise of those of `torch.nn.functional`: see `_counterparts`.

Each saves the tensor that PyTorch's saves, so a model may overwrite the other one as it did.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradkern._activation import spell_out
from gradkern._params import Algorithm
from gradkern.torch import _activation
from gradkern.torch._internals import is_view
from gradkern.torch._plans import is_routine
from gradkern.torch._registry import SAVED, must_save_as_pytorch
from gradkern.torch._verdict import is_training

IN_PLACE = "it overwrites its input"
STRAY_STRIDE = "PyTorch would give an axis of size 1 another stride"


class Rectifier(torch.autograd.Function):
    """A ReLU, or a leaky one with a positive slope, whose gradient follows from its result."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: float, inplace: bool) -> Tensor:
        if inplace:
            y = functional.leaky_relu_(x, slope) if slope else x.relu_()
            ctx.mark_dirty(y)
        else:
            y = _activation.relu(x)
        ctx.slope = slope
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        (y,), slope = ctx.saved_tensors, ctx.slope
        if not is_routine(dy):
            aten = torch.ops.aten
            if slope:
                return aten.leaky_relu_backward(dy, y, slope, True), None, None
            return aten.threshold_backward(dy, y, 0), None, None
        function = spell_out("activate", ("leaky_relu", slope) if slope else "relu")
        return _activation.backward_kernel(dy, y, None, *function), None, None


def obstacle(x: Tensor) -> str | None:
    """Our result has the strides of x, where PyTorch's has the usual ones of its format. The next
    convolution chooses its layout by them."""
    if must_save_as_pytorch():
        return SAVED
    for order in (torch.contiguous_format, torch.channels_last):
        if 1 in x.shape and x.is_contiguous(memory_format=order):
            usual = torch.empty(x.shape, device="meta", memory_format=order)
            return None if x.stride() == usual.stride() else STRAY_STRIDE
    return None


def may_overwrite(x: Tensor) -> bool:
    """Only the gradient gains, and autograd has rules of its own for leaves and views."""
    return is_training(x) and not x.is_leaf and not is_view(x)


def relu(_: Algorithm, input: Tensor, inplace: bool = False) -> Any:
    if reason := obstacle(input):
        return reason
    if inplace and not may_overwrite(input):
        return IN_PLACE
    return Rectifier.apply(input, 0, inplace) if is_training(input) else _activation.relu(input)


def leaky_relu(
    _: Algorithm, input: Tensor, negative_slope: float = 0.01, inplace: bool = False
) -> Any:
    if reason := obstacle(input):
        return reason
    if not inplace:
        return _activation.leaky_relu(input, negative_slope)
    if negative_slope > 0 and may_overwrite(input):
        return Rectifier.apply(input, negative_slope, True)
    return IN_PLACE


def silu(_: Algorithm, input: Tensor, inplace: bool = False) -> Tensor | str:
    if reason := obstacle(input):
        return reason
    return IN_PLACE if inplace else _activation.silu(input)


def gelu(_: Algorithm, input: Tensor, approximate: Any = "none") -> Tensor | str:
    return obstacle(input) or _activation.gelu(input, approximate)
