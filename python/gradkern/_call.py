"""The way from a public function to a kernel."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypedDict, TypeVar

import numpy as np

from gradkern import _extensions
from gradkern._extensions import Shape
from gradkern._libraries import library_of


class Array(Protocol):
    """Anything that speaks DLPack."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


#: A result is an array of the same library as the first argument.
A = TypeVar("A", bound=Array)
#: Whether to compute each of a backward's gradients. All are, by default.
Wanted = Sequence[bool] | None
#: An array or `None` for each result.
Outs = Sequence[A | None] | None
#: An array for each input, or `None` where it is not wanted.
Gradients = tuple[Any, ...]


class Params(TypedDict, total=False):
    threads: int


# What the extension takes as it is.
PLAIN = frozenset({np.ndarray, int, float, bool, str, tuple, list, type(None)})


def run(
    operation: str, outs: Sequence[Any], wanted: Sequence[bool], arguments: dict[str, Any]
) -> tuple[list[Any], Any]:
    """Gives the arrays, with `None` for each that is not wanted, and what the call replied."""
    first = None
    for first in arguments.values():
        if first is not None:
            break
    library = library_of(first)
    for name, value in arguments.items():
        if type(value) not in PLAIN and hasattr(value, "__dlpack__"):
            arguments[name] = library.export(name, value)
    results: list[Any] = []

    def provide(shape: Shape, dtype: str, strides: Shape | None) -> object:
        position = len(results)
        if not wanted[position]:
            results.append(None)
            return None
        out = outs[position]
        if out is None:
            results.append(result := library.empty(shape, dtype, strides))
            return library.export_result(result)
        results.append(out)
        return (
            out if type(out) in PLAIN or not hasattr(out, "__dlpack__") else library.overwrite(out)
        )

    reply = library.kernels.run(operation, arguments, provide, library)
    for position, result in enumerate(results):
        if result is not None and outs[position] is None:
            results[position] = library.adopt(result)
    return results, reply


def one(operation: str, out: A | None, /, **arguments: Any) -> A:
    """The first result of an operation. A second is not wanted."""
    if out is None and arguments.get("accumulate"):
        raise ValueError(f"{operation}: accumulate adds to out, but no out is given")
    result: A = run(operation, (out, None), (True, False), arguments)[0][0]
    return result


def several(
    operation: str, count: int, out: Outs[A], wanted: Wanted, /, **arguments: Any
) -> tuple[Any, ...]:
    """A tuple of the `count` results of an operation."""
    outs = (None,) * count if out is None else out
    wanted = (True,) * count if wanted is None else wanted
    for name, given in (("out", outs), ("wanted", wanted)):
        if not isinstance(given, tuple | list) or len(given) != count:
            raise ValueError(
                f"{operation}: {name} must be a tuple with an entry for each of {count}"
            )
    if any(array is not None and not wish for array, wish in zip(outs, wanted, strict=True)):
        raise ValueError(f"{operation}: out has an array for a result that is not computed")
    if not any(wanted):
        return (None,) * count
    results = run(operation, outs, wanted, arguments)[0]
    return (*results, *(None,) * (count - len(results)))


def gradients(
    operation: str,
    given: Sequence[bool],
    need_dx: Iterable[int],
    out: Outs[A],
    wanted: Wanted,
    /,
    **arguments: Any,
) -> Gradients:
    """As `several`, for a backward whose inputs may be absent. By default it gives the gradients of
    those that are `given`. Those at `need_dx` cannot be found without the first."""
    count, wanted = len(given), given if wanted is None else wanted
    is_valid = isinstance(wanted, tuple | list) and len(wanted) == count
    if is_valid and not wanted[0] and any(wanted[i] for i in need_dx) and not has_first(out):
        return (None, *several(operation, count, out, (True, *wanted[1:]), **arguments)[1:])
    return several(operation, count, out, wanted, **arguments)


def has_first(out: Outs[A]) -> bool:
    return isinstance(out, tuple | list) and len(out) > 0 and out[0] is not None


def shape_of(operation: str, /, **arguments: Any) -> Shape:
    shape: Shape = _extensions.cpu.run(operation, arguments, None, None)
    return shape
