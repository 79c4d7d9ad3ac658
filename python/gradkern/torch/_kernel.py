"""The way from an operator to a kernel, on which arguments go by position and no Python runs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradkern import _call, _extensions
from gradkern._libraries.torch import POOL

#: For each result, a new dense tensor for it, `True` to have one made, or `False` to skip it.
Outs = tuple[Tensor | bool, ...]

#: Whether the extension can read this PyTorch's tensors by itself. If not, they go as any array.
IS_ATTACHED = _extensions.cpu.attach(torch, POOL)


def unknown(*_: object) -> None:
    return None


# `src/pytorch.hpp` describes these three.
needs_gradient: Callable[[tuple[Any, ...]], bool | None] = (
    _extensions.cpu.needs_gradient if IS_ATTACHED else unknown
)
is_under: Callable[[Any, tuple[int, ...]], bool | None] = (
    _extensions.cpu.is_under if IS_ATTACHED else unknown
)
signature: Callable[[tuple[Any, ...], dict[str, Any]], bytes | None] = (
    _extensions.cpu.signature if IS_ATTACHED else unknown
)


def empty_cache() -> int:
    """Frees the memory that is kept for large results on the CPU, and returns its bytes."""
    return _extensions.cpu.release_results()


class Kernel:
    """An operation of the extensions. `names` gives the order of its arguments, of which the first
    is the tensor that sets the dtype and the device."""

    def __init__(self, operation: str, names: str) -> None:
        self.operation, self.names = operation, names.split()
        self.on_cpu = _extensions.cpu.bind(operation, self.names)

    @functools.cached_property
    def on_gpu(self) -> object:
        _extensions.cuda().attach(torch, 0)
        return _extensions.cuda().bind(self.operation, self.names)

    def __call__(self, outs: Outs, *arguments: Any) -> list[Any]:
        """A tensor or `None` for each of `outs`."""
        if not IS_ATTACHED:
            return self.by_keywords(outs, arguments)
        if arguments[0].is_cuda:
            return _extensions.cuda().run_bound(self.on_gpu, outs, arguments)
        return _extensions.cpu.run_bound(self.on_cpu, outs, arguments)

    def by_keywords(self, outs: Outs, arguments: tuple[Any, ...]) -> list[Any]:
        given = [out if isinstance(out, Tensor) else None for out in outs]
        wanted = [out is not False for out in outs]
        keywords = dict(zip(self.names, arguments, strict=True))
        return _call.run(self.operation, given, wanted, keywords)[0]
