"""Times the Karcher mean, to a residual of 1e-8, and pairwise distances in each metric beside
pyRiemann's, row by row and in turns."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

import gradkern
import numpy as np
from gradkern._params import DistanceMetric, Metric
from numpy.typing import NDArray
from pyriemann.geometry.base import invsqrtm, logm
from pyriemann.geometry.distance import pairwise_distance
from pyriemann.geometry.mean import mean_riemann
from python_rows import append_to_csv, print_heads, print_line, random_covariances, read_rows
from threadpoolctl import threadpool_limits

TOLERANCE = 1e-8
METRICS: list[DistanceMetric] = [*get_args(Metric), "logdet"]
#: The number of matrices in a set, and their size.
SETS = [(300, 8), (300, 22), (200, 32), (200, 64), (64, 128), (24, 306)]


def seconds(call: Callable[[], object]) -> float:
    """A short call is repeated for 20 ms."""
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 0.02 or count == 0:
        call()
        count += 1
    return elapsed / count


def in_turns(ours: Callable[[], object], peer: Callable[[], object], rounds: int) -> list[float]:
    """The median seconds of each side."""
    samples = [(seconds(ours), seconds(peer)) for _ in range(rounds)]
    return [statistics.median(side) for side in zip(*samples, strict=True)]


def check_mean(x: NDArray[np.float64], mean: NDArray[np.float64]) -> None:
    whitener = invsqrtm(mean)
    residual = np.linalg.norm(logm(whitener @ x @ whitener).mean(axis=0))
    if not residual <= 1.001 * TOLERANCE:
        raise SystemExit(f"a mean stopped at a residual of {residual:.1e}")


def compare_means(options: argparse.Namespace) -> None:
    heads = ["row", "pass", "threads", "ours", "pyRiemann", "ratio"]
    print_heads(heads)
    if options.csv and not options.csv.exists():
        append_to_csv(options.csv, [heads])
    for row in read_rows("spd") + read_rows("spd_large"):
        x = random_covariances(int(row["batch"]), int(row["n"]))
        ours = partial(gradkern.karcher_mean, x, tolerance=TOLERANCE, threads=options.threads)
        peer = partial(mean_riemann, x, tol=TOLERANCE, maxiter=100)
        check_mean(x, ours())
        check_mean(x, peer())
        our_time, peer_time = in_turns(ours, peer, options.rounds)
        cells = [row["name"], "karcher_mean", str(options.threads)]
        cells += [f"{1e3 * our_time:.1f}", f"{1e3 * peer_time:.0f}", f"{peer_time / our_time:.2f}"]
        print_line(cells)
        append_to_csv(options.csv, [cells])


def pairwise_ratio(
    x: NDArray[np.float64], metric: DistanceMetric, options: argparse.Namespace
) -> float:
    ours = partial(gradkern.spd_pairwise_distance, metric=metric, threads=options.threads)
    peer = partial(pairwise_distance, metric=metric)
    few = x[:12]
    np.testing.assert_allclose(ours(few), peer(few), rtol=1e-7, atol=1e-9)
    our_time, peer_time = in_turns(partial(ours, x), partial(peer, x), options.rounds)
    return peer_time / our_time


def compare_pairwise(options: argparse.Namespace) -> None:
    """pyRiemann's time over ours, for the distances within one set."""
    print_heads(["metric", *(f"{count} of n = {n}" for count, n in SETS)])
    sets = [random_covariances(count, n) for count, n in SETS]
    for metric in options.metrics:
        ratios = [pairwise_ratio(x, metric, options) for x in sets]
        print_line([f"`{metric}`", *(f"{ratio:.1f}" for ratio in ratios)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--csv", type=Path, help="append the means' rows to this file")
    parser.add_argument("--only", choices=["mean", "pairwise"])
    parser.add_argument("--metrics", nargs="+", choices=METRICS, default=METRICS)
    options = parser.parse_args()
    with threadpool_limits(options.threads):
        if options.only != "pairwise":
            compare_means(options)
        if options.only != "mean":
            compare_pairwise(options)


if __name__ == "__main__":
    main()
