"""Times the Python package end to end, beside PyTorch, spd_learn and pyRiemann."""

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import gradkern
import gradkern.torch as gkt
import numpy as np
import python_jobs as jobs
import torch
from python_jobs import Job, Step
from threadpoolctl import threadpool_limits

EEG = Path(os.environ.get("GRADKERN_EEG_DIR", Path(__file__).resolve().parents[2] / "shared/data"))
SAMPLE_SECONDS = 0.1


def all_jobs(device: str) -> dict[str, Callable[[], Job]]:
    found: dict[str, Callable[[], Job]] = {
        "U-Net": lambda: jobs.unet(device),
        "MedNeXt, kernel 3, 32 x 64³": lambda: jobs.mednext(device, 3, 32, 64),
        "MedNeXt, kernel 5, 32 x 64³": lambda: jobs.mednext(device, 5, 32, 64),
        "MedNeXt, kernel 3, 128 x 32³": lambda: jobs.mednext(device, 3, 128, 32),
        "MedNeXt, kernel 5, 128 x 32³": lambda: jobs.mednext(device, 5, 128, 32),
        "X3D, 24 x 16 x 56²": lambda: jobs.x3d(device, 24, 56),
        "X3D, 96 x 16 x 14²": lambda: jobs.x3d(device, 96, 14),
    }
    if device == "cpu":
        found |= {
            "SPDNet, 64 signals of 22 x 500": lambda: jobs.spdnet(64, [22, 16], 500, signals=True),
            "SPDNet, 256 of 24 to 20, 16": lambda: jobs.spdnet(256, [24, 20, 16], 48),
            "SPDNet, the same of rank 11": lambda: jobs.spdnet(256, [24, 20, 16], 12),
            "SPDNet, 30 of 93 to 70, 50, 30": lambda: jobs.spdnet(30, [93, 70, 50, 30], 186),
            "EEG classifier": lambda: jobs.eeg(EEG),
        }
    return found


def seconds(step: Step, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        step()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def medians(steps: list[Step], rounds: int) -> list[float]:
    """The seconds of each step. They take turns, in a new order each round."""
    for step in steps:
        seconds(step, 2)
    calls = [max(1, round(SAMPLE_SECONDS / seconds(step, 2))) for step in steps]
    samples: list[list[float]] = [[] for _ in steps]
    random = np.random.default_rng(1)
    for _ in range(rounds):
        for i in random.permutation(len(steps)):
            samples[i].append(seconds(steps[i], calls[i]))
    return [statistics.median(each) for each in samples]


def check(name: str, job: Job) -> None:
    steps = [*job.peer.values(), *job.ours.values()]
    expected, *others = (torch.as_tensor(step()).double() for step in steps)
    for result in others:
        if not (error := (result - expected).norm() / expected.norm()) <= job.tolerance:
            raise SystemExit(f"{name}: the results differ by {error:.1e}")


def time_job(name: str, job: Job, rounds: int) -> None:
    check(name, job)
    times = medians([*job.ours.values(), *job.peer.values()], rounds)
    ours, peer = times[: len(job.ours)], times[len(job.ours) :]
    cells = (" / ".join(f"{1e3 * each:.2f}" for each in side) for side in (ours, peer))
    print(f"| {name} | {' | '.join(cells)} | {min(peer) / min(ours):.2f} |", flush=True)


def time_calls(rounds: int) -> None:
    """On arrays so small that nearly all the time is overhead."""
    x, w, matrix = np.ones((1, 1, 2, 2)), np.ones((1, 1, 1, 1)), np.eye(2)
    out, tensor = np.empty_like(x), torch.ones(1, 1, 2, 2)
    calls: dict[str, Step] = {
        "softmax": lambda: gradkern.softmax(x),
        "softmax with out": lambda: gradkern.softmax(x, out=out),
        "max_pool": lambda: gradkern.max_pool(x, 2),
        "conv": lambda: gradkern.conv(x, w, stride=1, padding=0),
        "logm": lambda: gradkern.logm(matrix),
        "eigh": lambda: gradkern.eigh(matrix),
        "gradkern.torch.softmax": lambda: gkt.softmax(tensor),
        "gradkern.torch.conv": lambda: gkt.conv(tensor, tensor),
    }
    print("\n| call | µs |\n| --- | --- |")
    for name, each in zip(calls, medians(list(calls.values()), rounds), strict=True):
        print(f"| {name} | {1e6 * each:.1f} |")


def time_pools(rounds: int) -> None:
    """Two pools would fight: the idle one spins on the cores that the other needs."""
    x, w = torch.randn(2, 16, 16, 16, 16), torch.randn(16, 16, 3, 3, 3)
    other, out = torch.randn(1 << 18), torch.empty(1 << 18)
    steps: list[Step] = [lambda: gkt.conv(x, w), lambda: torch.erf(other, out=out)]
    ours, peer, both = medians([*steps, lambda: [step() for step in steps]], rounds)
    print("\n| ours alone, µs | PyTorch's alone, µs | in turns, µs | over the sum |")
    print("| --- | --- | --- | --- |")
    print(
        f"| {1e6 * ours:.0f} | {1e6 * peer:.0f} | {1e6 * both:.0f} | {both / (ours + peer):.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-t", "--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("-f", "--filter", default="", help="a regex for jobs, 'calls' and 'pools'")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--graphs", action="store_true", help="replay both sides as CUDA graphs")
    options = parser.parse_args()
    if options.graphs and options.device != "cuda":
        parser.error("--graphs needs --device cuda")
    if options.rounds < 1 or options.threads < 1:
        parser.error("--rounds and --threads must be 1 or more")
    torch.set_num_threads(options.threads)
    threadpool_limits(options.threads)
    torch.backends.cudnn.benchmark = True

    machine = gradkern.build_info().isa if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"{machine}, {options.threads} threads, PyTorch {torch.__version__}\n")
    print("| job | ours, ms | peer, ms | ratio |\n| --- | --- | --- | --- |")
    for name, make in all_jobs(options.device).items():
        if re.search(options.filter, name):
            torch.manual_seed(1)
            try:
                job = make()
            except FileNotFoundError as error:
                print(f"SKIPPED {name}, for want of {error.filename}", file=sys.stderr)
                continue
            time_job(name, jobs.in_graphs(job) if options.graphs else job, options.rounds)
    for name, table in (("calls", time_calls), ("pools", time_pools)):
        if options.device == "cpu" and re.search(options.filter, name):
            table(options.rounds)


if __name__ == "__main__":
    main()
