"""Registers operations with `torch.library`, and readies the tensors that are passed to them."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = Callable[..., Any]

LIBRARY = torch.library.Library("gradkern", "DEF")
ops: Any = torch.ops.gradkern


def in_forward_mode() -> bool:
    """A kernel cannot tell by its tensors, since `torch.func` hides their tangents from it."""
    level: int = forward_ad._current_level
    return level >= 0


def define(schema: str, kernel: Function, fake: Function) -> None:
    """`fake` gives the shapes and strides of the results, for tracing."""

    def guarded(*arguments: Any) -> Any:
        if in_forward_mode():
            # `torch.library` has none, and would give a tangent of zero in silence.
            raise NotImplementedError("gradkern.torch has no forward-mode derivatives")
        return kernel(*arguments)

    name = "gradkern::" + LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.register_kernel(name, ["cpu", "cuda"], guarded, lib=LIBRARY)
    torch.library.register_fake(name, fake, lib=LIBRARY)


def differentiate(name: str, setup: Function | None, backward: Function) -> None:
    torch.library.register_autograd(f"gradkern::{name}", backward, setup_context=setup, lib=LIBRARY)


def forbid_second_derivative(name: str) -> None:
    """Left unregistered, the gradient of `name`'s backward would be dropped with a warning."""

    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(f"gradkern.torch.{name} has no second derivative")

    differentiate(f"{name}_backward", None, refuse)


def require_tensors(*tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(
                f"gradkern.torch takes tensors, but was given a {type(tensor).__name__}"
            )


def is_autocast(x: Tensor) -> bool:
    return x.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(x.device.type)


def cast(tensor: Tensor | None, dtype: torch.dtype) -> Any:
    """As autocast does: it leaves float64 and integers alone."""
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    return tensor.to(dtype)
