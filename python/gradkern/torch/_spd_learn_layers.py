"""What each layer of spd_learn computes, on our kernels, with its floors and its statistics.

A function here may decline a call, by returning the reason or by raising. So it changes the layer's
running statistics only after all that can fail. As in spd_learn, they are replaced, not written to.
"""

import dataclasses
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import gradkern
from gradkern.torch import _spd
from gradkern.torch._cayley import cayley, is_cayley
from gradkern.torch._decomposed import Centred, Floors, exponential, karcher_flow, power, product
from gradkern.torch._formula import gradients_by_formula, is_plain_backward
from gradkern.torch._kernel import Kernel
from gradkern.torch._operator import as_function
from gradkern.torch._registry import ops
from gradkern.torch._spd_ops import floored
from gradkern.torch._spdnet import upper_triangle

# spd_learn decomposes the lower triangle, where `gradkern.torch` takes the symmetric part.
for name in ("reeig", "logeig"):
    dataclasses.replace(floored(name), name=f"lower_{name}", symmetric=False).register()

BIMAP = Kernel("bimap", "x w")
BIMAP_BACKWARD = Kernel("bimap_backward", "dy x w")
GEODESIC = Kernel("geodesic", "start end t")
ASYMMETRIC = "its input is not a batch of symmetric matrices"


def settings() -> Any:
    """Read at each call, since spd_learn lets a program change them."""
    return sys.modules["spd_learn.functional.numerical"]


def floor_of(name: str, x: Tensor) -> float:
    return float(settings().get_epsilon(x.dtype, f"eigval_{name}"))


def floors_of(x: Tensor) -> Floors:
    return Floors(*(floor_of(name, x) for name in ("sqrt", "inv_sqrt", "log", "power")))


def seems_symmetric(x: Tensor) -> bool:
    """Judges by the first matrix, to rounding. Reading them all would cost as much as the layer."""
    if x.dim() < 2 or x.shape[-1] != x.shape[-2]:
        return False
    first = x.detach()[(0,) * (x.dim() - 2)]
    if torch.equal(first, first.mT):
        return True
    return bool((first - first.mT).norm() <= 1e3 * torch.finfo(x.dtype).eps * first.norm())


def congruence_forward(ctx: Any, x: Tensor, a: Tensor) -> Tensor:
    ctx.save_for_backward(x, a)
    ctx.params = None
    y: Tensor = BIMAP((True,), x, a)[0]
    return y


def congruence_backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    """spd_learn's is two products, so its dx is symmetric only where dy is."""
    wanted = ctx.needs_input_grad
    if is_plain_backward(dy) and (not wanted[0] or torch.equal(dy, dy.mT)):
        return tuple(BIMAP_BACKWARD(wanted, dy, *ctx.saved_tensors))
    return tuple(gradients_by_formula(lambda _, x, a: a @ x @ a.mT, ctx, dy))


def covariance_forward(ctx: Any, x: Tensor, assume_centered: bool, unbiased: bool) -> Tensor:
    ctx.save_for_backward(x)
    ctx.params = {"assume_centered": assume_centered, "unbiased": unbiased}
    return gradkern.covariance(x, **ctx.params)


def covariance_formula(params: dict[str, bool], x: Tensor) -> Tensor:
    z = x if params["assume_centered"] else x - x.mean(-1, keepdim=True)
    return z @ z.mT / (x.shape[-1] - params["unbiased"])


def covariance_backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    if is_plain_backward(dy):
        return gradkern.covariance_backward(dy, *ctx.saved_tensors, **ctx.params), None, None
    return *gradients_by_formula(covariance_formula, ctx, dy), None, None


# Unlike our own operators, these two have second derivatives, as spd_learn's do.
congruence: Callable[..., Tensor] = as_function(
    "congruence", congruence_forward, congruence_backward
)
covariance: Callable[..., Tensor] = as_function(
    "cov_layer", covariance_forward, covariance_backward
)


def logarithm(x: Tensor) -> Tensor:
    floor = floor_of("log", x)
    y, levels, _ = ops.lower_logeig(x, floor)
    if (
        settings().numerical_config.warn_on_clamp
        and (least := float(levels.detach().select(-1, 1).min())) < floor
    ):
        warnings.warn(
            f"An eigenvalue of {least:.2e} is under spd_learn's floor for a logarithm, {floor:.2e}",
            stacklevel=2,
        )
    result: Tensor = y
    return result


def parametrization_of(layer: Any, name: str) -> tuple[Any, Tensor] | None:
    """The one module that computes that attribute, and its parameter, if there is such a one."""
    try:
        steps = layer.parametrizations[name]
        (step,) = steps
        return step, steps.original
    except (AttributeError, KeyError, ValueError):
        return None


