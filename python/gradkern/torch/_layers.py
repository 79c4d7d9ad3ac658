"""PyTorch's layers with another `forward`. They hold nothing of their own, so `convert` can change
the class of a live module. Where gradkern cannot serve a call, they run PyTorch's."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gradkern._extensions import has_cuda
from gradkern.torch._conv import conv, conv_transpose
from gradkern.torch._operator import in_forward_mode
from gradkern.torch._pool import max_pool
from gradkern.torch._softmax import log_softmax, softmax

DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
MOST_AXES = 8


def can_run(x: Any) -> bool:
    """Subclasses of tensors, such as a sharded one, may keep their elements elsewhere."""
    if not isinstance(x, Tensor) or x.dtype not in DTYPES or x.dim() > MOST_AXES:
        return False
    if x.layout != torch.strided or x.is_nested or is_wrapper(x) or is_transformed():
        return False
    if x.is_cuda and not has_cuda:
        warnings.warn("gradkern was built without CUDA, so PyTorch runs this layer", stacklevel=2)
    return bool(x.is_cpu or (x.is_cuda and has_cuda))


def is_wrapper(x: Tensor) -> bool:
    return hasattr(type(x), "__tensor_flatten__") or isinstance(x, torch.masked.MaskedTensor)


def is_transformed() -> bool:
    """Whether forward mode, `torch.func` or TorchScript's tracer needs PyTorch's own operators."""
    functional_transform: bool = torch._C._are_functorch_transforms_active()
    return in_forward_mode() or functional_transform or torch.jit.is_tracing()


def can_convolve(x: Any, weight: Tensor) -> bool:
    return can_run(x) and can_run(weight) and weight.dim() - x.dim() in (0, 1)


class Converted:
    def _get_name(self) -> str:
        """What `print(model)` shows."""
        return f"gradkern.{type(self).__name__}"


class Convolution(Converted):
    def forward(self: Any, input: Tensor) -> Any:
        if not can_convolve(input, self.weight):
            return super().forward(input)  # type: ignore[misc]
        padding = self.padding
        if self.padding_mode != "zeros":
            input = functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        return conv(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class TransposedConvolution(Converted):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Any:
        if not can_convolve(input, self.weight) or self.padding_mode != "zeros":
            return super().forward(input, output_size)  # type: ignore[misc]
        axes = len(self.kernel_size)
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, axes, self.dilation
        )
        return conv_transpose(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            extra,
            self.groups,
            self.dilation,
        )


class MaxPooling(Converted):
    axes: int

    def forward(self: Any, input: Tensor) -> Any:
        if not can_run(input) or input.dim() - self.axes not in (1, 2):
            return super().forward(input)  # type: ignore[misc]
        window = (self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)
        if input.dim() == self.axes + 2:
            return max_pool(input, *window, self.return_indices)
        result = max_pool(input.unsqueeze(0), *window, self.return_indices)
        return (
            tuple(part.squeeze(0) for part in result) if self.return_indices else result.squeeze(0)
        )


class Conv1d(Convolution, nn.Conv1d):
    """`torch.nn.Conv1d` on gradkern."""


class Conv2d(Convolution, nn.Conv2d):
    """`torch.nn.Conv2d` on gradkern."""


class Conv3d(Convolution, nn.Conv3d):
    """`torch.nn.Conv3d` on gradkern."""


class ConvTranspose1d(TransposedConvolution, nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d` on gradkern."""


class ConvTranspose2d(TransposedConvolution, nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d` on gradkern."""


class ConvTranspose3d(TransposedConvolution, nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d` on gradkern."""


class MaxPool1d(MaxPooling, nn.MaxPool1d):
    """`torch.nn.MaxPool1d` on gradkern."""

    axes = 1


class MaxPool2d(MaxPooling, nn.MaxPool2d):
    """`torch.nn.MaxPool2d` on gradkern."""

    axes = 2


class MaxPool3d(MaxPooling, nn.MaxPool3d):
    """`torch.nn.MaxPool3d` on gradkern."""

    axes = 3


class Softmax(Converted, nn.Softmax):
    """`torch.nn.Softmax` on gradkern."""

    def forward(self, input: Tensor) -> Any:
        runs = can_run(input) and self.dim is not None
        return softmax(input, self.dim) if runs else super().forward(input)


class LogSoftmax(Converted, nn.LogSoftmax):
    """`torch.nn.LogSoftmax` on gradkern."""

    def forward(self, input: Tensor) -> Any:
        runs = can_run(input) and self.dim is not None
        return log_softmax(input, self.dim) if runs else super().forward(input)


class Softmax2d(Converted, nn.Softmax2d):
    """`torch.nn.Softmax2d` on gradkern."""

    def forward(self, input: Tensor) -> Any:
        runs = can_run(input) and input.dim() in (3, 4)
        return softmax(input, -3) if runs else super().forward(input)
