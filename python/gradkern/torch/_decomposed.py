"""Functions of a matrix that share one decomposition, with each other and with their gradients."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import gradkern
from gradkern import Spectrum
from gradkern.torch import _spd
from gradkern.torch._registry import ops
from gradkern.torch._spd_ops import Operation

# In these operators the whole gradient goes to x, which no kernel reads, and none to its spectrum.


def power(_: Tensor, values: Tensor, vectors: Tensor, exponent: Tensor, **keywords: Any) -> Tensor:
    return gradkern.powm(Spectrum(values, vectors), exponent, **keywords)


def power_backward(
    dy: Tensor,
    _: Tensor,
    values: Tensor,
    vectors: Tensor,
    exponent: Tensor,
    *,
    wanted: list[bool],
    **keywords: Any,
) -> tuple[Any, ...]:
    dx, dexponent = gradkern.powm_backward(
        dy, Spectrum(values, vectors), exponent, wanted=(wanted[0], wanted[3]), **keywords
    )
    return dx, None, None, dexponent


def exponential(_: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    return gradkern.expm(Spectrum(values, vectors))


def exponential_backward(
    dy: Tensor, _: Tensor, values: Tensor, vectors: Tensor, **__: Any
) -> tuple[Any, ...]:
    return gradkern.expm_backward(dy, Spectrum(values, vectors)), None, None


Operation(
    "decomposed_powm",
    "x values vectors exponent",
    lambda x, *_: x,
    forward=power,
    backward=power_backward,
    symmetric=False,
).register()
Operation(
    "decomposed_expm",
    "x values vectors",
    lambda x, *_: x,
    params=(),
    forward=exponential,
    backward=exponential_backward,
    symmetric=False,
).register()


def number_like(x: Tensor, number: float) -> Tensor:
    return x.new_full((), number, dtype=torch.promote_types(x.dtype, torch.float32))


class Decomposed:
    """Symmetric matrices [..., n, n], and their spectra. `values` has a gradient."""

    def __init__(self, x: Tensor) -> None:
        self.values, vectors = _spd.eigh(x)
        self.x, self.vectors = x, vectors.detach()

    def power(self, exponent: float | Tensor, eps: float | None = None) -> Tensor:
        """`exponent` broadcasts to the leading axes, and `eps` floors the eigenvalues."""
        if not isinstance(exponent, Tensor):
            exponent = number_like(self.x, exponent)
        return _spd.apply(ops.decomposed_powm, [*self.operands(), exponent], eps)

    def exp(self) -> Tensor:
        return _spd.apply(ops.decomposed_expm, self.operands())

    def squared_distance_to_identity(self, eps: float | None = None) -> Tensor:
        values = self.values if eps is None else self.values.clamp(min=eps)
        return values.log().square().sum(-1)

    def operands(self) -> list[Tensor]:
        return [self.x, self.values.detach(), self.vectors]


class Floors(NamedTuple):
    """The least eigenvalue that each function sees."""

    root: float | None = None
    inverse_root: float | None = None
    log: float | None = None
    power: float | None = None


def karcher_flow(x: Tensor, steps: int, floors: Floors) -> Tensor:
    """Where that many whole steps down the gradient take the arithmetic mean of x [B, ..., n, n],
    towards its Karcher mean. The result is a constant to autograd."""
    x = x.detach()
    mean = x.mean(0)
    for _ in range(steps):
        start = Decomposed(mean)
        whitened = _spd.bimap(x, start.power(-0.5, floors.inverse_root))
        step = _spd.logm(whitened, eps=floors.log).mean(0)
        mean = _spd.bimap(_spd.expm(step), start.power(0.5, floors.root))
    return mean


def product(a: Tensor, b: Tensor) -> Tensor:
    """In float64, which neither autocast nor TF32 lowers."""
    return (a.double() @ b.double()).to(a.dtype)
