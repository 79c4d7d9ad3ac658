"""Calls an operator through PyTorch's dispatcher, or past it where it has nothing to do."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = Callable[..., Any]

# The dispatch keys of a dense tensor that holds its own values, and of a thread in no special mode.
PLAIN_KEYS = (
    "CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView BackendSelect"
)
OTHER_KEYS = ~functools.reduce(
    operator.or_,
    (
        torch.DispatchKeySet(getattr(torch.DispatchKey, key)).raw_repr()
        for key in PLAIN_KEYS.split()
    ),
)


def in_forward_mode() -> bool:
    """A kernel cannot tell by its tensors, since `torch.func` hides their tangents from it."""
    level: int = forward_ad._current_level
    return level >= 0


def needs_dispatcher(tensors: list[Tensor]) -> bool:
    """Whether a tracer, a transform, a mode, the profiler or a special tensor must see the call."""
    if torch.overrides.has_torch_function(tensors) or torch.autograd._profiler_enabled():
        return True
    keys = torch._C._dispatch_tls_local_include_set().raw_repr()
    for tensor in tensors:
        keys |= torch._C._dispatch_keys(tensor).raw_repr()
    return bool(keys & OTHER_KEYS)


class Operator:
    """The way through the dispatcher enters Python twice, and takes longer than a small kernel."""

    def __init__(self, name: str, kernel: Function) -> None:
        self.name, self.kernel = name, kernel
        self.dispatched = getattr(torch.ops.gradkern, name).default
        self.recorded = self.dispatched

    def differentiate(self, setup: Function, backward: Function) -> None:
        def forward(ctx: Any, *arguments: Any) -> Any:
            output = self.kernel(*arguments)
            setup(ctx, arguments, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(f"gradkern_{self.name}", (torch.autograd.Function,), methods)
        self.recorded = function.apply

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.dispatched(*arguments)
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        if needs_dispatcher(tensors):
            return self.dispatched(*arguments)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return self.recorded(*arguments)
        return self.kernel(*arguments)
