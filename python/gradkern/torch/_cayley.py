"""PyTorch's orthogonal parametrization by Cayley's map, which spd_learn's BiMap has by default.

Its weight is `base` times the first k columns of (I - A/2)⁻¹ (I + A/2), where the skew n x n matrix
A is made from the lower triangle of a parameter [n, k]. With T for the first k rows of that
triangle and R for the rest, A = [[T - Tᵀ, -Rᵀ], [R, 0]]. So a k x k inverse is enough:

    P = (I - (T - Tᵀ)/2 + RᵀR/4)⁻¹        the columns are [2P - I; R P]
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gradkern.torch._formula import gradients_by_formula, is_plain_backward
from gradkern.torch._operator import as_function


def is_cayley(step: nn.Module, original: Tensor) -> bool:
    """Whether `step` is that parametrization, on a batch of tall or square matrices."""
    return (
        type(step).__module__ == nn.utils.parametrizations.__name__
        and getattr(getattr(step, "orthogonal_map", None), "name", None) == "cayley"
        and hasattr(step, "base")
        and original.dim() == 3
        and original.shape[1] >= original.shape[2]
    )


def parts(original: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The columns, P and R."""
    _, n, k = original.shape
    top, rest = original.tril().split([k, n - k], 1)
    identity = torch.eye(k, dtype=original.dtype, device=original.device)
    p = torch.baddbmm(identity.sub(top - top.mT, alpha=0.5), rest.mT, rest, alpha=0.25).inverse()
    return torch.cat([p + p - identity, rest.bmm(p)], 1), p, rest


def forward(ctx: Any, original: Tensor, base: Tensor) -> Tensor:
    ctx.save_for_backward(original, base)
    columns, *ctx.params = parts(original)
    return base.bmm(columns)


def backward(ctx: Any, dweight: Tensor) -> tuple[Tensor | None, ...]:
    if not is_plain_backward(dweight) or ctx.needs_input_grad[1]:
        return tuple(gradients_by_formula(lambda _, x, base: base @ parts(x)[0], ctx, dweight))
    (p, rest), (_, base) = ctx.params, ctx.saved_tensors
    upper, lower = base.mT.bmm(dweight).bmm(p.mT).split([p.shape[1], rest.shape[1]], 1)
    # Minus the gradient of the matrix that P inverts.
    fall = p.mT.bmm(torch.baddbmm(upper, rest.mT, lower, beta=2))
    drest = torch.baddbmm(lower, rest, fall + fall.mT, alpha=-0.25)
    return torch.cat([(fall - fall.mT) / 2, drest], 1).tril_(), None


cayley: Callable[[Tensor, Tensor], Tensor] = as_function("cayley", forward, backward)
