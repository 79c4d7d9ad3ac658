"""Registers operations with `torch.library`, and readies the tensors that are passed to them."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = Callable[..., Any]

LIBRARY = torch.library.Library("gradkern", "DEF")
ops: Any = torch.ops.gradkern


def define(schema: str, kernel: Function, fake: Function) -> None:
    """`fake` gives the shapes and strides of the results, for tracing."""
    name = "gradkern::" + LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.register_kernel(name, ["cpu", "cuda"], kernel, lib=LIBRARY)
    torch.library.register_fake(name, fake, lib=LIBRARY)


def differentiate(name: str, setup: Function | None, backward: Function) -> None:
    torch.library.register_autograd(f"gradkern::{name}", backward, setup_context=setup, lib=LIBRARY)


def forbid_second_derivative(name: str) -> None:
    """Left unregistered, the gradient of `name`'s backward would be dropped with a warning."""

    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(f"gradkern.torch.{name} has no second derivative")

    differentiate(f"{name}_backward", None, refuse)


def refuse_tangents(*tensors: Tensor | None) -> None:
    """`torch.library` has no forward mode, and would give a tangent of zero in silence."""
    for tensor in tensors:
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"gradkern.torch takes tensors, but was given a {type(tensor).__name__}"
            )
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError("gradkern.torch has no forward-mode derivatives")


def is_autocast(x: Tensor) -> bool:
    return x.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(x.device.type)


def cast(tensor: Tensor | None, dtype: torch.dtype) -> Any:
    """As autocast does: it leaves float64 and integers alone."""
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    return tensor.to(dtype)
