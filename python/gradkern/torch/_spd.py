"""Operations on SPD matrices. A matrix x [..., n, n] stands for (x + xᵀ) / 2.

The formulas are those of the default `metric`, "riemann".
"""

from typing import Any

import torch
from torch import Tensor

import gradkern.torch._spd_ops  # noqa: F401
from gradkern._params import DistanceMetric, Metric, Shrinkage, ShrinkageTarget
from gradkern.torch._registry import cast, is_autocast, ops, require_tensors


def apply(op: Any, tensors: list[Any], *params: Any) -> Tensor:
    """Under autocast these run in float32, since 16 bits cannot keep a matrix definite."""
    require_tensors(*tensors)
    if is_autocast(tensors[0]):
        tensors = [cast(tensor, torch.float32) for tensor in tensors]
    result: Tensor = op(*tensors, *params)
    return result


def covariance(
    x: Tensor,
    *,
    shrinkage: Shrinkage = 0.0,
    target: ShrinkageTarget = "identity",
    assume_centered: bool = False,
    unbiased: bool = False,
) -> Tensor:
    """The covariances of x [..., channels, samples]. `shrinkage` may be "ledoit_wolf" or "oas".
    For channels in mixed units, make its `target` "diagonal"."""
    amount, estimator = (0.0, shrinkage) if isinstance(shrinkage, str) else (shrinkage, None)
    return apply(ops.covariance, [x], amount, estimator, target, assume_centered, unbiased)


