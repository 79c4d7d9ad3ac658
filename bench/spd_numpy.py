"""Times `eigh` and `logm` of single and large matrices beside NumPy's LAPACK, from Python."""

import argparse
from functools import partial
from pathlib import Path

import gradkern
import numpy as np
from numpy.typing import NDArray
from python_rows import Step, append_to_csv, print_heads, print_line, random_covariances
from python_timing import medians
from threadpoolctl import threadpool_info, threadpool_limits

Matrices = NDArray[np.float64]

SAMPLE_SECONDS = 0.03
#: The batch and n.
SIZES = [
    *((batch, n) for n in (32, 48, 64, 128) for batch in (1, 3, 64)),
    *((batch, n) for n in (200, 306) for batch in (1, 16)),
    (1, 512),
    (3, 512),
    (1, 1024),
]
#: The amplitudes of a MEG system's 366 sensors: EEG in V, gradiometers in T/m, magnetometers in T.
MIXED_UNITS = np.repeat([1e-5, 5e-12, 2e-13], [60, 204, 102])


def numpy_logm(x: Matrices) -> Matrices:
    values, vectors = np.linalg.eigh(x)
    return np.asarray(vectors * np.log(values)[..., None, :] @ vectors.mT)


def time_row(name: str, ours: Step, peer: Step, options: argparse.Namespace) -> None:
    times = medians({"ours": ours, "peer": peer}, "cpu", "calls", options.rounds, SAMPLE_SECONDS)
    cells = [*name.split(), str(options.threads), *(f"{1e3 * t:.4g}" for t in times.values())]
    cells.append(f"{times['peer'] / times['ours']:.2f}")
    print_line(cells)
    append_to_csv(options.csv, [cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--csv", type=Path, help="append the rows to this file")
    options = parser.parse_args()
    threadpool_limits(options.threads)
    print(*(pool["internal_api"] for pool in threadpool_info() if pool["user_api"] == "blas"))
    heads = ["row", "pass", "threads", "ours", "NumPy", "ratio"]
    print_heads(heads)
    if options.csv and not options.csv.exists():
        append_to_csv(options.csv, [heads])

    eigh = partial(gradkern.eigh, threads=options.threads)
    logm = partial(gradkern.logm, threads=options.threads)
    for batch, n in SIZES:
        x = random_covariances(batch, n)
        np.testing.assert_allclose(eigh(x)[0], np.linalg.eigvalsh(x), rtol=1e-11)
        np.testing.assert_allclose(logm(x), numpy_logm(x), atol=1e-11)
        time_row(f"{batch}x{n} eigh", partial(eigh, x), partial(np.linalg.eigh, x), options)
        time_row(f"{batch}x{n} logm", partial(logm, x), partial(numpy_logm, x), options)

    # LAPACK loses the faint sensors of this one, so only a determinant can check ours.
    plain = random_covariances(1, MIXED_UNITS.size)
    x = plain * np.outer(MIXED_UNITS, MIXED_UNITS)
    log_det = np.linalg.slogdet(plain).logabsdet + 2 * np.log(MIXED_UNITS).sum()
    np.testing.assert_allclose(np.log(eigh(x)[0]).sum(), log_det, rtol=1e-12)
    time_row("1x366_mixed_units eigh", partial(eigh, x), partial(np.linalg.eigh, x), options)


if __name__ == "__main__":
    main()
