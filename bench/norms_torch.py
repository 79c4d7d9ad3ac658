"""Times the norms, average pooling, resampling and a convolution's moments through gradkern.torch.

A ratio is the other side's time over ours, so above 1 is better. The CPU runs in f32. A GPU runs in
bf16, and times each row twice: as calls from Python, and as kernels with the host's time hidden.
"""

import argparse
import itertools
import multiprocessing
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gradkern
import python_norm_jobs as jobs
import torch
from python_rows import LAYOUTS, Job, Row, append_to_csv, print_heads, print_line, read_rows
from python_timing import keep_freed_memory, medians

#: What ours is timed beside, in each table.
PEERS = {"norm": ["copy", "eager", "compiled"], "resample": ["eager"], "moments": ["plain"]}
LABELS = ["row", "layout", "pass", "clock"]
CLOCKS = {"cpu": ["calls"], "cuda": ["calls", "kernels"]}
SAMPLE_SECONDS = {"cpu": 0.05, "cuda": 0.004}


def rows_of(table: str, options: argparse.Namespace) -> list[tuple[Row, str]]:
    """Each row in each layout. The moments are taken on the tensors of DynUNet's norms."""
    rows = read_rows("resample" if table == "resample" else "norm")
    return [
        (row, layout)
        for row, layout in itertools.product(rows, LAYOUTS)
        if row.get("device", options.device) == options.device
        and (table != "moments" or row["name"].startswith("dynunet"))
        and re.search(options.filter, f"{table}/{row['name']}/{layout}")
    ]


def is_compiled(row: Row, layout: str, options: argparse.Namespace) -> bool:
    return options.compile is not None and bool(
        re.search(options.compile, f"{row['name']}/{layout}")
    )


def precompile(options: argparse.Namespace) -> None:
    """Fills Inductor's cache on disk, before anything is timed."""
    cases = [case for case in rows_of("norm", options) if is_compiled(*case, options)]
    if not cases or options.jobs < 2:
        return
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each process would start a pool
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(options.jobs, len(cases)), context) as pool:
        list(pool.map(jobs.fill_compiler_cache, *zip(*cases, strict=True)))


def passes_of(table: str, row: Row, layout: str, options: argparse.Namespace) -> dict[str, Job]:
    torch.manual_seed(1)
    if table == "norm":
        return {"both": jobs.norm_job(row, layout, is_compiled(row, layout, options))}
    if table == "resample":
        return jobs.resampling_jobs(row, layout, options.device)
    return {"forward": jobs.moments_job(row, layout)}


def measure(
    table: str, options: argparse.Namespace
) -> Iterator[tuple[list[str], dict[str, float]]]:
    """The labels of each line, and its seconds."""
    device = options.device
    for row, layout in rows_of(table, options):
        for name, job in passes_of(table, row, layout, options).items():
            for clock in CLOCKS[device]:
                times = medians(job, device, clock, options.rounds, SAMPLE_SECONDS[device])
                yield [row["name"], layout, name, clock], times


def report(table: str, options: argparse.Namespace) -> None:
    peers = PEERS[table]
    heads = [table, *LABELS[1:], "ours, ms", *(f"{peer} / ours" for peer in peers)]
    print_heads(heads)
    ratios: dict[tuple[str, ...], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for labels, times in measure(table, options):
        ours = times.pop("ours")
        cells = {peer: f"{seconds / ours:.2f}" for peer, seconds in times.items()}
        print_line([*labels, f"{1e3 * ours:.3f}", *(cells.get(peer, "") for peer in peers)])
        for peer, seconds in times.items():
            ratios[tuple(labels[1:])][peer].append(seconds / ours)
            both = [f"{1e3 * ours:.4f}", f"{1e3 * seconds:.4f}", f"{seconds / ours:.3f}"]
            append_to_csv(options.csv, [[table, *labels, peer, *both]])
    for group, found in ratios.items():
        means = {peer: f"{statistics.geometric_mean(each):.2f}" for peer, each in found.items()}
        print_line(["geometric mean", *group, "", *(means.get(peer, "") for peer in peers)])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("-t", "--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("-f", "--filter", default="", help="a regex for TABLE/ROW/LAYOUT")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--csv", type=Path, help="also write each comparison to this file")
    parser.add_argument("--compile", help="a regex for the ROW/LAYOUT that torch.compile runs too")
    parser.add_argument("--no-compile", action="store_true", help="on a GPU it runs all by default")
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count() or 1, help="that compile")
    parser.add_argument("--fresh-memory", action="store_true", help="leave malloc as it is")
    options = parser.parse_args()
    if options.rounds < 1 or options.threads < 1:
        parser.error("--rounds and --threads must be 1 or more")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU")
    if options.no_compile:
        options.compile = None
    elif options.compile is None and options.device == "cuda":
        options.compile = ""
    if not any(rows_of(table, options) for table in PEERS):
        parser.error(f"no row matches {options.filter!r}")
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    if not options.fresh_memory:
        keep_freed_memory()
    if options.csv is not None:
        options.csv.write_text(
            ",".join(["table", *LABELS, "peer", "ours_ms", "peer_ms", "ratio\n"])
        )
    machine = gradkern.build_info().isa if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"{machine}, {options.threads} threads, PyTorch {torch.__version__}", flush=True)
    for table in ("resample", "moments", "norm"):
        if table == "norm":
            precompile(options)
        if rows_of(table, options):
            report(table, options)


if __name__ == "__main__":
    main()
