"""Times pyRiemann's estimators and functions with `gradkern.pyriemann.patch()` and without it."""

import argparse
import contextlib
import re
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gradkern.pyriemann import patch
from numpy.typing import NDArray
from pyriemann.classification import MDM, FgMDM
from pyriemann.geometry.base import logm
from pyriemann.geometry.covariance import covariances
from pyriemann.geometry.distance import distance, pairwise_distance
from pyriemann.geometry.geodesic import geodesic
from pyriemann.geometry.mean import gmean
from pyriemann.geometry.tangentspace import tangent_space, untangent_space
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

Step = Callable[[], Any]

CLASSIFIERS: dict[str, Callable[[], Any]] = {
    "MDM": MDM,
    "FgMDM": FgMDM,
    "tangent space and logistic regression": lambda: make_pipeline(
        TangentSpace(), LogisticRegression()
    ),
}
METRICS = ("riemann", "logeuclid", "logchol", "wasserstein")
#: A sample repeats its step for about this long.
SAMPLE_SECONDS = 2e-3


def classifier_rows(folder: Path) -> Iterator[tuple[str, Step]]:
    """Each fits the first recording and predicts the second."""
    x, y, subject, recording = (
        np.load(folder / f"ssvep_{name}.npy") for name in ("covs", "labels", "subject", "recording")
    )

    def predictions(make: Callable[[], Any], groups: list[Any]) -> NDArray[Any]:
        splits = [(group & (recording == 0), group & (recording == 1)) for group in groups]
        return np.concatenate([make().fit(x[a], y[a]).predict(x[b]) for a, b in splits])

    for name, make in CLASSIFIERS.items():
        each = [subject == one for one in np.unique(subject)]
        yield f"{name}, each subject", partial(predictions, make, each)
        yield f"{name}, all subjects", partial(predictions, make, [subject > 0])


def function_rows(batch: int, n: int) -> Iterator[tuple[str, Step]]:
    signals = np.random.default_rng(1).standard_normal((2 * batch, n, 4 * n + 100))
    x, y = np.split(covariances(signals, "scm"), 2)
    steps: dict[str, Step] = {"logm": partial(logm, x)}
    for estimator in ("scm", "cov", "lwf", "oas"):
        steps[f"covariances {estimator}"] = partial(covariances, signals[:batch], estimator)
    for metric in (*METRICS, "logdet"):
        steps[f"distance {metric}"] = partial(distance, x, y[0], metric)
        steps[f"pairwise {metric}"] = partial(pairwise_distance, x, y[:4], metric)
    for metric in METRICS:
        vectors = tangent_space(x, y[0], metric=metric)
        steps[f"mean {metric}"] = partial(gmean, x, metric=metric)
        steps[f"geodesic {metric}"] = partial(geodesic, x, y, 0.3, metric)
        steps[f"tangent {metric}"] = partial(tangent_space, x, y[0], metric=metric)
        steps[f"untangent {metric}"] = partial(untangent_space, vectors, y[0], metric=metric)
    for name, step in steps.items():
        yield f"{name}, {batch} of {n}", step


def sample(step: Step, calls: int, *, patched: bool) -> tuple[float, Any]:
    with patch() if patched else contextlib.nullcontext():
        start = time.perf_counter()
        for _ in range(calls):
            result = step()
        return (time.perf_counter() - start) / calls, result


def compare(name: str, step: Step, rounds: int) -> None:
    (_, expected), (seconds, result) = (sample(step, 1, patched=on) for on in (False, True))
    if np.linalg.norm(result - expected) > 1e-7 * np.linalg.norm(expected):
        raise SystemExit(f"{name}: the results differ")
    calls = max(1, round(SAMPLE_SECONDS / seconds))
    turns = [[sample(step, calls, patched=on)[0] for on in (False, True)] for _ in range(rounds)]
    plain, patched = (1e3 * statistics.median(side) for side in zip(*turns, strict=True))
    print(f"| {name} | {plain:.3g} | {patched:.3g} | {plain / patched:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eeg", type=Path, help="the folder of ssvep_covs.npy and its labels")
    parser.add_argument("--sizes", nargs="*", default=["1x3", "1x24", "64x24", "4x64", "1x128"],
                        metavar="BATCHxN", help="at which to time single functions")  # fmt: skip
    parser.add_argument("--filter", default="", help="a regular expression for the rows")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    tables = [function_rows(*map(int, size.split("x"))) for size in options.sizes]
    if options.eeg and (options.eeg / "ssvep_covs.npy").exists():
        tables.insert(0, classifier_rows(options.eeg))
    else:
        print("The classifiers are skipped, for want of the EEG.")
    warnings.filterwarnings("ignore", "Convergence not reached")
    print("| row | plain, ms | patched, ms | ratio |\n| --- | --- | --- | --- |")
    with threadpool_limits(options.threads):
        for table in tables:
            for name, step in table:
                if re.search(options.filter, name):
                    compare(name, step, options.rounds)


if __name__ == "__main__":
    main()
