"""Times each pass of convolution on a GPU, beside autotuned cuDNN and PyTorch's own kernels.

Times are kernel time, in milliseconds. A ratio is the peer's time over ours, so above 1 is better.
`best` has each side in its faster layout, and `first` has channels-first tensors on both sides.
A peer that is behind in one precision is left out of the next, and then `first` is too.
"""

import argparse
import itertools
import math
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import python_conv_jobs as jobs
import torch
from python_conv_jobs import DTYPES, PASSES, TOLERANCES, Layer
from python_rows import Job, append_to_csv, check_result, print_heads, print_line
from python_timing import GraphClock, gpu_seconds

FIRST_PEERS = ["cudnn_first", "reordered", "native"]
PEERS = ["cudnn_last", *FIRST_PEERS]
OURS = ["ours_last", "ours_first"]
COLUMNS = [*OURS, *PEERS, "copy"]
HEADS = ["table", "row", "precision", "pass", *COLUMNS, "best", "first"]


@dataclass(frozen=True)
class Result:
    layer: Layer
    precision: str
    which: str
    seconds: dict[str, float]

    def least(self, columns: list[str]) -> float:
        return min((self.seconds[c] for c in columns if c in self.seconds), default=math.nan)

    @property
    def best(self) -> float:
        return self.least(PEERS) / self.least(OURS)

    @property
    def first(self) -> float:
        complete = all(name in self.seconds for name in FIRST_PEERS)
        return self.least(FIRST_PEERS) / self.least(["ours_first"]) if complete else math.nan

    @property
    def label(self) -> str:
        return f"{self.layer.name} {self.which}"

    def cells(self) -> list[str]:
        times = [f"{1e3 * self.least([column]):.4f}" for column in COLUMNS]
        figures = [*times, f"{self.best:.2f}", f"{self.first:.2f}"]
        labels = [self.layer.table, self.layer.name, self.precision, self.which]
        return labels + [figure.replace("nan", "") for figure in figures]


def time_job(job: Job, clock: GraphClock) -> dict[str, float]:
    """A channels-first peer that is far behind another keeps the time of its second call."""
    for step in job.values():
        step()  # which autotunes
    once = {name: gpu_seconds(step, 1, 0) for name, step in job.items()}
    least = min((once[name] for name in FIRST_PEERS if name in job), default=math.inf)
    # One call of a quick step mostly times the host, so that is never taken for its time.
    hopeless = {name for name in FIRST_PEERS if once.get(name, 0) > max(1e-3, 2 * least)}
    return once | clock.medians({name: job[name] for name in job if name not in hopeless}, once)


def beaten_peers(result: Result) -> set[str]:
    """The peers that are clearly behind the best. `reordered` is `cudnn_last` and more."""
    behind = {name: result.least([name]) / result.least(PEERS) for name in FIRST_PEERS}
    return {name for name in FIRST_PEERS if behind[name] > 1.15} | {"reordered"}


def precisions_of(layer: Layer, options: argparse.Namespace) -> list[str]:
    """Neither side multiplies small groups in TF32. cuDNN takes a second to tune each of their
    passes, so they run in only one of the 16-bit dtypes."""
    wanted = [each for each in DTYPES if each in options.precisions]
    return wanted if layer.kind == "dense" else [each for each in wanted if each != "tf32"][:1]


def measure(layer: Layer, options: argparse.Namespace, clock: GraphClock) -> Iterator[Result]:
    exact = jobs.random_operands(layer)
    expected = {
        which: jobs.by_pytorch(layer, which, exact, tf32=False)
        for which in ([] if options.peers_only else options.passes)
    }
    beaten: dict[str, set[str]] = {which: set() for which in options.passes}
    for precision in precisions_of(layer, options):
        operands, copy = jobs.arranged(exact, precision), jobs.copy_step(layer, precision)
        for which in options.passes:
            ours = {} if options.peers_only else jobs.our_steps(layer, which, operands)
            for name, step in ours.items():
                label = f"{layer.name}, {precision}, {which}, {name}"
                check_result(label, step(), expected[which], TOLERANCES[precision])
            # cuDNN has other kernels for TF32, so there it gets both layouts again.
            skipped = beaten[which] - ({"cudnn_first"} if precision == "tf32" else set())
            peers = jobs.peer_steps(layer, which, operands)
            job = ours | {name: peers[name] for name in peers if name not in skipped} | copy
            result = Result(layer, precision, which, time_job(job, clock))
            beaten[which] |= beaten_peers(result)
            yield result


def fill_compile_cache(options: argparse.Namespace) -> None:
    """cuDNN compiles its channels-last kernels for small groups as it tunes them, on one core. So
    several processes first do that into the driver's cache. Their choices are not kept, since
    they disturb each other's times."""
    passes = [
        (layer, precision, which)
        for layer in layers_of(options)
        for precision, which in itertools.product(precisions_of(layer, options), options.passes)
        if layer.kind != "dense"
    ]
    if (workers := min(options.workers, len(passes))) > 1:
        with multiprocessing.get_context("spawn").Pool(workers) as pool:
            pool.starmap(jobs.autotune, passes, chunksize=1)


def worst(results: list[Result]) -> tuple[float, str]:
    return min((result.best, result.label) for result in results)


