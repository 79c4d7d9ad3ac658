"""Carries the patch into joblib's processes, which start afresh and are kept for later calls."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from joblib import parallel, register_parallel_backend

from gradkern.pyriemann import _patch


def run_patched(tasks: Callable[[], Any]) -> Any:
    if "pyriemann" not in sys.modules:  # unpickling the tasks has imported what they use
        return tasks()
    with _patch.start(warn=False):
        return tasks()


def carried(tasks: Callable[[], Any]) -> Callable[[], Any]:
    return functools.partial(run_patched, tasks) if _patch.patches else tasks


class PatchedLokyBackend(parallel.LokyBackend):
    def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
        return super().submit(carried(func), callback)

    if "submit" not in vars(parallel.LokyBackend):  # its name before joblib 1.5

        def apply_async(self, func: Callable[[], Any], callback: Any = None) -> Any:
            return super().apply_async(carried(func), callback)


def exchange(old: type, new: type) -> None:
    if parallel.BACKENDS.get("loky") is old:  # and not somebody else's
        register_parallel_backend("loky", new)


def enlist() -> None:
    exchange(parallel.LokyBackend, PatchedLokyBackend)


def dismiss() -> None:
    exchange(PatchedLokyBackend, parallel.LokyBackend)
