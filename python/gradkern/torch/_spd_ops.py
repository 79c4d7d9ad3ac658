"""The table of SPD operations, and the one way in which they are all registered."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import gradkern
from gradkern.torch._kernel import Kernel
from gradkern.torch._operator import Function
from gradkern.torch._registry import define, differentiate, forbid_second_derivative, ops


@dataclasses.dataclass(frozen=True)
class Operation:
    """Registers `name(*inputs, *params)` and its backward, which takes the gradients of the
    results, then the `saved` ones of the inputs and results, `wanted`, and the parameters. That
    returns a tensor for each input, since vmap takes no list. One that is not wanted is empty."""

    name: str
    inputs: str
    shapes: Function  #: from the inputs' shapes, to the result's or a list of the results'
    results: str = "y"
    params: Sequence[str] = ("float? eps",)
    saved: str | None = None  #: the inputs, by default
    forward: Function | None = None  #: the function of that name in `gradkern`, by default
    backward: Function | None = None
    symmetric: bool = True  #: whether any input is a symmetric matrix
    keeps_spectrum: bool = False  #: whether f64 levels, and vectors, follow y for the backward only

    def keywords(self, values: Sequence[Any]) -> dict[str, Any]:
        given = {param.split()[1]: value for param, value in zip(self.params, values, strict=True)}
        # The kernels' gradient is that of a function of (x + xᵀ) / 2.
        return given | {"symmetrize": True} if self.symmetric else given

    def register(self) -> None:
        inputs, results = self.inputs.split(), self.results.split()
        saved = (self.saved or self.inputs).split()
        count = len(inputs)
        forward = self.forward or getattr(gradkern, self.name)
        backward = self.backward or getattr(gradkern, f"{self.name}_backward")

        def forward_kernel(*given: Any) -> Any:
            y = forward(*given[:count], **self.keywords(given[count:]))
            return tuple(y) if len(results) > 1 else y

        def forward_fake(*given: Any) -> Any:
            shapes = self.shapes(*(x if x is None else x.shape for x in given[:count]))
            if len(results) == 1:
                return given[0].new_empty(shapes)
            fakes = [given[0].new_empty(shape) for shape in shapes]
            if self.keeps_spectrum:
                fakes[1] = fakes[1].double()
            return tuple(fakes)

        def split(given: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Any, Sequence[Any]]:
            end = len(results) + len(saved)
            return given[: len(results)], given[len(results) : end], given[end], given[end + 1 :]

        def backward_kernel(*given: Any) -> Any:
            dys, tensors, wanted, params = split(given)
            keywords = self.keywords(params) | ({"wanted": wanted} if count > 1 else {})
            gradients = backward(*dys, *tensors, **keywords)
            if count == 1:
                return gradients
            return tuple(tensors[0].new_empty(0) if dx is None else dx for dx in gradients)

        def backward_fake(*given: Any) -> Any:
            _, tensors, wanted, _ = split(given)
            known = dict(zip(saved, tensors, strict=True))
            # An input that is not saved has the shape of its eigenvectors.
            likes = [known[name if name in known else "vectors"] for name in inputs]
            fakes = tuple(
                x.new_empty(x.shape) if wish else tensors[0].new_empty(0)
                for x, wish in zip(likes, wanted, strict=True)
            )
            return fakes if count > 1 else fakes[0]

        def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            tensors = (*inputs[:count], *(output if len(results) > 1 else [output]))
            known = dict(zip(self.inputs.split() + results, tensors, strict=True))
            ctx.save_for_backward(*(known[name] for name in saved))
            ctx.set_materialize_grads(False)
            ctx.params = inputs[count:]

        def gradients(ctx: Any, *dys: Tensor | None) -> tuple[Any, ...]:
            if all(dy is None for dy in dys):
                return (None,) * len(ctx.needs_input_grad)
            wanted = list(ctx.needs_input_grad[:count])
            op = getattr(ops, f"{self.name}_backward")
            found = op(*dys, *ctx.saved_tensors, wanted, *ctx.params)
            found = found if count > 1 else [found]
            return tuple(found[k] if wish else None for k, wish in enumerate(ctx.needs_input_grad))

        def schema(name: str, arguments: list[str], returns: int) -> str:
            returned = "Tensor" if returns == 1 else f"({', '.join(['Tensor'] * returns)})"
            return f"{name}({', '.join([*arguments, *self.params])}) -> {returned}"

        def typed(names: list[str]) -> list[str]:
            return [f"Tensor{'?' if name == 'weights' else ''} {name}" for name in names]

        incoming = [f"Tensor? d{name}" for name in results]
        define(schema(self.name, typed(inputs), len(results)), forward_kernel, forward_fake)
        define(
            schema(f"{self.name}_backward", [*incoming, *typed(saved), "bool[] wanted"], count),
            backward_kernel,
            backward_fake,
        )
        differentiate(self.name, setup, gradients)
        forbid_second_derivative(self.name)


Sizes = Sequence[int]


def batch(*shapes: Sizes) -> list[int]:
    return list(torch.broadcast_shapes(*(shape[:-2] for shape in shapes)))


def matrix(*shapes: Sizes) -> list[int]:
    return [*batch(*shapes), *shapes[0][-2:]]


def pairs(a: Sizes, b: Sizes) -> list[int]:
    return [*batch(a[:-1], b[:-1]), a[-3], b[-3]]


def mean(x: Sizes, weights: Sizes | None) -> list[int]:
    return [*torch.broadcast_shapes(x[:-3], () if weights is None else weights[:-1]), *x[-2:]]


def direct(operation: str, tensors: str, results: int = 1) -> Function:
    """Stands for `gradkern.<operation>` on those tensors, and spares the layers of a small network
    the time that it takes to export them."""
    kernel = functools.cache(lambda *keywords: Kernel(operation, " ".join([tensors, *keywords])))

    def call(*given: Any, wanted: Sequence[bool] = (True,) * results, **keywords: Any) -> Any:
        found = kernel(*keywords)(tuple(wanted), *given, *keywords.values())
        return found if results > 1 else found[0]

    return call


def floored(name: str) -> Operation:
    """SPDNet's hot layers also return a spectrum, so that the backward need not find one. No caller
    sees it. Marked as non-differentiable, it would make a second derivative zero in silence."""

    backward = direct(f"{name}_backward", "dy levels vectors")
    return Operation(
        name,
        "x",
        lambda x: [x, [*x[:-1], 3], x],
        results="y levels vectors",
        saved="levels vectors",
        forward=direct(name, "x", 3),
        backward=lambda dy, _, __, *spectrum, **keywords: backward(dy, *spectrum, **keywords),
        keeps_spectrum=True,
    )


def power_backward(dy: Tensor, x: Tensor, exponent: Tensor, **keywords: Any) -> tuple[Any, ...]:
    dx, dexponent = gradkern.powm_backward(dy, x, exponent.item(), **keywords)
    return dx, None if dexponent is None else dexponent.to(exponent).view(exponent.shape)


def with_shrinkage(function: Function) -> Function:
    """A schema has no type for a number or a word."""
    return lambda *tensors, amount, estimator, **rest: function(
        *tensors, shrinkage=amount if estimator is None else estimator, **rest
    )


def without_limits(backward: Function) -> Function:
    """A mean's backward does not iterate."""
    return lambda *tensors, max_iterations, tolerance, **rest: backward(*tensors, **rest)


