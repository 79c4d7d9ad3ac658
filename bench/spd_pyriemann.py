"""Times the Karcher mean beside pyRiemann's, row by row and in turns, to a residual of 1e-8."""

import argparse
import csv
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pyriemann.geometry.base import invsqrtm, logm
from pyriemann.geometry.mean import mean_riemann
from threadpoolctl import threadpool_limits

BENCH = Path(__file__).resolve().parent
TOLERANCE = 1e-8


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=Path, default=BENCH / "rows/spd.csv")
    parser.add_argument(
        "--program", type=Path, default=BENCH.parent / "build/bench/bench/bench_spd"
    )
    options = parser.parse_args()
    if not options.program.exists():
        parser.error(f"{options.program} does not exist: ./dev bench spd builds it")

    print("| row | ours | pyRiemann | ratio |\n| --- | --- | --- | --- |")
    with threadpool_limits(options.threads):
        for row in read_rows(options.rows):
            x = random_matrices(int(row["batch"]), int(row["n"]))
            rounds = [
                (our_ms(options, row["name"]), pyriemann_ms(x)) for _ in range(options.rounds)
            ]
            ours, peer = (statistics.median(side) for side in zip(*rounds, strict=True))
            print(f"| {row['name']} | {ours:.1f} | {peer:.0f} | {peer / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
