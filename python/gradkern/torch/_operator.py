"""Calls an operator through PyTorch's dispatcher, or past it where it has nothing to do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradkern.torch import _internals

Function = Callable[..., Any]


def needs_dispatcher(tensors: list[Tensor]) -> bool:
    """Whether a tracer, a transform, a mode, the profiler or a special tensor must see the call."""
    if torch.overrides.has_torch_function(tensors) or _internals.in_profiler():
        return True
    return _internals.has_special_keys(tensors)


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
        # `Function.apply` itself only deals with transforms, whose calls never come this way.
        base: Any = super(torch.autograd.Function, function)
        self.recorded = base.apply

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.dispatched(*arguments)
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        if needs_dispatcher(tensors):
            return self.dispatched(*arguments)
        if torch.is_grad_enabled():
            for tensor in tensors:
                if tensor.requires_grad:
                    return self.recorded(*arguments)
        return self.kernel(*arguments)