def by_pass(results: list[Result], ratio: Callable[[Result], float]) -> tuple[float, str]:
    """The least of the passes' geometric means, since one mean would hide a slow pass."""
    means = {
        which: statistics.geometric_mean(ratios)
        for which in PASSES
        if (ratios := [ratio(result) for result in results if result.which == which])
    }
    overall = statistics.geometric_mean(map(ratio, results))
    each = [f"{which} {mean:.2f}" for which, mean in (means | {"all": overall}).items()]
    return min(means.values()), ", ".join(each)


def mean(results: list[Result]) -> tuple[float, str]:
    return by_pass(results, lambda result: result.best)


def mean_first(results: list[Result]) -> tuple[float, str]:
    return by_pass(results, lambda result: result.first)


def total(results: list[Result]) -> tuple[float, str]:
    peer, ours = (1e3 * sum(result.least(side) for result in results) for side in (PEERS, OURS))
    return peer / ours, f"{peer:.2f} ms against {ours:.2f} ms"


def share_of_copy(results: list[Result]) -> tuple[float, str]:
    share, label = min((r.seconds["copy"] / r.least(OURS), r.label) for r in results)
    return share, f"{label} takes {1 / share:.1f} copies"


#: What each target's rows are.
ROWS: dict[str, Callable[[Layer], bool]] = {
    "nnU-Net's level1": lambda layer: (layer.table, layer.name) == ("nnunet", "level1"),
    "nnU-Net": lambda layer: layer.table == "nnunet",
    "dense": lambda layer: layer.kind == "dense" and layer.table != "gpu_unlisted",
    "unlisted": lambda layer: layer.table == "gpu_unlisted",
    "depthwise": lambda layer: layer.kind == "depthwise",
    "depthwise 5x5x5": lambda layer: layer.kind == "depthwise" and layer.shapes["w"][2:] == [5] * 3,
}
#: The rows, the measure, and the least that it should be in each precision.
TARGETS: list[tuple[str, Callable[[list[Result]], tuple[float, str]], dict[str, float]]] = [
    ("nnU-Net's level1", worst, {"bf16": 2.8}),
    ("nnU-Net", total, {"bf16": 1.8}),
    ("dense", worst, {"bf16": 0.8, "f16": 0.8, "tf32": 0.7}),
    ("dense", mean, {"bf16": 1.4, "f16": 1.4, "tf32": 1.3}),
    ("dense", mean_first, {"bf16": 1.2}),
    ("unlisted", worst, {"bf16": 0.8, "f16": 0.8, "tf32": 0.7}),
    ("unlisted", mean, {"bf16": 1.4, "f16": 1.4, "tf32": 1.3}),
    ("depthwise", worst, {"bf16": 1, "f16": 1}),
    ("depthwise 5x5x5", share_of_copy, {"bf16": 0.25, "f16": 0.25}),
]


def print_targets(results: list[Result]) -> None:
    """A target is judged only if all of its rows and passes ran."""
    print_heads(["rows", "precision", "measure", "target", "found", "verdict", "from"])
    for rows, summary, goals in TARGETS:
        count = len(PASSES) * sum(map(ROWS[rows], jobs.read_layers()))
        for precision, goal in goals.items():
            if ran := [r for r in results if r.precision == precision and ROWS[rows](r.layer)]:
                found, detail = summary(ran)
                verdict = "met" if found >= goal else "MISSED"
                verdict += "" if len(ran) == count else f" on {len(ran)} of {count} passes"
                name = summary.__name__.replace("_", " ")
                print_line([rows, precision, name, f"{goal:g}", f"{found:.2f}", verdict, detail])


def layers_of(options: argparse.Namespace) -> list[Layer]:
    return [
        layer
        for layer in jobs.read_layers()
        if re.search(options.filter, f"{layer.table}/{layer.name}/{layer.kind}")
        and precisions_of(layer, options)
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-f", "--filter", default="", help="a regex for TABLE/ROW/KIND")
    parser.add_argument("--precisions", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--passes", nargs="+", choices=PASSES, default=list(PASSES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=14, help="that compile cuDNN's kernels")
    parser.add_argument("--csv", type=Path, help="also write the times to this file")
    parser.add_argument("--peers-only", action="store_true", help="needs no gradkern")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not layers_of(options):
        parser.error(f"no row matches {options.filter!r} in {' or '.join(options.precisions)}")
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    return options


def main() -> None:
    start = time.perf_counter()
    options = parse_options()
    fill_compile_cache(options)
    # Otherwise each autotuning ends by giving all cached memory back, which takes longer than it.
    getattr(torch._C, "_cudnn_set_conv_benchmark_empty_cache", bool)(False)
    torch.cuda.set_stream(torch.cuda.Stream())
    clock = GraphClock(options.rounds)
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    print_heads(HEADS)
    if options.csv is not None:
        options.csv.write_text(",".join(HEADS) + "\n")
    results, failures = [], []
    for layer in layers_of(options):
        try:
            for result in measure(layer, options, clock):
                print_line(result.cells())
                append_to_csv(options.csv, [result.cells()])
                results.append(result)
        except (RuntimeError, SystemExit) as failure:  # the other rows are still worth their time
            print(f"FAILED {layer.name}: {failure}", flush=True)
            failures.append(layer.name)
    if not options.peers_only:
        print_targets(results)
    print(f"\nThe run took {time.perf_counter() - start:.0f} s.", flush=True)
    if failures:
        raise SystemExit(f"These rows failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
