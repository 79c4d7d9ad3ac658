"""The calls on several matrices: layers, geometry, distances and the Stiefel manifold.

Matrices are [..., n, n], and without `symmetrize` only their lower triangle is read. Leading axes
broadcast. A backward returns one gradient for each input, with `None` where `wanted` is false.
The formulas are those of the default `metric`, "riemann".
"""

from typing import Any, Unpack

import numpy as np

from gradkern._call import A, Array, Gradients, Outs, Params, Wanted, one, several
from gradkern._params import DistanceParams, MetricParams, SpdParams, SymmetricParams


def distance(operation: str, out: A | None, /, **arguments: Any) -> A:
    """As in NumPy's own reductions, a single distance is a scalar."""
    d: Any = one(operation, out, **arguments)
    is_scalar = out is None and isinstance(d, np.ndarray) and d.ndim == 0
    result: A = d[()] if is_scalar else d
    return result


def distance_backward(
    operation: str, out: Outs[A], wanted: Wanted, /, dy: Any, **arguments: Any
) -> Gradients:
    dy = np.asarray(dy) if isinstance(dy, np.generic) else dy
    return several(operation, 2, out, wanted, dy=dy, **arguments)


def bimap(x: A, w: Array, *, out: A | None = None, **params: Unpack[SymmetricParams]) -> A:
    """w x wᵀ, for w [..., m, n]."""
    return one("bimap", out, x=x, w=w, **params)


def bimap_backward(
    dy: A,
    x: Array,
    w: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[SymmetricParams],
) -> Gradients:
    """Gradients of `bimap` for x and w."""
    return several("bimap_backward", 2, out, wanted, dy=dy, x=x, w=w, **params)


