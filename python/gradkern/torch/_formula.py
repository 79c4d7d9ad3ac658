"""Gradients that autograd finds from an operation's formula, written in PyTorch's own operators.

They are slow, but have derivatives of every order and bear any mode. So they serve the backward
passes that our kernels cannot: those that build a graph, and those of `needs_aten`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkern.torch._operator import Function, recording
from gradkern.torch._registry import differentiate_either, forbid_second_derivative, needs_aten


def differentiate_with_formula(
    name: str, setup: Function, backward: Function, formula: Function
) -> None:
    """For an operator whose tensors come first, and whose first result alone has a gradient.

    `setup` saves those tensors in order, and the other arguments as `ctx.params`. The result is
    `formula(ctx.params, *ctx.saved_tensors)`. `backward(ctx, dy)` gives the leading gradients.
    """

    def by_formula(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[Any, ...]:
        return for_each_input(ctx, () if dy is None else gradients_by_formula(formula, ctx, dy))

    def by_kernel(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[Any, ...]:
        if dy is None or torch.is_grad_enabled():
            return by_formula(ctx, dy)
        return for_each_input(ctx, backward(ctx, dy))

    differentiate_either(name, setup, by_kernel, by_formula)
    forbid_second_derivative(name)  # of the bare operator, which `by_kernel` never records


def for_each_input(ctx: Any, leading: Sequence[Tensor | None]) -> tuple[Any, ...]:
    needs = ctx.needs_input_grad
    wanted = [gradient if need else None for gradient, need in zip(leading, needs, strict=False)]
    return *wanted, *[None] * (len(needs) - len(wanted))


def is_plain_backward(dy: Tensor) -> bool:
    """Whether a backward pass builds no graph, and has no mode, transform or batch of gradients."""
    return not (torch.is_grad_enabled() or needs_aten()) and recording((dy,)) is not None


def gradients_by_formula(formula: Function, ctx: Any, dy: Tensor) -> list[Tensor | None]:
    saved, create_graph = ctx.saved_tensors, torch.is_grad_enabled()
    needs = ctx.needs_input_grad[: len(saved)]
    with torch.enable_grad():
        # One input may be another, or depend on it. A view of it has only its own gradient.
        inputs = [x.view_as(x) if need else x for x, need in zip(saved, needs, strict=True)]
        y = formula(ctx.params, *inputs)
    wanted = [x for x, need in zip(inputs, needs, strict=True) if need]
    found = iter(torch.autograd.grad(y, wanted, dy, create_graph=create_graph))
    return [next(found) if need else None for need in needs]


def widened(x: Tensor) -> Tensor:
    """In the dtype that the kernels compute in."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def or_empty(results: Sequence[Tensor | None], like: Tensor) -> tuple[Tensor, ...]:
    """An operator that may return `None` cannot be batched, so an empty tensor stands for that."""
    return tuple(like.new_empty(0) if result is None else result for result in results)
