"""Eigendecompositions, and functions of one symmetric matrix.

Matrices are [..., n, n], and without `symmetrize` only their lower triangle is read.
"""

from typing import Any, Generic, NamedTuple, Unpack

from gradkern._call import A, Array, Gradients, Outs, Wanted, one, several
from gradkern._params import SpdParams


class Spectrum(NamedTuple, Generic[A]):
    """What `eigh` returns. It may stand for x in the functions of one matrix, so that a forward and
    its backward share one decomposition."""

    values: A
    vectors: A


def matrices(x: A | Spectrum[A]) -> dict[str, Any]:
    return x._asdict() if isinstance(x, Spectrum) else {"x": x}


def eigh(x: A, *, out: Outs[A] = None, **params: Unpack[SpdParams]) -> Spectrum[A]:
    """Ascending values, and vectors as columns, each with its largest component positive."""
    return Spectrum(*several("eigh", 2, out, None, x=x, **params))


def eigh_backward(
    dvalues: A | None,
    dvectors: A | None,
    values: A,
    vectors: A,
    *,
    out: A | None = None,
    **params: Unpack[SpdParams],
) -> A:
    """Gradient of `eigh`, from its results. `None` stands for a gradient of zeros. A matrix is bad
    if tied values leave its gradient undetermined."""
    return one(
        "eigh_backward",
        out,
        values=values,
        vectors=vectors,
        dvalues=dvalues,
        dvectors=dvectors,
        **params,
    )


def generalized_eigh(
    a: A, b: Array, *, out: Outs[A] = None, **params: Unpack[SpdParams]
) -> tuple[A, A]:
    """Values and vectors with a V = b V diag(values) and Vᵀ b V = I, for positive definite b."""
    values, vectors = several("generalized_eigh", 2, out, None, a=a, b=b, **params)
    return values, vectors


def generalized_eigh_backward(
    dvalues: A | None,
    dvectors: A | None,
    a: A,
    b: Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[SpdParams],
) -> Gradients:
    """Gradients of `generalized_eigh` for a and b. `None` stands for a gradient of zeros."""
    return several(
        "generalized_eigh_backward",
        2,
        out,
        wanted,
        a=a,
        b=b,
        dvalues=dvalues,
        dvectors=dvectors,
        **params,
    )


def logm(x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]) -> A:
    """The logarithm of positive definite x."""
    return one("logm", out, **matrices(x), **params)


def logm_backward(
    dy: A, x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """Gradient of `logm`."""
    return one("logm_backward", out, dy=dy, **matrices(x), **params)


def expm(x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]) -> A:
    """The exponential of any symmetric x."""
    return one("expm", out, **matrices(x), **params)


def expm_backward(
    dy: A, x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """Gradient of `expm`."""
    return one("expm_backward", out, dy=dy, **matrices(x), **params)


def sqrtm(x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]) -> A:
    """The square root of positive semidefinite x."""
    return one("sqrtm", out, **matrices(x), **params)


def sqrtm_backward(
    dy: A, x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """Gradient of `sqrtm`."""
    return one("sqrtm_backward", out, dy=dy, **matrices(x), **params)


def invsqrtm(x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]) -> A:
    """The inverse square root of positive definite x."""
    return one("invsqrtm", out, **matrices(x), **params)


def invsqrtm_backward(
    dy: A, x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """Gradient of `invsqrtm`."""
    return one("invsqrtm_backward", out, dy=dy, **matrices(x), **params)


def reeig(x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]) -> A:
    """x with its eigenvalues raised to at least `eps`, or by default to 1e-4 times the mean
    magnitude of its diagonal."""
    return one("reeig", out, **matrices(x), **params)


def reeig_backward(
    dy: A, x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """Gradient of `reeig`."""
    return one("reeig_backward", out, dy=dy, **matrices(x), **params)


def logeig(x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]) -> A:
    """The logarithm of `reeig(x)`. Without `eps`, a positive definite x gets no floor."""
    return one("logeig", out, **matrices(x), **params)


def logeig_backward(
    dy: A, x: A | Spectrum[A], *, out: A | None = None, **params: Unpack[SpdParams]
) -> A:
    """Gradient of `logeig`."""
    return one("logeig_backward", out, dy=dy, **matrices(x), **params)


def powm(
    x: A | Spectrum[A],
    exponent: float | Array,
    *,
    out: A | None = None,
    **params: Unpack[SpdParams],
) -> A:
    """Positive definite x to the power `exponent`, which broadcasts with the leading axes."""
    return one("powm", out, **matrices(x), exponent=exponent, **params)


def powm_backward(
    dy: A,
    x: A | Spectrum[A],
    exponent: float | Array,
    *,
    wanted: Wanted = None,
    out: Outs[A] = None,
    **params: Unpack[SpdParams],
) -> Gradients:
    """Gradients of `powm` for x and the exponent."""
    return several(
        "powm_backward", 2, out, wanted, dy=dy, **matrices(x), exponent=exponent, **params
    )
