"""Times the default algorithm beside the direct one, on data that troubles Winograd's guard.

Each figure is the default's time over the direct sum's: the median of alternating calls on one
thread, in f32. It needs the Python package.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from typing import Any

import gradkern as gk
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
rng = np.random.default_rng(0)

#: The sizes of x and of w, and the stride.
LAYERS = {
    "3x3x3, 32 channels": ((1, 32, 48, 48, 48), (32, 32, 3, 3, 3), 1),
    "3x3x3, 16 channels": ((1, 16, 48, 48, 48), (16, 16, 3, 3, 3), 1),
    "3x3x3, 256 channels": ((2, 256, 4, 14, 14), (256, 256, 3, 3, 3), 1),
    "3x3, 64 channels": ((4, 64, 56, 56), (64, 64, 3, 3), 1),
    "4x4, stride 2": ((8, 64, 32, 32), (128, 64, 4, 4), 2),
    "1-D, 128 channels": ((8, 128, 1024), (128, 128, 3), 1),
}


def by_position(a: Array) -> Array:
    """Uniform numbers that all channels share."""
    return rng.random((a.shape[0], 1, *a.shape[2:]))


def with_hot_lattice(a: Array) -> Array:
    lattice = [slice(None)] * 2 + [slice(3, None, 8)] * (a.ndim - 2)
    a[tuple(lattice)] *= 1e6
    return a


def with_one_infinity(a: Array) -> Array:
    a.flat[a.size // 2] = np.inf
    return a


DATA: dict[str, Callable[[Array], Array]] = {
    "normal": lambda a: a,
    "one infinity": with_one_infinity,
    "sparse": lambda a: a * (by_position(a) < 0.02),
    "whole": np.round,
    "all NaN": lambda a: a * np.nan,
    "hot pixels": with_hot_lattice,
    "12 decades": lambda a: a * 10 ** (12 * by_position(a)),
}


def laid_out(a: Array, channels_last: bool) -> Array:
    order = np.moveaxis(a, 1, -1) if channels_last else a
    dense = np.ascontiguousarray(order, dtype=np.float32)
    return np.moveaxis(dense, -1, 1) if channels_last else dense


def ratio(call: Callable[..., object], arguments: tuple[Any, ...], **keywords: object) -> float:
    def seconds(algorithm: str) -> float:
        start = time.perf_counter()
        call(*arguments, algorithm=algorithm, threads=1, **keywords)
        return time.perf_counter() - start

    return float(np.median([seconds("automatic") / seconds("direct") for _ in range(5)]))


def ratios(layer: str, data: str) -> list[float]:
    """For each pass, in each layout."""
    x_shape, w_shape, stride = LAYERS[layer]
    geometry: dict[str, Any] = {"stride": stride, "padding": 1}
    w = rng.normal(size=w_shape).astype(np.float32)
    w = np.round(w) if data == "whole" else w
    y_shape = gk.conv_shape(x_shape, w_shape, **geometry)
    found = []
    for channels_last in (False, True):
        x, y = (laid_out(DATA[data](rng.normal(size=s)), channels_last) for s in (x_shape, y_shape))
        found += [
            ratio(gk.conv, (x, w), **geometry),
            ratio(gk.conv_backward_input, (y, w, x_shape), **geometry),
            ratio(gk.conv_backward_weight, (y, x, w_shape), **geometry),
        ]
    return found


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| worst pass and layout |", " | ".join(DATA), "|")
    print("|", " | ".join(itertools.repeat("---", len(DATA) + 1)), "|")
    for layer in LAYERS:
        print(f"| {layer} |", " | ".join(f"{max(ratios(layer, d)):.2f}" for d in DATA), "|")


if __name__ == "__main__":
    main()
