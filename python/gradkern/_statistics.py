"""Covariances of signals, and means of SPD matrices."""

import math
import warnings
from typing import Any, Literal, NamedTuple, Unpack, overload

from gradkern._call import A, Array, Gradients, Outs, Wanted, one, run, several
from gradkern._params import (
    CovarianceParams,
    MeanParams,
    MetricMeanParams,
    MetricParams,
    ShrinkParams,
    SpdParams,
    SymmetricParams,
)


class MeanInfo(NamedTuple):
    """How far the worst of a call's means converged."""

    iterations: int
    residual: float
    converged: bool


@overload
def covariance(
    x: A,
    *,
    return_amounts: Literal[False] = False,
    out: A | None = None,
    **params: Unpack[CovarianceParams],
) -> A: ...
@overload
def covariance(
    x: A, *, return_amounts: Literal[True], out: Outs[A] = None, **params: Unpack[CovarianceParams]
) -> tuple[A, A]: ...
def covariance(
    x: A, *, return_amounts: bool = False, out: Any = None, **params: Unpack[CovarianceParams]
) -> Any:
    """The covariances of signals x [..., channels, samples], and on request each one's shrinkage.

    `shrinkage` is a number from 0 to 1, "ledoit_wolf" or "oas". Its `target` is "identity", or for
    channels in mixed units "diagonal". `assume_centered` leaves the means in, and `unbiased`
    divides by samples - 1.
    """
    if return_amounts:
        return several("covariance", 2, out, None, x=x, **params)
    return one("covariance", out, x=x, **params)


def covariance_backward(
    dy: A, x: Array, *, out: A | None = None, **params: Unpack[CovarianceParams]
) -> A:
    """Gradient of `covariance`. It includes how an estimated shrinkage depends on x."""
    return one("covariance_backward", out, dy=dy, x=x, **params)


def iterated_mean(operation: str, out: Any, return_info: bool, /, **arguments: Any) -> Any:
    (mean,), reply = run(operation, (out,), (True,), arguments)
    info = MeanInfo(*reply)
    if return_info:
        return mean, info
    if not info.converged and arguments.get("max_iterations") is not None:
        warnings.warn(
            f"{operation} stopped at a residual of {info.residual:.1e} "
            f"after {info.iterations} iterations",
            RuntimeWarning,
            stacklevel=3,
        )
    return mean


@overload
def spd_mean(
    x: A,
    weights: Array | None = None,
    *,
    return_info: Literal[False] = False,
    out: A | None = None,
    **params: Unpack[MetricMeanParams],
) -> A: ...
@overload
def spd_mean(
    x: A,
    weights: Array | None = None,
    *,
    return_info: Literal[True],
    out: A | None = None,
    **params: Unpack[MetricMeanParams],
) -> tuple[A, MeanInfo]: ...
def spd_mean(
    x: A,
    weights: Array | None = None,
    *,
    return_info: bool = False,
    out: A | None = None,
    **params: Unpack[MetricMeanParams],
) -> Any:
    """The mean in `metric` over B of x [..., B, n, n], with `weights` [..., B].

    A weight of 0 masks its matrix. "riemann" and "wasserstein" iterate from `initial` to a
    residual of `tolerance` (1e-8). A mean that needs over 100 iterations is bad. With
    `max_iterations`, it is the last iterate and gives a `RuntimeWarning`, unless `return_info`
    asks for a `MeanInfo`.
    """
    return iterated_mean("spd_mean", out, return_info, x=x, weights=weights, **params)


@overload
def weighted_covariance(
    x: A,
    weights: Array,
    *,
    return_amounts: Literal[False] = False,
    out: A | None = None,
    **params: Unpack[CovarianceParams],
) -> A: ...
@overload
def weighted_covariance(
    x: A,
    weights: Array,
    *,
    return_amounts: Literal[True],
    out: Outs[A] = None,
    **params: Unpack[CovarianceParams],
) -> tuple[A, A]: ...
def weighted_covariance(
    x: A,
    weights: Array,
    *,
    return_amounts: bool = False,
    out: Any = None,
    **params: Unpack[CovarianceParams],
) -> Any:
    """`covariance`, in which a sample counts as many times as its weight says. `weights` broadcasts
    to [..., samples]. A weight of 0 masks its sample, which may hold anything."""
    if return_amounts:
        return several("weighted_covariance", 2, out, None, x=x, weights=weights, **params)
    return one("weighted_covariance", out, x=x, weights=weights, **params)