ESTIMATE = ("float amount", "str? estimator", "str target", "bool assume_centered", "bool unbiased")
IN_METRIC = ("float? eps", "str metric")
LIMITS = ("int? max_iterations", "float tolerance")

OPERATIONS = [
    Operation(
        "covariance",
        "signals",
        lambda x: [*x[:-1], x[-2]],
        params=ESTIMATE,
        forward=with_shrinkage(gradkern.covariance),
        backward=with_shrinkage(gradkern.covariance_backward),
        symmetric=False,
    ),
    Operation("eigh", "x", lambda x: [x[:-1], x], "values vectors", (), saved="values vectors"),
    Operation(
        "generalized_eigh", "a b", lambda a, b: [matrix(a, b)[:-1], matrix(a, b)], "values vectors"
    ),
    Operation("logm", "x", matrix),
    Operation("expm", "x", matrix, params=()),
    Operation("sqrtm", "x", matrix),
    Operation("invsqrtm", "x", matrix),
    floored("reeig"),
    floored("logeig"),
    Operation(
        "powm",
        "x exponent",
        lambda x, _: x,
        forward=lambda x, exponent, **keywords: gradkern.powm(x, exponent.item(), **keywords),
        backward=power_backward,
    ),
    Operation(
        "bimap",
        "x w",
        lambda x, w: [*batch(x, w), w[-2], w[-2]],
        params=(),
        forward=direct("bimap", "x w"),
        backward=direct("bimap_backward", "dy x w", 2),
    ),
    Operation("spd_batch_norm", "x mean bias", matrix),
    Operation("log_map", "base x", matrix, params=IN_METRIC),
    Operation("exp_map", "base v", matrix, params=IN_METRIC),
    Operation("parallel_transport", "start end v", matrix),
    Operation(
        "geodesic",
        "start end t",
        lambda a, b, t: matrix(a, b, [*t, 1, 1]),
        params=IN_METRIC,
        forward=direct("geodesic", "start end t"),
    ),
    Operation(
        "tangent_space",
        "base x",
        lambda a, x: [*batch(a, x), x[-1] * (x[-1] + 1) // 2],
        params=IN_METRIC,
    ),
    Operation(
        "untangent_space", "base vector", lambda base, v: matrix(base, [*v, 1]), params=IN_METRIC
    ),
    Operation("spd_distance", "a b", batch, params=IN_METRIC),
    Operation("spd_squared_distance", "a b", batch, params=IN_METRIC),
    Operation("spd_pairwise_distance", "a b", pairs, params=IN_METRIC),
    Operation("spd_pairwise_squared_distance", "a b", pairs, params=IN_METRIC),
    Operation("log_euclidean_distance", "a b", batch),
    Operation(
        "karcher_mean",
        "x weights",
        mean,
        params=(*LIMITS, "float? eps"),
        saved="x y weights",
        backward=without_limits(gradkern.karcher_mean_backward),
    ),
    Operation(
        "spd_mean",
        "x weights",
        mean,
        params=(*LIMITS, *IN_METRIC),
        saved="x y weights",
        backward=without_limits(gradkern.spd_mean_backward),
    ),
    Operation("log_euclidean_mean", "x weights", mean, saved="x y weights"),
    Operation("stiefel_project", "w g", matrix, params=(), symmetric=False),
    Operation(
        "stiefel_retract",
        "w step",
        matrix,
        params=(),
        symmetric=False,
        forward=direct("stiefel_retract", "w v"),
        backward=direct("stiefel_retract_backward", "dy w v", 2),
    ),
]

for operation in OPERATIONS:
    operation.register()
