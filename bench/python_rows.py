"""What the benchmarks in Python share: rows, layouts, and the check of a result."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Row = dict[str, str]
Step = Callable[[], Any]
#: The steps that take turns, by the name of their column.
Job = dict[str, Step]

LAYOUTS = ("first", "last")
#: A GPU needs a larger batch to be busy.
GPU_BATCH_FACTOR = 8


def read_rows(family: str) -> list[Row]:
    with (Path(__file__).resolve().parent / "rows" / f"{family}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def sizes(text: str) -> list[int]:
    return [int(size) for size in text.split("x")]


def random_covariances(batch: int, n: int) -> NDArray[np.float64]:
    """Distributed as the matrices of the C++ benchmark."""
    samples = np.random.default_rng(1).standard_normal((batch, n, 2 * n + 4))
    return samples @ samples.transpose(0, 2, 1)


def memory_format(axes: int, layout: str) -> Any:
    if layout == "first":
        return torch.contiguous_format
    return torch.channels_last if axes == 4 else torch.channels_last_3d


def in_layout(x: Tensor, layout: str) -> Tensor:
    """Unlike `contiguous`, this also marks the layout of a tensor with one channel."""
    return x.to(memory_format=memory_format(x.dim(), layout))


def check_result(name: str, ours: Tensor, right: Tensor, tolerance: float) -> None:
    """Ends the run if the relative L2 error is over `tolerance`."""
    error = ((ours.detach().float() - right.detach()).norm() / right.detach().norm()).item()
    if not error <= tolerance:
        raise SystemExit(f"{name}: a result of {list(ours.shape)} differs by {error:.1e}")


def print_line(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heads(heads: list[str]) -> None:
    print()
    print_line(heads)
    print_line(["---"] * len(heads))


def append_to_csv(path: Path | None, lines: list[list[str]]) -> None:
    if path is not None:
        with path.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(lines)
