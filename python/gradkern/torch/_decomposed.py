"""The matrix functions of batch norm. Each shares its decomposition with its gradient."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradkern.torch import _spd
from gradkern.torch._kernel import Kernel
from gradkern.torch._registry import define, ops
from gradkern.torch._spd_ops import Operation

ONE, BOTH = (True,), (True, True)
EIGH = Kernel("eigh", "x symmetrize")
EIGH_BACKWARD = Kernel("eigh_backward", "dvalues values vectors")
BIMAP = Kernel("bimap", "x w symmetrize")
LOGM = Kernel("logm", "x eps")
# These take a spectrum for x.
EXPM = Kernel("expm", "values vectors")
EXPM_BACKWARD = Kernel("expm_backward", "dy values vectors")
POWM = Kernel("powm", "values vectors exponent eps")
POWM_BACKWARD = Kernel("powm_backward", "dy values vectors exponent eps")


def power(x: Tensor, exponent: float, eps: float | None = None) -> Tensor:
    """`powm`, which keeps the spectrum for its backward."""
    return _spd.apply(ops.kept_powm, [x], exponent, eps)[0]


def power_forward(x: Tensor, exponent: float, eps: float | None, symmetrize: bool) -> list[Tensor]:
    spectrum = EIGH(BOTH, x, symmetrize)
    return [*POWM(ONE, *spectrum, exponent, eps), *spectrum]


def power_backward(dy: Tensor, *others: Any, exponent: float, eps: float | None, **_: Any) -> Any:
    return POWM_BACKWARD((True, False), dy, *others[-2:], exponent, eps)[0]


def exponential(x: Tensor, scale: float = 1.0) -> tuple[Tensor, Tensor]:
    """expm(scale x), which keeps the spectrum for its backward, and the eigenvalues of scale x."""
    y, values, _ = _spd.apply(ops.kept_expm, [x], scale)
    return y, values.detach()


def exponential_forward(x: Tensor, scale: float, symmetrize: bool) -> list[Tensor]:
    values, vectors = EIGH(BOTH, x, symmetrize)
    return [*EXPM(ONE, values.mul_(scale), vectors), values, vectors]


def exponential_backward(dy: Tensor, *others: Any, scale: float, **_: Any) -> Any:
    return EXPM_BACKWARD(ONE, dy, *others[-2:])[0].mul_(scale)


class Centred:
    """Matrices [B, ..., n, n] around the identity. Their spectra serve both their `variance`, the
    mean over B of the squared distances from it, and the power that rescales that."""

    def __init__(self, x: Tensor, eps: float | None = None) -> None:
        """`eps` floors the eigenvalues for the variance."""
        self.variance, values, vectors = _spd.apply(ops.kept_variance, [x], eps)
        self.x, self.values, self.vectors = x, values.detach(), vectors.detach()

    def power(self, exponent: Tensor, eps: float | None = None) -> Tensor:
        """`exponent` broadcasts to the leading axes, and `eps` floors the eigenvalues."""
        return _spd.apply(ops.decomposed_powm, [self.x, self.values, self.vectors, exponent], eps)


def variance_forward(x: Tensor, eps: float | None, symmetrize: bool) -> list[Tensor]:
    values, vectors = EIGH(BOTH, x, symmetrize)
    logs = (values if eps is None else values.clamp(min=eps)).log()
    return [logs.square_().sum((0, -1)).div_(len(x)), values, vectors]


def variance_backward(dy: Tensor, *others: Any, eps: float | None, **_: Any) -> Any:
    values, vectors = others[-2:]
    slopes = values.log().div_(values).mul_(dy.unsqueeze(-1) * (2 / len(values)))
    if eps is not None:
        slopes.masked_fill_(values < eps, 0)
    return EIGH_BACKWARD(ONE, slopes, values, vectors)[0]


def decomposed_forward(_: Tensor, *operands: Tensor, eps: float | None) -> Any:
    return POWM(ONE, *operands, eps)[0]


def decomposed_backward(
    dy: Tensor, _: Tensor, *operands: Tensor, wanted: list[bool], eps: float | None
) -> tuple[Any, ...]:
    """The whole gradient goes to x, which no kernel reads, and none to its spectrum."""
    dx, dexponent = POWM_BACKWARD((wanted[0], wanted[3]), dy, *operands, eps)
    return dx, None, None, dexponent


class Floors(NamedTuple):
    """The least eigenvalue that each function sees."""

    root: float | None = None
    inverse_root: float | None = None
    log: float | None = None
    power: float | None = None


def karcher_flow(x: Tensor, steps: int, floors: Floors) -> Tensor:
    """Where that many whole steps down the gradient take the arithmetic mean of x [B, ..., n, n],
    towards its Karcher mean. The result is a constant to autograd."""
    return _spd.apply(
        ops.karcher_flow, [x.detach()], steps, floors.root, floors.inverse_root, floors.log
    )


def flow(
    x: Tensor, steps: int, root: float | None, inverse_root: float | None, log: float | None
) -> Tensor:
    mean = x.mean(0)
    for _ in range(steps):
        start = EIGH(BOTH, mean, True)
        (whitened,) = BIMAP(ONE, x, *POWM(ONE, *start, -0.5, inverse_root), True)
        step = LOGM(ONE, whitened, log)[0].mean(0)
        (moved,) = EXPM(ONE, *EIGH(BOTH, step, False))
        (mean,) = BIMAP(ONE, moved, *POWM(ONE, *start, 0.5, root), False)
    return mean.contiguous()


def product(a: Tensor, b: Tensor) -> Tensor:
    """In float64, which neither autocast nor TF32 lowers."""
    if a.dtype != torch.float64 or b.dtype != torch.float64:
        return product(a.double(), b.double()).to(a.dtype)
    return a.bmm(b) if a.dim() == 3 and a.shape == b.shape else a @ b  # which records four steps


def kept(
    name: str, params: tuple[str, ...], forward: Any, backward: Any, shape: Any = list
) -> Operation:
    """An operator that also returns the spectrum of x. Only its first result has a gradient."""
    return Operation(
        name,
        "x",
        lambda x: [shape(x), x[:-1], x],
        "y values vectors",
        params,
        "values vectors",
        forward,
        backward,
    )


kept(
    "kept_variance", ("float? eps",), variance_forward, variance_backward, lambda x: x[1:-2]
).register()
kept("kept_powm", ("float exponent", "float? eps"), power_forward, power_backward).register()
kept("kept_expm", ("float scale",), exponential_forward, exponential_backward).register()
Operation(
    "decomposed_powm",
    "x values vectors exponent",
    lambda x, *_: x,
    forward=decomposed_forward,
    backward=decomposed_backward,
    symmetric=False,
).register()
define(
    "karcher_flow(Tensor x, int steps, float? root, float? inverse_root, float? log) -> Tensor",
    flow,
    lambda x, *_: x.new_empty(x.shape[1:]),
)
