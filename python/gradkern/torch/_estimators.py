"""What rank-deficient data needs: sample weights, shrinkage, and the subspace that a set shares."""

import torch
from torch import Tensor

import gradkern
from gradkern._params import Shrinkage, ShrinkageTarget
from gradkern.torch._registry import ops, require_tensors
from gradkern.torch._spd import apply
from gradkern.torch._spd_ops import ESTIMATE, Operation, matrix, with_shrinkage

Operation(
    "weighted_covariance",
    "signals weights",
    lambda x, _: [*x[:-1], x[-2]],
    params=ESTIMATE,
    forward=with_shrinkage(gradkern.weighted_covariance),
    backward=with_shrinkage(gradkern.weighted_covariance_backward),
    symmetric=False,
).register()
Operation(
    "shrink", "x amount", lambda x, amount: matrix(x, [*amount, 1, 1]), params=("str target",)
).register()


def weighted_covariance(
    x: Tensor,
    weights: Tensor,
    *,
    shrinkage: Shrinkage = 0.0,
    target: ShrinkageTarget = "identity",
    assume_centered: bool = False,
    unbiased: bool = False,
) -> Tensor:
    """`covariance`, in which a sample counts as many times as its weight says. `weights` broadcasts
    to [..., samples]. A weight of 0 masks its sample, which may hold anything."""
    require_tensors(x, weights)
    # The kernel's gradient has a row for each trial, and that of `expand` adds them.
    if 0 < weights.dim() < x.dim():
        weights = weights.expand(*x.shape[:-2], -1)
    amount, estimator = (0.0, shrinkage) if isinstance(shrinkage, str) else (shrinkage, None)
    return apply(
        ops.weighted_covariance, [x, weights], amount, estimator, target, assume_centered, unbiased
    )


def shrink(x: Tensor, amount: float | Tensor, *, target: ShrinkageTarget = "identity") -> Tensor:
    """Moves x [..., n, n] by `amount`, from 0 to 1, towards a `target` of `covariance`."""
    require_tensors(x)
    if not isinstance(amount, Tensor):
        if not 0 <= amount <= 1:
            raise ValueError(f"shrink: amount is {amount}, but must be from 0 to 1")
        amount = x.new_full((), amount, dtype=torch.promote_types(x.dtype, torch.float32))
    return apply(ops.shrink, [x, amount], target)


def shared_subspace(
    x: Tensor, weights: Tensor | None = None, *, tolerance: float | None = None
) -> Tensor:
    """The w [rank, n] with which `bimap` projects the set x [B, n, n] onto the subspace that it
    spans. It is a constant to autograd: find it once, on the training set."""
    require_tensors(x, weights)
    with torch.no_grad():
        return gradkern.shared_subspace(x, weights, tolerance=tolerance, symmetrize=True)
