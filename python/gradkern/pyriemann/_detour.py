"""Sends the calls of one function to a route, and on to its own code if the route declines.

A detour swaps the function's code, and rebinds no name. So it reaches every module, dispatch table,
partial and estimator that holds the function, whenever that was made. The function also still
pickles by its own name, and no pickle mentions gradkern.
"""

import inspect
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from gradkern.pyriemann._fingerprint import Fingerprint

#: Takes the `Detour`, and then the function's arguments. It has two ways to decline:
#: - `None` runs the function's own code, whose calls may take other routes. That suits an option
#:   which gradkern lacks, or a size at which it is slower.
#: - A `ValueError`, `TypeError` or `LinAlgError` runs it with all routes closed, which suits data
#:   that gradkern refuses. Then even the rounding is pyRiemann's, and no inner call tries again.
Route = Callable[..., Any]


class Refusal(threading.local):
    """Closes every route of this thread for the length of a `with` block."""

    in_force = False

    def __enter__(self) -> None:
        self.in_force = True

    def __exit__(self, *exception: object) -> None:
        self.in_force = False


def trampoline(*args: Any, _detour: "Detour", **kwargs: Any) -> Any:
    # This runs among the globals of the detoured function's module, so it may use none. In return,
    # a warning that the function aims at its caller still comes from pyRiemann.
    result = _detour.attempt(args, kwargs)
    if result is _detour.refusal:
        with result:
            return _detour.original(*args, **kwargs)
    return _detour.original(*args, **kwargs) if result is None else result


class Detour:
    refusal = Refusal()

    def __init__(self, function: FunctionType, route: Route, fingerprint: Fingerprint) -> None:
        self.function, self.route, self.fingerprint = function, route, fingerprint
        #: The globals of the function's module.
        self.module = function.__globals__
        self.original = FunctionType(function.__code__, self.module, argdefs=function.__defaults__)
        self.original.__kwdefaults__ = function.__kwdefaults__
        self.original.__qualname__ = function.__qualname__

    def open(self) -> None:
        # In this order, and the reverse in `close`, another thread may call it at any moment.
        function = self.function
        vars(function)["__signature__"] = inspect.signature(function)
        function.__kwdefaults__ = (function.__kwdefaults__ or {}) | {"_detour": self}
        function.__code__ = trampoline.__code__.replace(co_name=function.__name__)

    def close(self) -> None:
        self.function.__code__ = self.original.__code__
        self.function.__kwdefaults__ = self.original.__kwdefaults__
        del vars(self.function)["__signature__"]

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.refusal.in_force or not self.fingerprint.is_current():
            return None
        try:
            return self.route(self, *args, **kwargs)
        except (ValueError, TypeError, np.linalg.LinAlgError):
            return self.refusal


def detour_of(function: object) -> Detour | None:
    """The open detour of a function, if it has one and would take it."""
    detour: Detour | None = (getattr(function, "__kwdefaults__", None) or {}).get("_detour")
    return detour if detour and detour.fingerprint.is_current() else None
