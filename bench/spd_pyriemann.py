"""Times the Karcher mean, to a residual of 1e-8, and pairwise distances in each metric beside
pyRiemann's, row by row and in turns."""

import argparse
import csv
import statistics
import subprocess
import tempfile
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
from threadpoolctl import threadpool_limits

BENCH = Path(__file__).resolve().parent
TOLERANCE = 1e-8
METRICS: list[DistanceMetric] = [*get_args(Metric), "logdet"]
#: The number of matrices in a set, and their size.
SETS = [(300, 8), (300, 22), (200, 32), (200, 64), (64, 128), (24, 306)]


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def random_matrices(batch: int, n: int) -> NDArray[np.float64]:
    """Distributed as those of the C++ benchmark."""
    samples = np.random.default_rng(1).standard_normal((batch, n, 2 * n + 4))
    return samples @ samples.transpose(0, 2, 1)


def pyriemann_ms(x: NDArray[np.float64]) -> float:
    start = time.perf_counter()
    mean = mean_riemann(x, tol=TOLERANCE, maxiter=100)
    elapsed = time.perf_counter() - start
    whitener = invsqrtm(mean)
    residual = np.linalg.norm(logm(whitener @ x @ whitener).mean(axis=0))
    if not residual <= TOLERANCE:
        raise SystemExit(f"pyRiemann stopped at a residual of {residual:.1e}")
    return 1000 * elapsed


def our_ms(options: argparse.Namespace, row: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "row.csv"
        command = [options.program, "--rows", options.rows, "--csv", table, "--rounds", "1"]
        command += ["--threads", str(options.threads), "--filter", f"^{row}/karcher_mean/"]
        subprocess.run(command, check=True, capture_output=True)
        return float(read_rows(table)[0]["ours"])


def compare_means(options: argparse.Namespace) -> None:
    print("| row | ours | pyRiemann | ratio |\n| --- | --- | --- | --- |")
    for row in read_rows(options.rows):
        x = random_matrices(int(row["batch"]), int(row["n"]))
        rounds = [(our_ms(options, row["name"]), pyriemann_ms(x)) for _ in range(options.rounds)]
        ours, peer = (statistics.median(side) for side in zip(*rounds, strict=True))
        print(f"| {row['name']} | {ours:.1f} | {peer:.0f} | {peer / ours:.2f} |", flush=True)


def seconds(call: Callable[[], object]) -> float:
    """A short call is repeated for 20 ms."""
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 0.02 or count == 0:
        call()
        count += 1
    return elapsed / count


def pairwise_ratio(
    x: NDArray[np.float64], metric: DistanceMetric, options: argparse.Namespace
) -> float:
    ours = partial(gradkern.spd_pairwise_distance, metric=metric, threads=options.threads)
    peer = partial(pairwise_distance, metric=metric)
    few = x[:12]
    np.testing.assert_allclose(ours(few), peer(few), rtol=1e-7, atol=1e-9)
    rounds = [(seconds(partial(ours, x)), seconds(partial(peer, x))) for _ in range(options.rounds)]
    our_time, peer_time = (statistics.median(side) for side in zip(*rounds, strict=True))
    return float(peer_time / our_time)


def compare_pairwise(options: argparse.Namespace) -> None:
    """pyRiemann's time over ours, for the distances within one set."""
    print("| metric |", *(f"{count} of n = {n} |" for count, n in SETS))
    print("| --- " * (len(SETS) + 1) + "|")
    sets = [random_matrices(count, n) for count, n in SETS]
    for metric in options.metrics:
        ratios = [pairwise_ratio(x, metric, options) for x in sets]
        print(f"| `{metric}` |", *(f"{ratio:.1f} |" for ratio in ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=Path, default=BENCH / "rows/spd.csv")
    parser.add_argument(
        "--program", type=Path, default=BENCH.parent / "build/bench/bench/bench_spd"
    )
    parser.add_argument("--only", choices=["mean", "pairwise"])
    parser.add_argument("--metrics", nargs="+", choices=METRICS, default=METRICS)
    options = parser.parse_args()
    if options.only != "pairwise" and not options.program.exists():
        parser.error(f"{options.program} does not exist: ./dev bench spd builds it")
    with threadpool_limits(options.threads):
        if options.only != "pairwise":
            compare_means(options)
        if options.only != "mean":
            compare_pairwise(options)


if __name__ == "__main__":
    main()