def weighted_covariance_backward(
    dy: A,
    x: Array,
    weights: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[CovarianceParams],
) -> Gradients:
    """Gradients of `weighted_covariance` for x and the weights. The second has a row for each
    trial, even where they share their weights."""
    return several(
        "weighted_covariance_backward", 2, out, wanted, dy=dy, x=x, weights=weights, **params
    )


def shrink(
    x: A, amount: float | Array, *, out: A | None = None, **params: Unpack[ShrinkParams]
) -> A:
    """Moves x [..., n, n] by `amount`, from 0 to 1, towards a `target` of `covariance`."""
    return one("shrink", out, x=x, amount=amount, **params)


def shrink_backward(
    dy: A,
    x: Array,
    amount: float | Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[ShrinkParams],
) -> Gradients:
    """Gradients of `shrink` for x and the amount."""
    return several("shrink_backward", 2, out, wanted, dy=dy, x=x, amount=amount, **params)


def shared_subspace(
    x: A,
    weights: Array | None = None,
    *,
    tolerance: float | None = None,
    **params: Unpack[SymmetricParams],
) -> A:
    """The w [rank, n] with which `bimap` projects the set x [B, n, n] onto the subspace that it
    spans, in any units of its channels. A weight of 0 masks its matrix. A direction counts if its
    eigenvalue in the set's correlations is over `tolerance` times the largest."""
    basis, rank = several(
        "shared_subspace", 2, None, None, x=x, weights=weights, tolerance=tolerance, **params
    )
    # With a `status`, a bad matrix raises nothing, and leaves NaN in the rank and the whole basis.
    rows: A = basis if math.isnan(rank) else basis[: int(rank)]
    return rows


@overload
def karcher_mean(
    x: A,
    weights: Array | None = None,
    *,
    return_info: Literal[False] = False,
    out: A | None = None,
    **params: Unpack[MeanParams],
) -> A: ...
@overload
def karcher_mean(
    x: A,
    weights: Array | None = None,
    *,
    return_info: Literal[True],
    out: A | None = None,
    **params: Unpack[MeanParams],
) -> tuple[A, MeanInfo]: ...
def karcher_mean(
    x: A,
    weights: Array | None = None,
    *,
    return_info: bool = False,
    out: A | None = None,
    **params: Unpack[MeanParams],
) -> Any:
    """`spd_mean` in the affine-invariant metric."""
    return iterated_mean("karcher_mean", out, return_info, x=x, weights=weights, **params)


def log_euclidean_mean(
    x: A, weights: Array | None = None, *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """expm of the mean of logm(x) over B of x [..., B, n, n], with `weights` [..., B]."""
    return one("log_euclidean_mean", out, x=x, weights=weights, **params)


def mean_backward(operation: str, out: Outs[A], wanted: Wanted, /, **arguments: Any) -> Gradients:
    if arguments["weights"] is None and (wanted is None or len(wanted) == 2):
        wanted = (wanted is None or wanted[0], False)
    return several(operation, 2, out, wanted, **arguments)


def spd_mean_backward(
    dmean: A,
    x: Array,
    mean: Array,
    weights: Array | None = None,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[MetricParams],
) -> Gradients:
    """Gradients of `spd_mean` for x and the weights, given the `mean` that it returned."""
    return mean_backward(
        "spd_mean_backward", out, wanted, dmean=dmean, x=x, mean=mean, weights=weights, **params
    )


def karcher_mean_backward(
    dmean: A,
    x: Array,
    mean: Array,
    weights: Array | None = None,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[SpdParams],
) -> Gradients:
    """Gradients of `karcher_mean` for x and the weights, given the `mean` that it returned."""
    return mean_backward(
        "karcher_mean_backward", out, wanted, dmean=dmean, x=x, mean=mean, weights=weights, **params
    )


def log_euclidean_mean_backward(
    dmean: A,
    x: Array,
    mean: Array,
    weights: Array | None = None,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[SpdParams],
) -> Gradients:
    """Gradients of `log_euclidean_mean` for x and the weights, given the `mean` it returned."""
    return mean_backward(
        "log_euclidean_mean_backward",
        out,
        wanted,
        dmean=dmean,
        x=x,
        mean=mean,
        weights=weights,
        **params,
    )
