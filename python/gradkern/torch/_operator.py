"""Calls an operator through PyTorch's dispatcher, or past it where it has nothing to do."""

from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.overrides import has_torch_function

from gradkern.torch import _internals
from gradkern.torch._kernel import needs_gradient

Function = Callable[..., Any]


def recording(arguments: tuple[Any, ...]) -> bool | None:
    """Whether autograd must record a call. `None` if a tracer, a transform, a mode, the profiler
    or a special tensor must see it, so that it needs the dispatcher."""
    if is_compiling() or has_torch_function(arguments) or _internals.is_watched():
        return None
    return needs_gradient(arguments) and torch.is_grad_enabled()


def as_function(name: str, forward: Function, backward: Function) -> Function:
    """The `apply` of a `torch.autograd.Function`, for calls that `recording` has allowed."""
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"gradkern_{name}", (torch.autograd.Function,), methods)
    # `Function.apply` itself only deals with transforms, whose calls never come this way.
    base: Any = super(torch.autograd.Function, function)
    apply: Function = base.apply
    return apply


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

        self.backward = backward
        self.recorded = as_function(self.name, forward, backward)

    def __call__(self, *arguments: Any) -> Any:
        records = recording(arguments)
        if records is None:
            return self.dispatched(*arguments)
        return self.recorded(*arguments) if records else self.kernel(*arguments)
