"""Each SPD operation as its formula in PyTorch, and random inputs for it."""

import numpy as np
import torch
from support import definite, integers, normal


def sym(x):
    return (x + x.mT) / 2


def spectral(function):
    def apply(x):
        values, vectors = torch.linalg.eigh(sym(x))
        return (vectors * function(values).unsqueeze(-2)) @ vectors.mT

    return apply


logm, sqrtm, invsqrtm = spectral(torch.log), spectral(torch.sqrt), spectral(torch.rsqrt)


def floored(x, function):
    """`function` of the eigenvalues, which are first raised to the default floor."""
    size = x.diagonal(dim1=-2, dim2=-1).abs().mean(-1, keepdim=True)
    floor = 1e-4 * torch.where(size > 0, size, 1)
    return spectral(lambda values: function(torch.maximum(values, floor)))(x)


def reeig(x):
    return floored(x, lambda values: values)


def expm(x):
    return torch.linalg.matrix_exp(sym(x).contiguous())


def bimap(x, w):
    return w @ sym(x) @ w.mT


def whitened(base, x):
    return bimap(x, invsqrtm(base))


def at_base(function):
    return lambda base, x: bimap(function(whitened(base, x)), sqrtm(base))


def signed(vectors):
    return vectors * vectors.gather(-2, vectors.abs().argmax(-2, keepdim=True)).sign()


def eigh(x):
    values, vectors = torch.linalg.eigh(sym(x))
    return values, signed(vectors)


def generalized_eigh(a, b):
    values, vectors = torch.linalg.eigh(whitened(b, a))
    return values, signed(invsqrtm(b) @ vectors)


def parallel_transport(start, end, v):
    return bimap(v, sqrtm(start) @ sqrtm(whitened(start, end)) @ invsqrtm(start))


def geodesic(start, end, t):
    return at_base(spectral(lambda values: values ** t.unsqueeze(-1)))(start, end)


def triangle(like):
    """The rows, columns and weights of a tangent vector's entries."""
    rows, columns = torch.triu_indices(*like.shape[-2:], device=like.device)
    return rows, columns, (1 + (rows != columns).double()).sqrt()


def tangent_space(base, x):
    rows, columns, weights = triangle(base)
    return logm(whitened(base, x))[..., rows, columns] * weights


def untangent_space(base, v):
    rows, columns, weights = triangle(base)
    matrix = v.new_zeros(*v.shape[:-1], *base.shape[-2:])
    matrix[..., rows, columns] = v * weights  # which symmetrising turns into v / weights
    return bimap(expm(matrix), sqrtm(base))


def squared_distance(a, b):
    return torch.linalg.eigvalsh(whitened(a, b)).log().square().sum(-1)


def pairwise_squared_distance(a, b):
    return squared_distance(a.unsqueeze(-3), b.unsqueeze(-4))


def average(x, weights):
    if weights is None:
        return x.mean(-3)
    return (x * (weights / weights.sum(-1, keepdim=True))[..., None, None]).sum(-3)


def karcher_mean(x, weights=None):
    """Autograd runs through the iteration, where gradkern differentiates its fixed point."""
    mean = average(sym(x), weights)
    for _ in range(40):
        step = average(logm(whitened(mean.unsqueeze(-3), x)), weights)
        mean = bimap(expm(step), sqrtm(mean))
    return mean


def covariance(x, shrinkage=0.0, assume_centered=False, unbiased=False, weights=None):
    counts = torch.ones_like(x[..., :1, :]) if weights is None else weights.unsqueeze(-2)
    channels, samples = x.shape[-2], counts.sum(-1, keepdim=True)
    z = x if assume_centered else x - (counts * x).sum(-1, keepdim=True) / samples
    s = (counts * z) @ z.mT / samples

    def total(matrix):
        return matrix.sum((-2, -1), keepdim=True)

    identity = torch.eye(channels, device=x.device)
    target = total(s * identity) / channels * identity
    if shrinkage == "ledoit_wolf":
        spread = total(counts * z.square().sum(-2, keepdim=True).square()) / samples - total(
            s.square()
        )
        shrinkage = (spread / (samples * total((s - target).square()))).clamp(0, 1)
    elif shrinkage == "oas":
        spread = total(s.square()) + total(target).square()
        shrinkage = (spread / ((samples + 1) * total((s - target).square()))).clamp(0, 1)
    return (s + shrinkage * (target - s)) * (samples / (samples - 1) if unbiased else 1)


