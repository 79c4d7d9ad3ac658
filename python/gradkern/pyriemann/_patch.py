"""Finds the functions that have a route, and keeps them detoured while any patch is in force."""

import importlib
import importlib.util
import inspect
import operator
import threading
import warnings
from collections.abc import Iterator
from types import FunctionType
from typing import Self

from gradkern.pyriemann import _routes, _tested
from gradkern.pyriemann._detour import Detour, Route
from gradkern.pyriemann._fingerprint import Fingerprint

lock = threading.RLock()
patches: set["Patch"] = set()
detours: list[Detour] = []


class Patch:
    """What `patch` returns. Leaving its `with` block ends it, but not the patches around it."""

    def __init__(self, replaced: tuple[str, ...], skipped: tuple[str, ...]) -> None:
        self.replaced = replaced  #: the functions that run on gradkern
        self.skipped = skipped  #: those that are missing, or differ from every tested release's

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with lock:
            patches.discard(self)
            if not patches:
                unpatch()

    def __repr__(self) -> str:
        return f"Patch(replaced={self.replaced}, skipped={self.skipped})"


def patch() -> Patch:
    """Makes pyRiemann compute on gradkern, in every thread and in joblib's processes.

    It lasts until `unpatch`, or as a context manager to the end of the block. What gradkern cannot
    compute stays pyRiemann's. A function that is not as tested is left alone, with a warning.
    """
    return start(warn=True)


def start(*, warn: bool) -> Patch:
    if importlib.util.find_spec("pyriemann") is None:
        raise ImportError("gradkern.pyriemann needs pyRiemann: pip install pyriemann")
    from gradkern.pyriemann import _workers  # joblib comes with pyRiemann

    with lock:
        if patches:
            outer = next(iter(patches))
            made = Patch(outer.replaced, outer.skipped)
        else:
            found, skipped = recognise()
            if skipped and warn:
                warnings.warn(
                    f"gradkern leaves {', '.join(skipped)} alone, since it was tested with other "
                    f"code: that of {_tested.describe()}",
                    stacklevel=3,
                )
            detours.extend(found.values())
            for detour in detours:
                detour.open()
            _workers.enlist()
            made = Patch(tuple(found), skipped)
        patches.add(made)
        return made


def unpatch() -> None:
    """Ends every patch. Without one it does nothing."""
    with lock:
        patches.clear()
        if detours:
            from gradkern.pyriemann import _workers

            _workers.dismiss()
        while detours:
            detours.pop().close()


def recognise() -> tuple[dict[str, Detour], tuple[str, ...]]:
    """A detour for each function that is as it was tested, and the names of the others."""
    found, skipped = {}, []
    for name, function, route in targets():
        fingerprint = function and Fingerprint(function)
        if function and fingerprint and fingerprint.digest in _tested.DIGESTS:
            found[name] = Detour(function, route, fingerprint)
        else:
            skipped.append(name)
    return found, tuple(skipped)


def targets() -> Iterator[tuple[str, FunctionType | None, Route]]:
    """Each route, with the name of the function that it stands for, and that function."""
    # The geometry moved in 0.12.
    package = "geometry" if importlib.util.find_spec("pyriemann.geometry") else "utils"
    for place, route in _routes.ROUTES.items():
        module, _, name = place.format(geometry=f"pyriemann.{package}").partition(":")
        yield name, look_up(module, name), route


def look_up(module: str, name: str) -> FunctionType | None:
    """The function beneath any decorators, which go on calling it."""
    try:
        found = inspect.unwrap(operator.attrgetter(name)(importlib.import_module(module)))
    except AttributeError:
        return None
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        return None
    return found if isinstance(found, FunctionType) else None
