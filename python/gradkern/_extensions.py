"""Finds the compiled kernels that this machine can run."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gradkern import _host

Shape = tuple[int, ...]
Provide = Callable[[Shape, str, Shape | None], object]

# From each level that a processor may have, to those that it can run, best first.
LEVELS = {
    "avx512": ("avx512", "avx2", "sse"),
    "avx2": ("avx2", "sse"),
    "avx": ("sse",),
    "sse": ("sse",),
    "neon": ("neon",),
}


class Kernels(Protocol):
    """An extension module, as `src/module.cpp` defines it."""

    def run(
        self, operation: str, arguments: dict[str, Any], provide: Provide | None, library: object
    ) -> Any: ...

    def empty(self, shape: Shape, dtype: str, strides: Shape | None, device: int) -> Any: ...

    def probe(self, device: int) -> str:
        """The GPU's extension alone: why its kernels do not load on a device, or nothing."""


class BuildInfo(NamedTuple):
    """What this installation runs on."""

    version: str
    isa: str  #: the instruction set of the kernels in use
    best_isa: str  #: the best that this processor has
    threads: int  #: the most that a call on NumPy arrays would use now
    cuda: bool  #: whether the GPU's kernels were built


def is_built(name: str) -> bool:
    return importlib.util.find_spec(f"gradkern._{name}") is not None


def choose_level(best: str, asked: str | None) -> str:
    usable = [level for level in LEVELS[best] if is_built(level)]
    if not usable:
        raise ImportError(
            f"gradkern was built with no kernels that this processor ({best}) can run. "
            "Install it again without GRADKERN_PYTHON_LEVELS."
        )
    if asked and asked not in usable:
        raise ImportError(f"GRADKERN_ISA is {asked!r}, but here it must be one of {usable}")
    return asked or usable[0]


isa = choose_level(_host.best_isa(), os.environ.get("GRADKERN_ISA"))
cpu: Kernels = importlib.import_module(f"gradkern._{isa}")
has_cuda = is_built("cuda")
os.register_at_fork(before=_host.release_threads)


@functools.cache
def cuda() -> Kernels:
    if not has_cuda:
        raise RuntimeError(
            "an array is on a GPU, but gradkern was built without CUDA. Install it again where "
            "nvcc 12 or newer is on PATH, with GRADKERN_CUDA=ON and pip's --no-cache-dir."
        )
    return importlib.import_module("gradkern._cuda")


def build_info() -> BuildInfo:
    """Describes this installation, and the machine."""
    return BuildInfo(_host.version, isa, _host.best_isa(), _host.threads(), has_cuda)
