"""Registers operations with `torch.library`, and readies the tensors that are passed to them."""

from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch import Tensor

from gradkern.torch import _internals
from gradkern.torch._operator import Function, Operator

LIBRARY = torch.library.Library("gradkern", "DEF")
#: Each `Operator`, by name.
ops = SimpleNamespace()
#: The most axes that a kernel takes.
MOST_AXES = 8
#: Why PyTorch keeps a call for which we cannot save what it would.
SAVED = "hooks on saved tensors, as in checkpointing, expect those that PyTorch saves"


def define(schema: str, kernel: Function, fake: Function) -> None:
    """`fake` gives the shapes and strides of the results, for tracing."""

    def guarded(*arguments: Any) -> Any:
        if _internals.in_forward_mode():
            # `torch.library` has none, and would give a tangent of zero in silence.
            raise NotImplementedError("gradkern.torch has no forward-mode derivatives")
        return kernel(*arguments)

    name = LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.register_kernel(f"gradkern::{name}", ["cpu", "cuda"], guarded, lib=LIBRARY)
    torch.library.register_fake(f"gradkern::{name}", fake, lib=LIBRARY)
    setattr(ops, name, Operator(name, guarded))


def differentiate(name: str, setup: Function, backward: Function) -> None:
    torch.library.register_autograd(f"gradkern::{name}", backward, setup_context=setup, lib=LIBRARY)
    getattr(ops, name).differentiate(setup, backward)


def differentiate_either(name: str, setup: Function, ours: Function, aten: Function) -> None:
    """As `differentiate`, with a second backward on PyTorch's operators for `needs_aten`."""

    def either(ctx: Any, *gradients: Any) -> Any:
        return (aten if needs_aten() else ours)(ctx, *gradients)

    def setup_dispatched(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        setup(ctx, inputs, output)
        # A mode that saw our forward, such as the compiler's, gets our backward too.
        ctx.derivative = ours if _internals.dispatch_modes() else either

    torch.library.register_autograd(
        f"gradkern::{name}",
        lambda ctx, *gradients: ctx.derivative(ctx, *gradients),
        setup_context=setup_dispatched,
        lib=LIBRARY,
    )
    getattr(ops, name).differentiate(setup, either)


def needs_aten() -> bool:
    """Whether a backward pass is under a mode or a transform, has tangents, or builds a graph
    that must save what PyTorch's does."""
    if torch.compiler.is_compiling():
        return False
    if _internals.dispatch_modes() or _internals.in_forward_mode() or _internals.in_transform():
        return True
    return torch.is_grad_enabled() and must_save_as_pytorch()


def must_save_as_pytorch() -> bool:
    """Checkpointing pairs the tensors that two runs save by their order alone, and a mode may
    hand just one of the runs to PyTorch. So under its hooks we save the same tensors as PyTorch,
    in the same order and shapes, even where that takes an extra step."""
    return not torch.compiler.is_compiling() and _internals.has_saved_tensor_hooks()


def forbid_second_derivative(name: str) -> None:
    """Left unregistered, the gradient of `name`'s backward would be dropped with a warning."""

    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(f"gradkern.torch.{name} has no second derivative")

    torch.library.register_autograd(f"gradkern::{name}_backward", refuse, lib=LIBRARY)


def require_tensors(*tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(
                f"gradkern.torch takes tensors, but was given a {type(tensor).__name__}"
            )


def require_number(operation: str, name: str, value: object) -> None:
    if isinstance(value, (int, float)):
        return
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{operation}: {name} is {value!r}, but must be a number")


def is_autocast(x: Tensor) -> bool:
    if x.is_cuda:
        return bool(torch.is_autocast_enabled("cuda"))
    return bool(x.is_cpu and torch.is_autocast_enabled("cpu"))


def autocast_dtype(x: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype("cuda" if x.is_cuda else "cpu")


def cast(tensor: Tensor | None, dtype: torch.dtype) -> Any:
    """As autocast does: it leaves float64 and integers alone."""
    if tensor is None or tensor.dtype in (dtype, torch.float64) or not tensor.is_floating_point():
        return tensor
    return tensor.to(dtype)