def spd_batch_norm(
    x: A, mean: Array, bias: Array, *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """G^½ M^-½ x M^-½ G^½, which carries the mean M to the bias G."""
    return one("spd_batch_norm", out, x=x, mean=mean, bias=bias, **params)


def spd_batch_norm_backward(
    dy: A,
    x: Array,
    mean: Array,
    bias: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[SpdParams],
) -> Gradients:
    """Gradients of `spd_batch_norm` for x, mean and bias."""
    return several(
        "spd_batch_norm_backward", 3, out, wanted, dy=dy, x=x, mean=mean, bias=bias, **params
    )


def log_map(base: A, x: Array, *, out: A | None = None, **params: Unpack[MetricParams]) -> A:
    """P^½ logm(P^-½ x P^-½) P^½: the tangent vector at the base P that leads to x."""
    return one("log_map", out, base=base, x=x, **params)


def log_map_backward(
    dy: A,
    base: Array,
    x: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[MetricParams],
) -> Gradients:
    """Gradients of `log_map` for base and x."""
    return several("log_map_backward", 2, out, wanted, dy=dy, base=base, x=x, **params)


def exp_map(base: A, v: Array, *, out: A | None = None, **params: Unpack[MetricParams]) -> A:
    """P^½ expm(P^-½ v P^-½) P^½: the point that v leads to from the base P."""
    return one("exp_map", out, base=base, v=v, **params)


def exp_map_backward(
    dy: A,
    base: Array,
    v: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[MetricParams],
) -> Gradients:
    """Gradients of `exp_map` for base and v."""
    return several("exp_map_backward", 2, out, wanted, dy=dy, base=base, v=v, **params)


def parallel_transport(
    start: A, end: Array, v: Array, *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """The tangent vector v at `start`, carried along the geodesic to `end`."""
    return one("parallel_transport", out, start=start, end=end, v=v, **params)


def parallel_transport_backward(
    dy: A,
    start: Array,
    end: Array,
    v: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[SpdParams],
) -> Gradients:
    """Gradients of `parallel_transport` for start, end and v."""
    return several(
        "parallel_transport_backward", 3, out, wanted, dy=dy, start=start, end=end, v=v, **params
    )


def geodesic(
    start: A, end: Array, t: float | Array, *, out: A | None = None, **params: Unpack[MetricParams]
) -> A:
    """The point at t on the shortest path, which runs from `start` at 0 to `end` at 1."""
    return one("geodesic", out, start=start, end=end, t=t, **params)


def geodesic_backward(
    dy: A,
    start: Array,
    end: Array,
    t: float | Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[MetricParams],
) -> Gradients:
    """Gradients of `geodesic` for start, end and t."""
    return several("geodesic_backward", 3, out, wanted, dy=dy, start=start, end=end, t=t, **params)


def tangent_space(base: A, x: Array, *, out: A | None = None, **params: Unpack[MetricParams]) -> A:
    """The upper triangle of logm(P^-½ x P^-½) at the base P, as pyRiemann's vector."""
    return one("tangent_space", out, base=base, x=x, **params)


def tangent_space_backward(
    dy: A,
    base: Array,
    x: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[MetricParams],
) -> Gradients:
    """Gradients of `tangent_space` for base and x."""
    return several("tangent_space_backward", 2, out, wanted, dy=dy, base=base, x=x, **params)


def untangent_space(
    base: A, v: Array, *, out: A | None = None, **params: Unpack[MetricParams]
) -> A:
    """The inverse of `tangent_space`."""
    return one("untangent_space", out, base=base, v=v, **params)


def untangent_space_backward(
    dy: A,
    base: Array,
    v: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[MetricParams],
) -> Gradients:
    """Gradients of `untangent_space` for base and v."""
    return several("untangent_space_backward", 2, out, wanted, dy=dy, base=base, v=v, **params)


def spd_distance(a: A, b: Array, *, out: A | None = None, **params: Unpack[DistanceParams]) -> A:
    """The distance in `metric`, by default ‖logm(a^-½ b a^-½)‖. It has the leading axes only."""
    return distance("spd_distance", out, a=a, b=b, **params)


def spd_distance_backward(
    dy: A,
    a: Array,
    b: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[DistanceParams],
) -> Gradients:
    """Gradients of `spd_distance` for a and b."""
    return distance_backward("spd_distance_backward", out, wanted, dy=dy, a=a, b=b, **params)


def spd_squared_distance(
    a: A, b: Array, *, out: A | None = None, **params: Unpack[DistanceParams]
) -> A:
    """The square of `spd_distance`, which is smooth where a and b meet."""
    return distance("spd_squared_distance", out, a=a, b=b, **params)


def spd_squared_distance_backward(
    dy: A,
    a: Array,
    b: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[DistanceParams],
) -> Gradients:
    """Gradients of `spd_squared_distance` for a and b."""
    return distance_backward(
        "spd_squared_distance_backward", out, wanted, dy=dy, a=a, b=b, **params
    )


def spd_pairwise_distance(
    a: A, b: Array | None = None, *, out: A | None = None, **params: Unpack[DistanceParams]
) -> A:
    """The distances [..., A, B] from each of a [..., A, n, n] to each of b [..., B, n, n].
    Without b they are those within a, exactly symmetric and at half the cost."""
    return one("spd_pairwise_distance", out, a=a, b=a if b is None else b, **params)


def spd_pairwise_distance_backward(
    dy: A,
    a: Array,
    b: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[DistanceParams],
) -> Gradients:
    """Gradients of `spd_pairwise_distance` for a and b."""
    return several("spd_pairwise_distance_backward", 2, out, wanted, dy=dy, a=a, b=b, **params)


def spd_pairwise_squared_distance(
    a: A, b: Array | None = None, *, out: A | None = None, **params: Unpack[DistanceParams]
) -> A:
    """The square of `spd_pairwise_distance`."""
    return one("spd_pairwise_squared_distance", out, a=a, b=a if b is None else b, **params)


def spd_pairwise_squared_distance_backward(
    dy: A,
    a: Array,
    b: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[DistanceParams],
) -> Gradients:
    """Gradients of `spd_pairwise_squared_distance` for a and b."""
    return several(
        "spd_pairwise_squared_distance_backward", 2, out, wanted, dy=dy, a=a, b=b, **params
    )


def log_euclidean_distance(
    a: A, b: Array, *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """‖logm(a) - logm(b)‖. It has the leading axes only."""
    return distance("log_euclidean_distance", out, a=a, b=b, **params)


def log_euclidean_distance_backward(
    dy: A,
    a: Array,
    b: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[SpdParams],
) -> Gradients:
    """Gradients of `log_euclidean_distance` for a and b."""
    return distance_backward(
        "log_euclidean_distance_backward", out, wanted, dy=dy, a=a, b=b, **params
    )


def stiefel_project(w: A, g: Array, *, out: A | None = None, **params: Unpack[Params]) -> A:
    """The part of g [..., m, n] that is tangent at a w with orthonormal rows."""
    return one("stiefel_project", out, w=w, g=g, **params)


def stiefel_project_backward(
    dy: A,
    w: Array,
    g: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[Params],
) -> Gradients:
    """Gradients of `stiefel_project` for w and g."""
    return several("stiefel_project_backward", 2, out, wanted, dy=dy, w=w, g=g, **params)


def stiefel_retract(w: A, v: Array, *, out: A | None = None, **params: Unpack[SpdParams]) -> A:
    """The nearest matrix to w + v [..., m, n] that has orthonormal rows."""
    return one("stiefel_retract", out, w=w, v=v, **params)


def stiefel_retract_backward(
    dy: A,
    w: Array,
    v: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[SpdParams],
) -> Gradients:
    """Gradients of `stiefel_retract` for w and v."""
    return several("stiefel_retract_backward", 2, out, wanted, dy=dy, w=w, v=v, **params)
