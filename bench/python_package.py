"""Times the Python package end to end: whole networks beside PyTorch and OpenVINO, and jobs on SPD
matrices beside spd_learn and pyRiemann."""

import argparse
import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import gradkern
import gradkern.torch as gkt
import numpy as np
import python_spd_jobs as spd
import torch
from python_network_jobs import CONTENDERS, RIVALS, Trial, captured, peak_bytes
from python_networks import NETWORKS, Network
from python_rows import LAYOUTS, Job, append_to_csv, print_heads, print_line
from python_timing import medians
from threadpoolctl import threadpool_limits

EEG = Path(os.environ.get("GRADKERN_EEG_DIR", Path(__file__).resolve().parents[2] / "shared/data"))
SAMPLE_SECONDS = 0.1
SPD_JOBS: dict[str, Callable[[], Job]] = {
    "SPDNet, 64 signals of 22 x 500": lambda: spd.spdnet(64, [22, 16], 500, signals=True),
    "SPDNet, 256 of 24 to 20, 16": lambda: spd.spdnet(256, [24, 20, 16], 48),
    "SPDNet, the same of rank 11": lambda: spd.spdnet(256, [24, 20, 16], 12),
    "SPDNet, 30 of 93 to 70, 50, 30": lambda: spd.spdnet(30, [93, 70, 50, 30], 186),
    **{
        f"SPDNet, {norm} norm, {batch} of {n} to {m}, {ours}": functools.partial(
            spd.normalised_spdnet, batch, n, m, dispersion=norm == "dispersion", ours=ours
        )
        for norm in ("mean", "dispersion")
        for batch, n, m in ((32, 22, 16), (256, 22, 16), (64, 64, 32), (32, 128, 64))
        for ours in ("converted", "one step", "converged")
    },
    "EEG classifier": lambda: spd.eeg(EEG),
}


def seconds(job: Job, options: argparse.Namespace) -> dict[str, float]:
    return medians(job, options.device, "calls", options.rounds, SAMPLE_SECONDS)


def rivals(options: argparse.Namespace) -> list[tuple[str, str]]:
    return [pair for pair in RIVALS if set(pair) <= set(options.contenders)]


def time_network(network: Network, options: argparse.Namespace) -> None:
    job = Trial(network, options.device).job(options.contenders, options.layouts)
    peaks = {name: peak_bytes(step) for name, step in job.items() if options.device == "cuda"}
    if options.graphs:
        job = {name: captured(step) for name, step in job.items()}
    times = seconds(job, options)
    cells, best, lines = [network.name], {}, []
    for contender in options.contenders:
        names = [name for name in job if name.split()[0] == contender]
        cells.append(" / ".join(f"{1e3 * times[name]:.1f}" for name in names))
        if names:
            fastest = min(names, key=times.__getitem__)
            best[contender] = times[fastest]
            cells[-1] += f", {peaks[fastest] / 2**30:.2f} GiB" if peaks else ""
        for name in names:
            peak = f"{peaks[name] / 2**30:.2f}" if peaks else ""
            lines.append([network.name, *name.split(), f"{1e3 * times[name]:.2f}", peak])
    for ours, peer in rivals(options):
        cells.append(f"{best[peer] / best[ours]:.2f}" if {ours, peer} <= best.keys() else "")
    print_line(cells)
    append_to_csv(options.csv, lines)


def time_networks(options: argparse.Namespace) -> None:
    chosen = [each for each in NETWORKS[options.device] if re.search(options.filter, each.name)]
    if chosen:
        ratios = [f"{peer} over {ours}" for ours, peer in rivals(options)]
        print_heads([f"ms, channels {' / '.join(options.layouts)}", *options.contenders, *ratios])
        append_to_csv(options.csv, [["network", "contender", "layout", "ms", "peak GiB"]])
    for network in chosen:
        time_network(network, options)


def time_spd_jobs(options: argparse.Namespace) -> None:
    chosen = [name for name in SPD_JOBS if re.search(options.filter, name)]
    if chosen:
        print_heads(["job", "ours, ms", "peer, ms", "ratio"])
    for name in chosen:
        torch.manual_seed(1)
        try:
            ours, peer = seconds(SPD_JOBS[name](), options).values()
        except FileNotFoundError as error:
            print(f"SKIPPED {name}, for want of {error.filename}", file=sys.stderr)
            continue
        print_line([name, f"{1e3 * ours:.2f}", f"{1e3 * peer:.2f}", f"{peer / ours:.2f}"])


def time_calls(options: argparse.Namespace) -> None:
    """On arrays so small that nearly all the time is overhead."""
    x, w, matrix = np.ones((1, 1, 2, 2)), np.ones((1, 1, 1, 1)), np.eye(2)
    out, tensor = np.empty_like(x), torch.ones(1, 1, 2, 2)
    calls: Job = {
        "softmax": lambda: gradkern.softmax(x),
        "softmax with out": lambda: gradkern.softmax(x, out=out),
        "max_pool": lambda: gradkern.max_pool(x, 2),
        "conv": lambda: gradkern.conv(x, w, stride=1, padding=0),
        "logm": lambda: gradkern.logm(matrix),
        "eigh": lambda: gradkern.eigh(matrix),
        "gradkern.torch.softmax": lambda: gkt.softmax(tensor),
        "gradkern.torch.conv": lambda: gkt.conv(tensor, tensor),
    }
    print_heads(["call", "µs"])
    for name, each in seconds(calls, options).items():
        print_line([name, f"{1e6 * each:.1f}"])


def time_pools(options: argparse.Namespace) -> None:
    """Two pools would fight: the idle one spins on the cores that the other needs."""
    x, w = torch.randn(2, 16, 16, 16, 16), torch.randn(16, 16, 3, 3, 3)
    other, out = torch.randn(1 << 18), torch.empty(1 << 18)
    job: Job = {"ours": lambda: gkt.conv(x, w), "peer": lambda: torch.erf(other, out=out)}
    in_turns: Job = {"both": lambda: [step() for step in job.values()]}
    ours, peer, both = seconds(job | in_turns, options).values()
    print_heads(["ours alone, µs", "PyTorch's alone, µs", "in turns, µs", "over the sum"])
    times = [f"{1e6 * each:.0f}" for each in (ours, peer, both)]
    print_line([*times, f"{both / (ours + peer):.2f}"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-t", "--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("-f", "--filter", default="", help="a regex for rows, 'calls' and 'pools'")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--graphs", action="store_true", help="replay each step as a CUDA graph")
    parser.add_argument("--csv", type=Path, help="append the networks' times to this file")
    options = parser.parse_args()
    if options.graphs and options.device != "cuda":
        parser.error("--graphs needs --device cuda")
    if options.rounds < 1 or options.threads < 1:
        parser.error("--rounds and --threads must be 1 or more")
    if options.device == "cuda":
        options.contenders = [each for each in options.contenders if each != "openvino"]
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    threadpool_limits(options.threads)
    torch.backends.cudnn.benchmark = True

    machine = gradkern.build_info().isa if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"{machine}, {options.threads} threads, PyTorch {torch.__version__}")
    time_networks(options)
    if options.device == "cpu":
        time_spd_jobs(options)
        for name, table in (("calls", time_calls), ("pools", time_pools)):
            if re.search(options.filter, name):
                table(options)


if __name__ == "__main__":
    main()