def covariance_to_diagonal(x, shrinkage, assume_centered=False, unbiased=False):
    """Shrinks the correlations towards the identity, and gives them their variances back."""
    deviations = covariance(x, 0.0, assume_centered).diagonal(dim1=-2, dim2=-1).sqrt().unsqueeze(-1)
    correlations = covariance(x / deviations, shrinkage, assume_centered, unbiased)
    return deviations * correlations * deviations.mT


def shrink(x, amount):
    identity = torch.eye(x.shape[-1], device=x.device)
    target = (x * identity).sum((-2, -1), keepdim=True) / x.shape[-1] * identity
    return sym(x) + amount[..., None, None] * (target - sym(x))


# The kinds of each operation's inputs, and its formula.
CASES = {
    "covariance": ("signals", covariance),
    "weighted_covariance": ("trials counts", lambda x, weights: covariance(x, weights=weights)),
    "shrink": ("symmetric fractions", shrink),
    "eigh": ("symmetric", eigh),
    "generalized_eigh": ("symmetric definite", generalized_eigh),
    "logm": ("definite", logm),
    "expm": ("symmetric", expm),
    "sqrtm": ("definite", sqrtm),
    "invsqrtm": ("definite", invsqrtm),
    "reeig": ("symmetric", reeig),
    "logeig": ("definite", logm),
    "powm": ("definite number", lambda x, exponent: spectral(lambda values: values**exponent)(x)),
    "bimap": ("symmetric frame", bimap),
    "spd_batch_norm": (
        "symmetric definite definite",
        lambda x, mean, bias: bimap(whitened(mean, x), sqrtm(bias)),
    ),
    "log_map": ("definite definite", at_base(logm)),
    "exp_map": ("definite symmetric", at_base(expm)),
    "parallel_transport": ("definite definite symmetric", parallel_transport),
    "geodesic": ("definite definite numbers", geodesic),
    "tangent_space": ("definite definite", tangent_space),
    "untangent_space": ("definite vector", untangent_space),
    "spd_distance": ("definite definite", lambda a, b: squared_distance(a, b).sqrt()),
    "spd_squared_distance": ("definite definite", squared_distance),
    "spd_pairwise_distance": ("set set", lambda a, b: pairwise_squared_distance(a, b).sqrt()),
    "spd_pairwise_squared_distance": ("set set", pairwise_squared_distance),
    "log_euclidean_distance": (
        "definite definite",
        lambda a, b: torch.linalg.matrix_norm(logm(a) - logm(b)),
    ),
    "spd_mean": ("samples weights", karcher_mean),
    "karcher_mean": ("samples weights", karcher_mean),
    "log_euclidean_mean": (
        "samples weights",
        lambda x, weights=None: expm(average(logm(x), weights)),
    ),
    "stiefel_project": ("frame frame", lambda w, g: g - sym(g @ w.mT) @ w),
    "stiefel_retract": ("frame frame", lambda w, v: invsqrtm((w + v) @ (w + v).mT) @ (w + v)),
}


def random_inputs(name, seed, device, largest=9):
    """Their leading axes differ, and broadcast."""
    rng = np.random.default_rng(seed)
    n, count = int(rng.integers(2, largest + 1)), int(rng.integers(2, 5))
    rows = int(rng.integers(1, n))
    leading = integers(rng, 1, 3, rng.integers(3))

    def draw(kind):
        batch = [size if rng.integers(4) else 1 for size in leading[rng.integers(2) :]]
        return {
            "definite": lambda: definite(rng, *batch, n=n),
            "set": lambda: definite(rng, *batch, int(rng.integers(1, 4)), n=n),
            "samples": lambda: definite(rng, *batch, count, n=n),
            "weights": lambda: normal(rng, *batch, count).abs() + 0.1,
            "symmetric": lambda: sym(normal(rng, *batch, n, n)) / 2,
            "signals": lambda: normal(rng, *batch, n, 3 * n),
            "trials": lambda: normal(rng, *leading, n, 3 * n),
            "counts": lambda: normal(rng, *leading, 3 * n).abs() + 0.1,
            "fractions": lambda: normal(rng, *batch).sigmoid(),
            "frame": lambda: normal(rng, *batch, rows, n),
            "vector": lambda: normal(rng, *batch, n * (n + 1) // 2) / 2,
            "numbers": lambda: normal(rng, *batch),
            "number": lambda: normal(rng),
        }[kind]().to(device)

    return [draw(kind) for kind in CASES[name][0].split()]
