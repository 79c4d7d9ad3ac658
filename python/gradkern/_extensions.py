"""The extension modules, through which Python reaches the compiled library."""

import ctypes
import functools
import importlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

Shape = tuple[int, ...]
Provide = Callable[[Shape, str, Shape | None], object]


class Kernels(Protocol):
    """An extension module, as `src/module.cpp` defines it."""

    def run(
        self, operation: str, arguments: dict[str, Any], provide: Provide | None, library: object
    ) -> Any: ...

    def empty(self, shape: Shape, dtype: str, strides: Shape | None, device: int) -> Any: ...

    def attach(self, torch: object, pool: int, /) -> bool: ...

    def needs_gradient(self, arguments: tuple[Any, ...], /) -> bool | None: ...

    def is_under(self, x: object, floors: tuple[int, ...], /) -> bool: ...

    def signature(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> bytes | None: ...

    def is_called_by(self, owner: object, /) -> bool: ...

    def bind(self, operation: str, names: list[str], /) -> object: ...

    def run_bound(
        self, bound: object, outs: tuple[Any, ...], arguments: tuple[Any, ...], /
    ) -> list[Any]: ...


class CpuKernels(Kernels, Protocol):
    """The CPU's extension, with what `src/cpu.cpp` adds."""

    __file__: str | None

    def build_info(self) -> tuple[str, str, str, int]: ...

    def advise_huge_pages(self, start: int, size: int, /) -> None: ...

    def release_results(self) -> int: ...

    def release_threads(self) -> None: ...

    def give_up_threads(self) -> None: ...


class CudaKernels(Kernels, Protocol):
    """The GPU's extension, with what `src/cuda.cpp` adds."""

    def probe(self, device: int) -> str:
        """Why its kernels do not load on a device, or nothing."""


class BuildInfo(NamedTuple):
    """What this installation runs on."""

    version: str
    isa: str  #: the instruction set of the kernels in use
    best_isa: str  #: the best that this processor has
    threads: int  #: the most that a call on NumPy arrays would use now
    cuda: bool  #: whether the GPU's kernels were built


def load_kernels() -> None:
    """Chooses the instruction set, and binds its kernels to the extension's own OpenMP runtime.

    A wheel brings a copy of libgomp. Loaded after PyTorch, the kernels would take PyTorch's copy,
    whose threads `release_threads` does not reach, and a forked child would hang.
    """
    version, isa, _, _ = cpu.build_info()
    package = Path(cpu.__file__ or __file__).parent
    ctypes.CDLL(str(package / f"gradkern-{version}" / f"{isa}.so"))


def check_threads_after_fork() -> None:
    """LLVM's and Intel's OpenMP restart in a forked child only through their own fork handler.

    Importing scikit-learn turns that off, and the child would wait for its parent's threads.
    """
    handler = os.environ.get("KMP_INIT_AT_FORK", "").lower()
    # That runtime may be the extension's own, or stand in for it among the global symbols.
    if handler.startswith(("f", "0", "n", "of")) and any(
        hasattr(ctypes.CDLL(scope), "kmp_get_blocktime") for scope in (None, cpu.__file__)
    ):
        cpu.give_up_threads()


cpu: CpuKernels = importlib.import_module("gradkern._cpu")
try:
    load_kernels()
except (RuntimeError, OSError) as error:
    raise ImportError(str(error)) from None
has_cuda = importlib.util.find_spec("gradkern._cuda") is not None
os.register_at_fork(before=cpu.release_threads, after_in_child=check_threads_after_fork)


@functools.cache
def cuda() -> CudaKernels:
    if not has_cuda:
        raise RuntimeError(
            "an array is on a GPU, but gradkern was built without CUDA. Install it again where "
            "nvcc 12 or newer is on PATH, with GRADKERN_CUDA=ON and pip's --no-cache-dir."
        )
    return importlib.import_module("gradkern._cuda")


def build_info() -> BuildInfo:
    """Describes this installation, and the machine."""
    return BuildInfo(*cpu.build_info(), has_cuda)
