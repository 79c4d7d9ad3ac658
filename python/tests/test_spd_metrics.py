"""Each metric against its definition in PyTorch, which follows pyRiemann's conventions."""

import json

import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from spd_cases import average, bimap, expm, invsqrtm, logm, random_inputs, sqrtm, sym, triangle
from support import close, definite, plain, same_with_autograd


def series_logm(x):
    """Autograd can differentiate this twice, unlike a function of `eigh` near a tie."""
    identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    z = torch.linalg.solve(sym(x) + identity, sym(x) - identity)
    return 2 * sum(torch.linalg.matrix_power(z, k) / k for k in range(1, 200, 2))


def log_cholesky(x):
    factor = torch.linalg.cholesky(sym(x))
    return factor.tril(-1) + factor.diagonal(dim1=-2, dim2=-1).log().diag_embed()


def from_log_cholesky(c):
    factor = c.tril(-1) + c.diagonal(dim1=-2, dim2=-1).exp().diag_embed()
    return factor @ factor.mT


def derivative(function, x, step):
    x, step = (part.contiguous() for part in torch.broadcast_tensors(x, step))
    return torch.autograd.functional.jvp(function, x, step, create_graph=True)[1]


def flat(chart, inverse):
    return {
        "spd_distance": lambda a, b: torch.linalg.matrix_norm(chart(a) - chart(b)),
        "log_map": lambda p, x: derivative(inverse, chart(p), chart(x) - chart(p)),
        "exp_map": lambda p, v: inverse(chart(p) + derivative(chart, p, sym(v))),
        "geodesic": lambda p, q, t: inverse(chart(p) + t[..., None, None] * (chart(q) - chart(p))),
        "spd_mean": lambda x, weights: inverse(average(chart(x), weights)),
    }


def transport_map(a, b):
    return bimap(sqrtm(bimap(b, sqrtm(a))), invsqrtm(a))


def wasserstein_distance(a, b):
    gap = a + b - 2 * sqrtm(bimap(b, sqrtm(a)))
    return gap.diagonal(dim1=-2, dim2=-1).sum(-1).sqrt()


def wasserstein_exp_map(p, v):
    values, vectors = torch.linalg.eigh(sym(p))
    k = bimap(bimap(v, vectors.mT) / (values[..., None] + values[..., None, :]), vectors)
    return sym(p + v) + bimap(p, k)


def wasserstein_geodesic(p, q, t):
    t = t[..., None, None]
    return sym((1 - t) ** 2 * p + t**2 * q + 2 * t * (1 - t) * transport_map(p, q) @ sym(p))


def wasserstein_mean(x, weights):
    mean = average(sym(x), weights)
    for _ in range(20):
        mean = bimap(mean, average(transport_map(mean.unsqueeze(-3), x), weights))
    return mean


def logdet_distance(a, b):
    return (sym((a + b) / 2).logdet() - (sym(a).logdet() + sym(b).logdet()) / 2).sqrt()


def with_derived_calls(calls):
    def pairwise(a, b):
        return calls["spd_distance"](a.unsqueeze(-3), b.unsqueeze(-4))

    def tangent_space(p, x):
        rows, columns, weights = triangle(p)
        return calls["log_map"](p, x)[..., rows, columns] * weights

    derived = {"spd_pairwise_distance": pairwise}
    return calls | derived | ({"tangent_space": tangent_space} if "log_map" in calls else {})


METRICS = {
    "logeuclid": flat(logm, expm)
    | {"exp_map": lambda p, v: expm(logm(p) + derivative(series_logm, p, v))},
    "logchol": flat(log_cholesky, from_log_cholesky),
    "euclid": flat(sym, sym),
    "wasserstein": {
        "spd_distance": wasserstein_distance,
        "log_map": lambda p, x: 2 * sym(transport_map(p, x) @ sym(p) - p),
        "exp_map": wasserstein_exp_map,
        "geodesic": wasserstein_geodesic,
        "spd_mean": wasserstein_mean,
    },
    "logdet": {"spd_distance": logdet_distance},
}
DEFINITIONS = {
    (metric, name): definition
    for metric, calls in METRICS.items()
    for name, definition in with_derived_calls(calls).items()
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("metric", "name"), DEFINITIONS)
def test_both_passes_match_the_definition(metric, name, seed, device):
    same_with_autograd(
        lambda *given: getattr(gkt, name)(*given, metric=metric),
        DEFINITIONS[metric, name],
        random_inputs(name, seed, device),
        1e-7 if name == "spd_mean" else 1e-10,
    )


@pytest.mark.parametrize("metric", ["riemann", *METRICS])
def test_distances_within_one_set_are_mirrored(metric, device):
    x = definite(np.random.default_rng(0), 2, 11, n=4, device=device)
    d = gkt.spd_pairwise_distance(x, metric=metric)
    assert torch.equal(d, d.mT)
    assert not d.diagonal(dim1=-2, dim2=-1).any()
    close(gradkern.spd_pairwise_squared_distance(plain(x), metric=metric), d.square())
    same_with_autograd(
        lambda x: gkt.spd_pairwise_distance(x, metric=metric),
        lambda x: gkt.spd_pairwise_distance(x, x.clone(), metric=metric),
        [x],
    )


@pytest.mark.parametrize(("count", "n"), [(0, 3), (1, 3), (3, 0), (9, 1), (9, 50)])
@pytest.mark.parametrize("metric", ["riemann", *METRICS])
def test_sets_of_any_size_in_float32(metric, count, n, device):
    z = torch.randn(count, n, 3 * n, device=device)
    x = z @ z.mT
    expected = gkt.spd_distance(x.double()[:, None], x.double(), metric=metric)
    d = gkt.spd_pairwise_distance(x, metric=metric)
    torch.testing.assert_close(d, expected.float())


def test_a_single_distance_is_a_scalar():
    a, b = np.eye(4), np.e * np.eye(4)
    d = gradkern.spd_distance(a, b)
    assert isinstance(d, np.float64)
    assert json.dumps([round(d, 3), round(gradkern.log_euclidean_distance(a, b))]) == "[2.0, 2]"
    np.testing.assert_allclose(gradkern.spd_distance_backward(d, a, b)[0], -a)
    out = np.empty(())
    assert gradkern.spd_distance(a, b, out=out) is out


def test_a_metric_that_a_call_lacks_is_refused():
    x = np.eye(2)[None]
    with pytest.raises(ValueError, match="logdet, which has only distances"):
        gradkern.spd_mean(x, metric="logdet")
    with pytest.raises(ValueError, match="wasserstein"):
        gradkern.spd_distance(x, x, metric="bures")
    with pytest.raises(TypeError, match="metric"):
        gradkern.parallel_transport(x, x, x, metric="euclid")
