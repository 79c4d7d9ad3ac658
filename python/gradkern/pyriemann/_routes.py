"""pyRiemann's functions in terms of gradkern's, with pyRiemann's names for the arguments.

A function that spends its time in `logm` and its kin needs no route of its own. The Euclidean
metric has none, since NumPy takes less time to compute it than we take to test the matrices.
"""
# ruff: noqa: N803

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gradkern
from gradkern.pyriemann._arrays import Floats, compute, finite, floats, symmetric, work_of
from gradkern.pyriemann._detour import Detour, Route, detour_of
from gradkern.pyriemann._discriminant import is_called_by_fgda, solve_lstsq

#: The defaults of pyRiemann's iterated means.
TOLERANCE, ITERATIONS = 1e-8, 50
#: The relative tolerances at which the two sides stop at the same mean, but for their last digits.
TIGHTEST, LOOSEST = 1e-12, 1e-7
#: Newton's method needs three to six, unless rounding keeps it from the tolerance.
NEWTON_STEPS = 15
#: Beyond this many rows, LAPACK's Cholesky factors cost less than our tests of the matrices, and
#: the maps gain no more from a route of their own than from those of `logm` and its kin.
SMALL = 32

COVARIANCES: dict[str, dict[str, Any]] = {
    "cov": {"unbiased": True},
    "scm": {},
    "lwf": {"shrinkage": "ledoit_wolf"},
    "oas": {"shrinkage": "oas"},
}


def gains(metric: str, x: Floats) -> bool:
    return metric != "logchol" or x.shape[-1] <= SMALL


def apply(kernel: Callable[..., Any], C: Any, *args: float) -> Floats:
    """Both sides read the lower triangle, but pyRiemann tests both, and warns of an overflow."""
    x = floats(C)
    return finite(compute(kernel, work_of(x), finite(x), *args))


def matrix_function(kernel: Callable[..., Any], _: Detour, /, C: Any) -> Floats:
    return apply(kernel, C)


def powm(_: Detour, /, C: Any, alpha: Any) -> Floats | None:
    return apply(gradkern.powm, C, float(alpha)) if isinstance(alpha, int | float) else None


def sqrtm(_: Detour, /, C: Any) -> Floats:
    return apply(gradkern.powm, C, 0.5)  # which, unlike our `sqrtm`, refuses a singular matrix


def distances(metric: str, a: Floats, b: Floats, squared: Any) -> Any:
    if not gains(metric, a):
        return None
    kernel = gradkern.spd_squared_distance if squared else gradkern.spd_distance
    work = max(work_of(a), work_of(b))
    return compute(kernel, work, symmetric(b), symmetric(a), metric=metric)[()]


def metric_distance(metric: str, detour: Detour, /, A: Any, B: Any, squared: Any = False) -> Any:
    a, b = floats(A), floats(B)
    if a.shape != b.shape and "check_matrix_pair" not in detour.module:
        return None  # only the releases that have this check broadcast
    return distances(metric, a, b, squared)


def routed_metric(detour: Detour, metric: Any) -> str | None:
    """The name of a distance that has a route. It is given by name or as a function."""
    table = detour.module["distance_functions"]
    inner = detour_of(table.get(metric) if isinstance(metric, str) else metric)
    return DISTANCES.get(inner.route) if inner else None


def distance(
    detour: Detour, /, A: Any, B: Any, metric: Any = "riemann", squared: Any = False
) -> Any:
    """From many matrices to one, which releases before 0.12 do in a loop."""
    if np.ndim(A) != 3 or np.ndim(B) != 2 or not (name := routed_metric(detour, metric)):
        return None
    result = distances(name, floats(A), floats(B), squared)
    return None if result is None else result[:, None]


