"""The methods by which PyTorch's layers call `torch.nn.functional`, with that call rerouted.

Running PyTorch's own under `Rerouting` gives the same, but is slower, and cannot be compiled.
"""

import functools
from types import FunctionType
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from gradkern.torch._operator import Function
from gradkern.torch._reroute import reroute
from gradkern.torch._verdict import Policy

#: The attribute that marks a layer as converted, and holds its `Policy`.
MARK = "_gradkern_policy"
#: That of our own layers.
ALWAYS = Policy(always=True)


def policy_of(layer: nn.Module) -> Policy:
    return getattr(layer, MARK, ALWAYS)


class Rerouted:
    """Stands for `torch.nn.functional`."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def __getattr__(self, name: str) -> Function:
        return functools.partial(reroute, getattr(functional, name), self.policy)


@functools.cache
def rerouted(method: Any, policy: Policy) -> Function:
    """The very code of one of PyTorch's methods, in which its name for `torch.nn.functional`
    stands for a `Rerouted`. The compiler cannot trace this, unlike the methods below."""
    names = {
        name: Rerouted(policy) if value is functional else value
        for name, value in method.__globals__.items()
    }
    return FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)


def convolution(name: str) -> Function:
    def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = (0,) * len(self.kernel_size)
        geometry = (self.stride, padding, self.dilation, self.groups)
        function = getattr(functional, name)
        return reroute(function, policy_of(self), input, weight, bias, *geometry)

    return _conv_forward


def transposed_convolution(axes: int) -> Function:
    name = f"conv_transpose{axes}d"

    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Any:
        if self.padding_mode != "zeros":
            raise ValueError(f"Only `zeros` padding mode is supported for ConvTranspose{axes}d")
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, axes, self.dilation
        )
        geometry = (self.stride, self.padding, extra, self.groups, self.dilation)
        function = getattr(functional, name)
        return reroute(function, policy_of(self), input, self.weight, self.bias, *geometry)

    return forward


def max_pooling(name: str) -> Function:
    def forward(self: Any, input: Tensor) -> Any:
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        options = {"ceil_mode": self.ceil_mode, "return_indices": self.return_indices}
        return reroute(getattr(functional, name), policy_of(self), input, *window, **options)

    return forward


def normalization(name: str) -> Function:
    def forward(self: Any, input: Tensor) -> Any:
        return reroute(getattr(functional, name), policy_of(self), input, self.dim)

    return forward


def softmax2d(self: Any, input: Tensor) -> Any:
    if input.dim() not in (3, 4):
        return nn.Softmax2d.forward(self, input)  # which raises
    return reroute(functional.softmax, policy_of(self), input, -3)
