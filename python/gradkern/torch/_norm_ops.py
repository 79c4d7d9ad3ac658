"""The operators of the five norms, which all have one signature.

Each gives y and the moments. Given a `mean` and a `variance` it normalises by those, and its
moments are empty. Layer and RMS norm work along the last axis, which is the kernels' axis 1.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkern import _call
from gradkern._libraries.base import note_write
from gradkern.torch._activation import ACTIVATION, activated
from gradkern.torch._formula import differentiate_with_formula, or_empty, widened
from gradkern.torch._layout import allocate_like, arranged_like
from gradkern.torch._registry import define, ops

TENSORS = "Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor? mean, Tensor? variance"
PARAMS = f"int groups, float eps, {ACTIVATION}"
TENSOR_COUNT, PARAM_COUNT = len(TENSORS.split(",")), len(PARAMS.split(","))
ALONG_LAST_AXIS = ("layer_norm", "rms_norm")

#: The running mean and variance that a call is to update, and the momentum.
Running = tuple[Tensor, Tensor, float]


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """[..., C], with an axis of size 1 for each spatial axis of x."""
    return values.reshape(*values.shape, *[1] * (x.dim() - 2))


def standardized(name: str, x: Tensor, groups: int, eps: float) -> Tensor:
    """By PyTorch's operators, and by the moments of x itself."""
    sets = x.unflatten(1, (groups, x.shape[1] // groups)) if name == "group_norm" else x
    axes = [*range(2, sets.dim()), *([0] if name == "batch_norm" else [])]
    if name in ALONG_LAST_AXIS:
        axes = [-1]
    if name != "rms_norm":
        sets = sets - sets.mean(axes, keepdim=True)
    return (sets * (sets.square().mean(axes, keepdim=True) + eps).rsqrt()).reshape(x.shape)


def affine(name: str, u: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        u = u * (weight if name in ALONG_LAST_AXIS else per_channel(weight, u))
    if bias is not None:
        u = u + (bias if name in ALONG_LAST_AXIS else per_channel(bias, u))
    return u


class Norm:
    def __init__(self, name: str) -> None:
        self.name = name
        define(f"{name}({TENSORS}, {PARAMS}) -> (Tensor, Tensor)", self.kernel, self.fake)
        define(
            f"{name}_backward(Tensor dy, {TENSORS}, Tensor moments, bool[] wanted, {PARAMS}) "
            "-> (Tensor, Tensor, Tensor, Tensor)",
            self.backward_kernel,
            self.backward_fake,
        )
        differentiate_with_formula(name, self.setup, self.backward, self.formula)

    def with_channels_second(self, x: Tensor | None) -> Tensor | None:
        if x is None or self.name not in ALONG_LAST_AXIS or x.dim() <= 2:
            return x
        return x.movedim(-1, 1)

    def keywords(self, arguments: Sequence[Any], result: Tensor) -> dict[str, Any]:
        x, weight, bias, residual, mean, variance, groups, eps, kind, parameters = arguments
        return {
            "x": self.with_channels_second(x),
            "scale": weight,
            "shift": bias,
            "residual": self.with_channels_second(arranged_like(residual, result)),
            "running_mean": mean,
            "running_variance": variance,
            "training": mean is None,
            "groups": groups,
            "eps": eps,
            "activation": kind,
            "activation_parameters": parameters,
        }

    def kernel(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        """A call that passes the dispatcher by may end with a `Running`. The operator itself cannot
        take one, since `torch.library` differentiates no operator that writes to an argument."""
        y = allocate_like(arguments[0])
        keywords = self.keywords(arguments[: TENSOR_COUNT + PARAM_COUNT], y)
        mean = variance = None
        if len(arguments) > TENSOR_COUNT + PARAM_COUNT:
            mean, variance, momentum = arguments[-1]
            keywords.update(running_mean=mean, running_variance=variance, momentum=momentum)
        outs, wanted = (self.with_channels_second(y), None), (True, keywords["training"])
        (_, moments), _ = _call.run(self.name, outs, wanted, keywords)
        note_write(mean)
        note_write(variance)
        return y, y.new_empty(0, dtype=torch.float64) if moments is None else moments

    def fake(self, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
        mean, _, groups = arguments[3:6]
        if mean is not None:
            sizes = [0]
        elif self.name in ALONG_LAST_AXIS:
            sizes = [*x.shape[:-1], 2]
        else:
            samples = 1 if self.name == "batch_norm" else x.shape[0]
            sizes = [samples, groups if self.name == "group_norm" else x.shape[1], 2]
        return torch.empty_like(x), x.new_empty(sizes, dtype=torch.float64)

    def backward_kernel(self, dy: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        tensors, (moments, wanted, *params) = arguments[:TENSOR_COUNT], arguments[TENSOR_COUNT:]
        dx = allocate_like(tensors[0])
        dresidual = allocate_like(dx) if wanted[2] else None
        keywords = {
            "dy": self.with_channels_second(arranged_like(dy, dx)),
            **self.keywords((*tensors, *params), dx),
        }
        keywords["moments"] = moments if keywords["training"] else None
        outs = (self.with_channels_second(dx), None, None, self.with_channels_second(dresidual))
        (_, dweight, dbias, _), _ = _call.run(
            f"{self.name}_backward", outs, (True, *wanted), keywords
        )
        return or_empty((dx, dweight, dbias, dresidual), dx)

    def backward_fake(self, _: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        (x, weight, bias), wanted = arguments[:3], arguments[TENSOR_COUNT + 1]
        dweight = weight.new_empty(weight.shape) if wanted[0] else None
        dbias = bias.new_empty(bias.shape) if wanted[1] else None
        dresidual = torch.empty_like(x) if wanted[2] else None
        return or_empty((torch.empty_like(x), dweight, dbias, dresidual), x)

    def setup(self, ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(*inputs[:TENSOR_COUNT], output[1])
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)
        ctx.params = inputs[TENSOR_COUNT : TENSOR_COUNT + PARAM_COUNT]

    def backward(self, ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        needs, has_slope = ctx.needs_input_grad, ctx.params[2] != "identity"
        wanted = [needs[1], needs[2], needs[3] and has_slope]
        op = getattr(ops, f"{self.name}_backward")
        *gradients, dresidual = op(dy, *ctx.saved_tensors, wanted, *ctx.params)
        return *gradients, dresidual if has_slope else dy

    def formula(self, params: Sequence[Any], *saved: Any) -> Tensor:
        x, weight, bias, residual, mean, variance, _ = saved
        groups, eps, kind, parameters = params
        if mean is None:
            u = standardized(self.name, widened(x), groups, eps)
        else:
            factor = (widened(variance) + eps).rsqrt()
            u = (widened(x) - per_channel(mean, x)) * per_channel(factor, x)
        return activated(affine(self.name, u, weight, bias), residual, kind, parameters).to(x.dtype)


for kind_of_norm in ("instance_norm", "group_norm", "batch_norm", *ALONG_LAST_AXIS):
    Norm(kind_of_norm)