def pairwise_distance(
    detour: Detour, /, X: Any, Y: Any = None, metric: Any = "riemann", squared: Any = False
) -> Any:
    if not (name := routed_metric(detour, metric)) or not gains(name, x := floats(X, 3)):
        return None
    others = len(x) // 2 if Y is None else len(floats(Y, 3))
    sets = [symmetric(x)] if Y is None else [symmetric(x), symmetric(floats(Y))]
    kernel = gradkern.spd_pairwise_squared_distance if squared else gradkern.spd_pairwise_distance
    return compute(kernel, others * work_of(x), *sets, metric=name)


def mean(
    metric: str, detour: Detour, x: Floats, weights: Any, most_residual: float = 0, **params: Any
) -> Floats | None:
    if weights is not None:
        # Before 0.12 this normalises the caller's array, which later steps of a pipeline then see.
        weights = floats(detour.module["check_weights"](weights, len(x)), 1)
        if not weights.min() > 0:
            return None  # we would not test a matrix of weight 0
    work = work_of(x) * (8 if params else 1)
    result, info = compute(
        gradkern.spd_mean, work, symmetric(x), weights, metric=metric, return_info=True, **params
    )
    if not (info.converged or info.residual <= most_residual):
        raise ValueError("not converged")
    return finite(result)


def mean_logchol(detour: Detour, /, X: Any, sample_weight: Any = None) -> Floats | None:
    x = floats(X, 3)
    return mean("logchol", detour, x, sample_weight) if gains("logchol", x) else None


def iterated_mean(
    metric: str,
    detour: Detour,
    /,
    X: Any,
    *,
    tol: Any = TOLERANCE,
    maxiter: Any = ITERATIONS,
    init: Any = None,
    sample_weight: Any = None,
) -> Floats | None:
    x, tolerance, steps = floats(X, 3), float(tol), NEWTON_STEPS
    if tolerance < TIGHTEST:
        raise ValueError("rounding decides where pyRiemann's iteration ends")
    if metric == "wasserstein":  # pyRiemann's tolerance has the matrices' units, and ours has none
        size = float(finite(x).diagonal(0, 1, 2).mean())
        tolerance, steps = tolerance / size if size > 0 else np.inf, maxiter
    if not TIGHTEST <= tolerance <= LOOSEST or operator.index(maxiter) < ITERATIONS:
        return None  # the result is then one of pyRiemann's own iterates
    initial = None if init is None else symmetric(floats(init, 2))
    # FGDA's discriminants are dependent but for this mean's residual. Its pseudo-inverse keeps a
    # residual near the tolerance as one more direction, and pyRiemann's mean ends a step past that.
    aim = max(tolerance / 100, TIGHTEST) if is_called_by_fgda() else tolerance
    params = {"initial": initial, "tolerance": aim, "max_iterations": steps}
    return mean(metric, detour, x, sample_weight, most_residual=tolerance, **params)


def geodesic(metric: str, _: Detour, /, A: Any, B: Any, alpha: Any = 0.5) -> Floats | None:
    a, b = floats(A), floats(B)
    if a.shape != b.shape or not isinstance(alpha, int | float) or not gains(metric, a):
        return None
    ends = symmetric(a), symmetric(b)
    return finite(compute(gradkern.geodesic, work_of(a), *ends, float(alpha), metric=metric))


def log_map(metric: str, _: Detour, /, X: Any, Cref: Any) -> Floats | None:
    x, base = floats(X), floats(Cref, 2)
    if len(base) > SMALL:
        return None
    return finite(
        compute(gradkern.log_map, work_of(x), symmetric(base), symmetric(x), metric=metric)
    )


def exp_map(metric: str, _: Detour, /, X: Any, Cref: Any) -> Floats | None:
    v, base = floats(X), floats(Cref, 2)
    if len(base) > SMALL or not np.array_equal(v, v.swapaxes(-1, -2)):
        return None
    return finite(compute(gradkern.exp_map, work_of(v), symmetric(base), v, metric=metric))


def tangent_space(_: Detour, /, X: Any, Cref: Any, *, metric: Any = "riemann") -> Floats | None:
    if metric != "riemann":
        return None
    x, base = floats(X), symmetric(floats(Cref, 2))
    return finite(compute(gradkern.tangent_space, work_of(x), base, symmetric(x)))