def eigh(x: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending values, and vectors as columns. Where values tie and that leaves the gradient
    undetermined, the backward raises. That of `logm` and its kin is right there."""
    values, vectors = apply(ops.eigh, [x])
    return values, vectors


def generalized_eigh(a: Tensor, b: Tensor, *, eps: float | None = None) -> tuple[Tensor, Tensor]:
    """Values and vectors with a V = b V diag(values) and Vᵀ b V = I, for positive definite b."""
    values, vectors = apply(ops.generalized_eigh, [a, b], eps)
    return values, vectors


def reeig(x: Tensor, eps: float | None = None) -> Tensor:
    """x with its eigenvalues raised to at least `eps`, or by default to 1e-4 times the mean
    magnitude of its diagonal."""
    return apply(ops.reeig, [x], eps)[0]


def logeig(x: Tensor, eps: float | None = None) -> Tensor:
    """The logarithm of `reeig(x, eps)`. By default, a positive definite x gets no floor."""
    return apply(ops.logeig, [x], eps)[0]


def powm(x: Tensor, exponent: float | Tensor, *, eps: float | None = None) -> Tensor:
    """Positive definite x to the power `exponent`, which may be a tensor of one element."""
    if not isinstance(exponent, Tensor):
        exponent = torch.full((), exponent, dtype=torch.float64, device="cpu")
    return apply(ops.powm, [x, exponent], eps)


def geodesic(
    start: Tensor,
    end: Tensor,
    t: float | Tensor,
    *,
    metric: Metric = "riemann",
    eps: float | None = None,
) -> Tensor:
    """The point at t on the shortest path, which runs from `start` at 0 to `end` at 1."""
    if not isinstance(t, Tensor):
        t = start.new_full((), t, dtype=torch.promote_types(start.dtype, torch.float32))
    return apply(ops.geodesic, [start, end, t], eps, metric)


def spd_mean(
    x: Tensor,
    weights: Tensor | None = None,
    *,
    metric: Metric = "riemann",
    max_iterations: int | None = None,
    tolerance: float = 1e-8,
    eps: float | None = None,
) -> Tensor:
    """The mean in `metric` over B of x [..., B, n, n], of which a weight of 0 masks one. It
    raises if 100 iterations do not reach `tolerance`. With `max_iterations`, it only warns."""
    return apply(ops.spd_mean, [x, weights], max_iterations, tolerance, eps, metric)


def karcher_mean(
    x: Tensor,
    weights: Tensor | None = None,
    *,
    max_iterations: int | None = None,
    tolerance: float = 1e-8,
    eps: float | None = None,
) -> Tensor:
    """`spd_mean` in the affine-invariant metric."""
    return apply(ops.karcher_mean, [x, weights], max_iterations, tolerance, eps)


def log_euclidean_mean(
    x: Tensor, weights: Tensor | None = None, *, eps: float | None = None
) -> Tensor:
    """expm of the mean of logm(x) over B of x [..., B, n, n], with `weights` [..., B]."""
    return apply(ops.log_euclidean_mean, [x, weights], eps)


def logm(x: Tensor, *, eps: float | None = None) -> Tensor:
    """The logarithm of positive definite x."""
    return apply(ops.logm, [x], eps)


def expm(x: Tensor) -> Tensor:
    """The exponential of any symmetric x."""
    return apply(ops.expm, [x])


def sqrtm(x: Tensor, *, eps: float | None = None) -> Tensor:
    """The square root of positive semidefinite x."""
    return apply(ops.sqrtm, [x], eps)


def invsqrtm(x: Tensor, *, eps: float | None = None) -> Tensor:
    """The inverse square root of positive definite x."""
    return apply(ops.invsqrtm, [x], eps)


def bimap(x: Tensor, w: Tensor) -> Tensor:
    """w x wᵀ, for w [..., m, n]."""
    return apply(ops.bimap, [x, w])


def spd_batch_norm(x: Tensor, mean: Tensor, bias: Tensor, *, eps: float | None = None) -> Tensor:
    """G^½ M^-½ x M^-½ G^½, which carries the mean M to the bias G."""
    return apply(ops.spd_batch_norm, [x, mean, bias], eps)


def log_map(
    base: Tensor, x: Tensor, *, metric: Metric = "riemann", eps: float | None = None
) -> Tensor:
    """P^½ logm(P^-½ x P^-½) P^½: the tangent vector at the base P that leads to x."""
    return apply(ops.log_map, [base, x], eps, metric)


def exp_map(
    base: Tensor, v: Tensor, *, metric: Metric = "riemann", eps: float | None = None
) -> Tensor:
    """P^½ expm(P^-½ v P^-½) P^½: the point that v leads to from the base P."""
    return apply(ops.exp_map, [base, v], eps, metric)


def parallel_transport(
    start: Tensor, end: Tensor, v: Tensor, *, eps: float | None = None
) -> Tensor:
    """The tangent vector v at `start`, carried along the geodesic to `end`."""
    return apply(ops.parallel_transport, [start, end, v], eps)


def tangent_space(
    base: Tensor, x: Tensor, *, metric: Metric = "riemann", eps: float | None = None
) -> Tensor:
    """The upper triangle of logm(P^-½ x P^-½) at the base P, as pyRiemann's vector."""
    return apply(ops.tangent_space, [base, x], eps, metric)


def untangent_space(
    base: Tensor, v: Tensor, *, metric: Metric = "riemann", eps: float | None = None
) -> Tensor:
    """The inverse of `tangent_space`."""
    return apply(ops.untangent_space, [base, v], eps, metric)


def spd_distance(
    a: Tensor, b: Tensor, *, metric: DistanceMetric = "riemann", eps: float | None = None
) -> Tensor:
    """The distance in `metric`, by default ‖logm(a^-½ b a^-½)‖. It has the leading axes only."""
    return apply(ops.spd_distance, [a, b], eps, metric)


def spd_squared_distance(
    a: Tensor, b: Tensor, *, metric: DistanceMetric = "riemann", eps: float | None = None
) -> Tensor:
    """The square of `spd_distance`, which is smooth where a and b meet."""
    return apply(ops.spd_squared_distance, [a, b], eps, metric)


def spd_pairwise_distance(
    a: Tensor,
    b: Tensor | None = None,
    *,
    metric: DistanceMetric = "riemann",
    eps: float | None = None,
) -> Tensor:
    """The distances [..., A, B] from each of a [..., A, n, n] to each of b [..., B, n, n].
    Without b they are those within a, exactly symmetric."""
    return apply(ops.spd_pairwise_distance, [a, a if b is None else b], eps, metric)


def spd_pairwise_squared_distance(
    a: Tensor,
    b: Tensor | None = None,
    *,
    metric: DistanceMetric = "riemann",
    eps: float | None = None,
) -> Tensor:
    """The square of `spd_pairwise_distance`."""
    return apply(ops.spd_pairwise_squared_distance, [a, a if b is None else b], eps, metric)


def log_euclidean_distance(a: Tensor, b: Tensor, *, eps: float | None = None) -> Tensor:
    """‖logm(a) - logm(b)‖. It has the leading axes only."""
    return apply(ops.log_euclidean_distance, [a, b], eps)


def stiefel_project(w: Tensor, g: Tensor) -> Tensor:
    """The part of g [..., m, n] that is tangent at a w with orthonormal rows."""
    return apply(ops.stiefel_project, [w, g])


def stiefel_retract(w: Tensor, v: Tensor) -> Tensor:
    """The nearest matrix to w + v [..., m, n] that has orthonormal rows."""
    return apply(ops.stiefel_retract, [w, v])