def cov_layer(layer: Any, x: Tensor) -> Tensor | str:
    method = layer._method.__name__
    if method == "cross_covariance":
        if x.dim() < 3:
            return "its input has no axis of frequencies"
        x = x.flatten(-3, -2)
    centres = method in ("covariance", "sample_covariance")
    y = covariance(x, not centres, method == "sample_covariance")
    return y.to(device=layer._device, dtype=layer._dtype)


def bimap(layer: Any, x: Tensor) -> Tensor | str:
    if not seems_symmetric(x):
        return ASYMMETRIC
    if layer.increase_dim is not None:
        x = layer.increase_dim(x)
    step = parametrization_of(layer, "weight")
    weight = cayley(step[1], step[0].base) if step and is_cayley(*step) else layer.weight
    return congruence(x, weight.mT)


def reeig(layer: Any, x: Tensor) -> Tensor:
    floor = floor_of("clamp", x) if layer._use_dynamic_threshold else layer.threshold_.to(x.dtype)
    y: Tensor = ops.lower_reeig(x, float(floor))[0]
    return y


def logeig(layer: Any, x: Tensor) -> Tensor:
    y = logarithm(x)
    if layer.upper:
        y = upper_triangle(y)
    elif layer.flatten:
        y = y.flatten(-2)
    return y.to(device=layer.device)


def expeig(layer: Any, x: Tensor) -> Tensor | str:
    if layer.upper:
        x = sys.modules["spd_learn.functional"].vec_to_sym(x)
    elif layer.flatten:
        if (n := math.isqrt(x.shape[-1])) ** 2 != x.shape[-1]:
            return "its input is no flattened square"
        x = x.unflatten(-1, (n, n))
    return exponential(x)[0].to(device=layer.device) if seems_symmetric(x) else ASYMMETRIC


def definite_parameter(_: Any, x: Tensor) -> Tensor:
    return exponential(x)[0]


def residual(layer: Any, x: Tensor, y: Tensor) -> Tensor:
    return exponential(logarithm(x) + logarithm(y))[0].to(device=layer.device, dtype=layer.dtype)


def batch_mean(layer: Any, x: Tensor, floors: Floors) -> Tensor:
    return karcher_flow(x, layer.n_iter, floors).unsqueeze(0)


def moved_mean(layer: Any, mean: Tensor) -> Tensor:
    running: Tensor = GEODESIC((True,), layer.running_mean, mean, layer.momentum)[0]
    return running


def root_of_bias(layer: Any, floor: float | None) -> Tensor | None:
    """The root of an exponential takes one decomposition, unless it reaches the floor."""
    definite = sys.modules["spd_learn.modules"].SymmetricPositiveDefinite
    step = parametrization_of(layer, "bias")
    if step and type(step[0]) is definite and step[0].mapping == "exp":
        root, log_roots = exponential(step[1], 0.5)
        if floor is None or 2 * float(log_roots.min()) > math.log(floor):
            return root
    return None if (bias := layer.bias) is None else power(bias, 0.5, floor)


def mean_norm(layer: Any, x: Tensor) -> Tensor | str:
    if x.dim() < 3 or not seems_symmetric(x):
        return ASYMMETRIC
    floors = floors_of(x)
    mean = batch_mean(layer, x, floors) if layer.training else layer.running_mean
    carry = power(mean, -0.5, floors.inverse_root)
    if (root := root_of_bias(layer, floors.root)) is not None:
        carry = product(root, carry)
    y = congruence(x, carry)
    if layer.training:
        layer.running_mean = moved_mean(layer, mean)
    return y


def floored_power(x: Centred, exponent: Tensor, floor: float | None) -> Tensor:
    """In spd_learn, the eigenvalues at the floor add nothing to the exponent's gradient."""
    y = x.power(exponent, floor)
    if floor is None or not exponent.requires_grad or float(x.values.min()) >= floor:
        return y
    projector = product(x.vectors * (x.values < floor).unsqueeze(-2), x.vectors.mT)
    level = floor ** exponent[..., None, None]
    return y + (level.detach() - level) * projector


def mean_and_variance_norm(layer: Any, x: Tensor) -> Tensor | str:
    if x.dim() < 3 or not seems_symmetric(x):
        return ASYMMETRIC
    floors = floors_of(x)
    mean = batch_mean(layer, x, floors) if layer.training else layer.running_mean
    centred = Centred(congruence(x, power(mean, -0.5, floors.inverse_root)), floors.log)
    variance = centred.variance.view(1, *x.shape[1:-2], 1) if layer.training else layer.running_var
    weight = layer.weight
    exponent = (1.0 if weight is None else weight) * (variance + layer.eps).rsqrt()
    y = floored_power(centred, exponent.squeeze(-1), floors.power)
    if (root := root_of_bias(layer, floors.root)) is not None:
        y = congruence(y, root)
    if layer.training:
        layer.running_mean = moved_mean(layer, mean)
        layer.running_var = moved(layer, layer.running_var, variance.detach())
    return y


