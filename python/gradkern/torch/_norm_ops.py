"""The operators of the five norms, which all have one signature.

Each gives y and the moments. Given a `mean` and a `variance` it normalises by those, and its
moments are empty. Layer and RMS norm work along the last axis, which is the kernels' axis 1.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkern.torch._activation import ACTIVATION, activated
from gradkern.torch._formula import differentiate_with_formula, or_empty, widened
from gradkern.torch._kernel import Kernel
from gradkern.torch._layout import arranged_like
from gradkern.torch._registry import define, ops

TENSORS = "Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor? mean, Tensor? variance"
PARAMS = f"int groups, float eps, {ACTIVATION}"
TENSOR_COUNT, PARAM_COUNT = len(TENSORS.split(",")), len(PARAMS.split(","))
# As the kernels name them.
NAMES = (
    "x scale shift residual running_mean running_variance "
    "groups eps activation activation_parameters training"
)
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
        self.run_forward = Kernel(name, f"{NAMES} momentum")
        self.run_backward = Kernel(f"{name}_backward", f"dy {NAMES} moments")
        define(f"{name}({TENSORS}, {PARAMS}) -> (Tensor, Tensor)", self.kernel, self.fake)
        define(
            f"{name}_backward(Tensor dy, {TENSORS}, Tensor moments, bool[] wanted, {PARAMS}) "
            "-> (Tensor, Tensor, Tensor, Tensor)",
            self.backward_kernel,
            self.backward_fake,
        )
        self.backward_op = getattr(ops, f"{name}_backward")
        differentiate_with_formula(name, self.setup, self.backward, self.formula)

    def as_read(self, x: Tensor | None) -> Tensor | None:
        """With the channels second, as the kernels want them."""
        if x is None or self.name not in ALONG_LAST_AXIS or x.dim() <= 2:
            return x
        return x.movedim(-1, 1)

    def kernel(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        """A call that passes the dispatcher by may end with a `Running`. The operator itself cannot
        take one, since `torch.library` differentiates no operator that writes to an argument."""
        x, weight, bias, residual, mean, variance, *params = arguments
        training, momentum = mean is None, None
        if len(params) > PARAM_COUNT:
            mean, variance, momentum = params.pop()
        y = torch.empty_like(x)
        terms = (weight, bias, self.as_read(arranged_like(residual, y)), mean, variance)
        _, moments = self.run_forward(
            (self.as_read(y), training), self.as_read(x), *terms, *params, training, momentum
        )
        if momentum is not None:
            torch.autograd.graph.increment_version((mean, variance))
        return y, moments if training else y.new_empty(0, dtype=torch.float64)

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
        x, weight, bias, residual, mean, variance, moments, wanted, *params = arguments
        dx = torch.empty_like(x)
        dresidual = torch.empty_like(dx) if wanted[2] else None
        _, dweight, dbias, _ = self.run_backward(
            (self.as_read(dx), wanted[0], wanted[1], wanted[2] and self.as_read(dresidual)),
            *(self.as_read(arranged_like(dy, dx)), self.as_read(x), weight, bias),
            *(self.as_read(arranged_like(residual, dx)), mean, variance, *params),
            *((True, moments) if mean is None else (False, None)),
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
        *gradients, dresidual = self.backward_op(dy, *ctx.saved_tensors, wanted, *ctx.params)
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


NORMS = {
    name: Norm(name) for name in ("instance_norm", "group_norm", "batch_norm", *ALONG_LAST_AXIS)
}