def untangent_space(_: Detour, /, T: Any, Cref: Any, *, metric: Any = "riemann") -> Floats | None:
    if metric != "riemann":
        return None
    vectors, base = floats(T, 1, 2, 3), floats(Cref, 2)
    work = 2 * vectors.size * len(base)
    return finite(compute(gradkern.untangent_space, work, symmetric(base), vectors))


def covariance_params(x: Floats, estimator: Any, options: dict[str, Any]) -> dict[str, Any] | None:
    params = COVARIANCES.get(estimator) if isinstance(estimator, str) else None
    known = set() if estimator == "cov" else {"assume_centered"}
    if params is None or options.keys() - known or min(x.shape[-2:]) < 2:
        return None
    return params | options


def covariances(_: Detour, /, X: Any, estimator: Any = "cov", **kwds: Any) -> Floats | None:
    x = floats(X, 3)
    if (params := covariance_params(x, estimator, kwds)) is None:
        return None
    return finite(compute(gradkern.covariance, work_of(x) // 8, x, **params))


def covariances_ep(
    detour: Detour, /, X: Any, P: Any, estimator: Any = "cov", **kwds: Any
) -> Floats | None:
    x, prototype = floats(X, 3), floats(P, 2)
    if covariance_params(x, estimator, kwds) is None:
        return None
    prototypes = np.broadcast_to(prototype, (len(x), *prototype.shape))
    return covariances(detour, np.concatenate((prototypes, x), axis=1), estimator, **kwds)


DISTANCES: dict[Route, str] = {
    partial(metric_distance, metric): metric
    for metric in ("riemann", "logeuclid", "logchol", "wasserstein", "logdet")
}

#: By module and function. `exp_map_logeuclid` is missing because pyRiemann's takes eigenvalues
#: within 1e-12 for equal, so that on data in volts it differs from ours.
ROUTES: dict[str, Route] = {
    "{geometry}.base:expm": partial(matrix_function, gradkern.expm),
    "{geometry}.base:invsqrtm": partial(matrix_function, gradkern.invsqrtm),
    "{geometry}.base:logm": partial(matrix_function, gradkern.logm),
    "{geometry}.base:powm": powm,
    "{geometry}.base:sqrtm": sqrtm,
    "{geometry}.covariance:covariances": covariances,
    "{geometry}.covariance:covariances_EP": covariances_ep,
    "{geometry}.distance:distance": distance,
    **{"{geometry}.distance:distance_" + metric: route for route, metric in DISTANCES.items()},
    "{geometry}.distance:pairwise_distance": pairwise_distance,
    "{geometry}.geodesic:geodesic_logchol": partial(geodesic, "logchol"),
    "{geometry}.geodesic:geodesic_riemann": partial(geodesic, "riemann"),
    "{geometry}.geodesic:geodesic_wasserstein": partial(geodesic, "wasserstein"),
    "{geometry}.mean:mean_logchol": mean_logchol,
    "{geometry}.mean:mean_riemann": partial(iterated_mean, "riemann"),
    "{geometry}.mean:mean_wasserstein": partial(iterated_mean, "wasserstein"),
    "{geometry}.tangentspace:exp_map_logchol": partial(exp_map, "logchol"),
    "{geometry}.tangentspace:exp_map_wasserstein": partial(exp_map, "wasserstein"),
    "{geometry}.tangentspace:log_map_logchol": partial(log_map, "logchol"),
    "{geometry}.tangentspace:log_map_logeuclid": partial(log_map, "logeuclid"),
    "{geometry}.tangentspace:log_map_wasserstein": partial(log_map, "wasserstein"),
    "{geometry}.tangentspace:tangent_space": tangent_space,
    "{geometry}.tangentspace:untangent_space": untangent_space,
    "sklearn.discriminant_analysis:LinearDiscriminantAnalysis._solve_lstsq": solve_lstsq,
}
