"""Times the steps of a job in turns: by the wall clock, or on a GPU by its events."""

import ctypes
import statistics
import time

import numpy as np
import torch
from python_norm_jobs import Job, Step

#: More than any GPU's clock rate, in hertz.
FASTEST_GPU_CLOCK = 2.5e9
#: A stream queues about a thousand launches before the host has to wait.
MOST_QUEUED_CALLS = 10


def keep_freed_memory() -> None:
    """Each side allocates its results, and the copy does not. So that none pays for fresh pages,
    glibc is told to map no block by itself, and to give nothing back."""
    trim_threshold, mmap_max = -1, -4
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, -1)


def host_seconds(step: Step, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        step()
    return (time.perf_counter() - start) / calls


def gpu_seconds(step: Step, calls: int, lead: float) -> float:
    """The GPU first idles for `lead` seconds a call, in which the host can queue them all."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    if lead > 0:
        torch.cuda._sleep(int(lead * calls * FASTEST_GPU_CLOCK))
    start.record()
    for _ in range(calls):
        step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / calls


def medians(job: Job, device: str, clock: str, rounds: int, sample: float) -> dict[str, float]:
    """The seconds of each step, from samples of about `sample` seconds in a new order each round.

    The clock "calls" times them as a program meets them, and "kernels" hides the host's time.
    """
    leads = dict.fromkeys(job, 0.0)

    def seconds(name: str, calls: int) -> float:
        if device == "cpu":
            return host_seconds(job[name], calls)
        return gpu_seconds(job[name], calls, leads[name])

    counts = {}
    for name, step in job.items():
        seconds(name, 1)
        counts[name] = max(1, round(sample / seconds(name, 1)))
        if clock == "kernels":
            counts[name] = min(counts[name], MOST_QUEUED_CALLS)
            leads[name] = 2 * host_seconds(step, 3)
    samples: dict[str, list[float]] = {name: [] for name in job}
    random = np.random.default_rng(1)
    for _ in range(rounds):
        for name in random.permutation(list(job)).tolist():
            samples[name].append(seconds(name, counts[name]))
    return {name: statistics.median(each) for name, each in samples.items()}