def moved(layer: Any, running: Tensor, own: Tensor) -> Tensor:
    result: Tensor = running + layer.momentum * (own - running)
    return result


def lie_norm(layer: Any, x: Tensor) -> Tensor | str:
    if x.dim() < 3 or not seems_symmetric(x):
        return ASYMMETRIC
    return (log_euclidean_norm if layer.metric == "LEM" else affine_invariant_norm)(layer, x)


def lie_scale(layer: Any, x: Tensor, measure: Callable[[], Tensor]) -> tuple[Tensor | None, Tensor]:
    """The factor of the centred matrices' logarithms, and the variance that it comes from. A batch
    of one is not scaled."""
    if layer.training and len(x) == 1:
        return None, layer.running_var
    variance = measure().detach() if layer.training else layer.running_var
    return layer.shift * (variance + layer.eps).rsqrt(), variance


def log_euclidean_norm(layer: Any, x: Tensor) -> Tensor:
    logs = logarithm(x)
    mean = logs.detach().mean(0, keepdim=True) if layer.training else layer.running_mean
    centred = logs - mean

    def measure() -> Tensor:
        traces = centred.diagonal(dim1=-2, dim2=-1).sum(-1)
        squares: Tensor = layer.alpha * centred.square().sum((-2, -1)) + layer.beta * traces**2
        return squares.mean()

    factor, variance = lie_scale(layer, x, measure)
    y = exponential((centred if factor is None else factor * centred) + logarithm(layer.bias))[0]
    if layer.training:
        layer.running_mean = moved(layer, layer.running_mean, mean)
        layer.running_var = moved(layer, layer.running_var, variance)
    return y


def affine_invariant_norm(layer: Any, x: Tensor) -> Tensor:
    floors = floors_of(x)

    def deformed(matrices: Tensor, exponent: float) -> Tensor:
        return matrices if exponent == 1 else power(matrices, exponent, floors.power)

    x, bias = deformed(x, layer.theta), deformed(layer.bias, layer.theta)
    mean = batch_mean(layer, x, floors) if layer.training else layer.running_mean
    if layer.congruence == "cholesky":
        whitener, colouring = torch.linalg.cholesky(mean).inverse(), torch.linalg.cholesky(bias)
    else:
        whitener, colouring = power(mean, -0.5, floors.inverse_root), power(bias, 0.5, floors.root)
    centred = Centred(congruence(x, whitener), floors.log)

    def measure() -> Tensor:
        variance: Tensor = layer.alpha * centred.variance.mean()
        if layer.beta != 0:
            variance = variance + layer.beta * centred.values.log().sum(-1).square().mean()
        return variance / float(layer.theta) ** 2

    factor, variance = lie_scale(layer, x, measure)
    y = centred.x if factor is None else centred.power(factor, floors.log)
    # Only spd_learn's congruence by Cholesky's factor takes the symmetric part of its gradient.
    recolour = _spd.bimap if layer.congruence == "cholesky" else congruence
    y = deformed(recolour(y, colouring), 1 / layer.theta)
    if layer.training:
        layer.running_mean = moved_mean(layer, mean)
        layer.running_var = moved(layer, layer.running_var, variance)
    return y


def with_autograd(layer: Any) -> str | None:
    return "it asks for autograd through eigh" if layer.autograd_ else None


def with_softplus(layer: Any) -> str | None:
    return None if layer.mapping == "exp" else f"gradkern has no matrix {layer.mapping}"


def with_log_cholesky(layer: Any) -> str | None:
    return "its metric, LCM, needs no eigenvalues" if layer.metric == "LCM" else None


class Counterpart(NamedTuple):
    forward: Callable[..., Tensor | str]
    #: Gives the reason for which a layer with these options stays spd_learn's, if there is one.
    obstacle: Callable[[Any], str | None] = lambda _: None
    #: The methods that `forward` stands for, and that a subclass must not override.
    replaces: frozenset[str] = frozenset({"forward"})


LIE_STEPS = "forward _deform _inv_deform _translate _frechet_mean _scale _update_running_stats"

#: By the name of spd_learn's class.
COUNTERPARTS = {
    "CovLayer": Counterpart(cov_layer),
    "BiMap": Counterpart(bimap),
    "ReEig": Counterpart(reeig, with_autograd, frozenset({"forward", "_get_threshold"})),
    "LogEig": Counterpart(logeig, with_autograd),
    "ExpEig": Counterpart(expeig, with_autograd),
    "SymmetricPositiveDefinite": Counterpart(definite_parameter, with_softplus),
    "LogEuclideanResidual": Counterpart(residual),
    "SPDBatchNormMean": Counterpart(mean_norm),
    "SPDBatchNormMeanVar": Counterpart(mean_and_variance_norm),
    "SPDBatchNormLie": Counterpart(lie_norm, with_log_cholesky, frozenset(LIE_STEPS.split())),
}
