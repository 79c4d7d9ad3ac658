"""Times the steps of a job in turns: by the wall clock, or on a GPU by its events."""

import ctypes
import math
import statistics
import time
from typing import Any

import numpy as np
import torch
from python_rows import Job, Step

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


def turns(job: Job, rounds: int) -> list[str]:
    """The names of the steps, in a new order each round."""
    random = np.random.default_rng(1)
    return [name for _ in range(rounds) for name in random.permutation(list(job)).tolist()]


def timing_events() -> list[Any]:
    return [torch.cuda.Event(enable_timing=True) for _ in range(2)]


def gpu_seconds(step: Step, calls: int, lead: float) -> float:
    """The GPU first idles for `lead` seconds a call, in which the host can queue them all."""
    start, end = timing_events()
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
    for name in turns(job, rounds):
        samples[name].append(seconds(name, counts[name]))
    return {name: statistics.median(each) for name, each in samples.items()}


class GraphClock:
    """Times steps as replays of CUDA graphs. A stream other than the default must be current."""

    #: A graph holds calls for about this many seconds, and at most `MOST_QUEUED_CALLS`.
    SAMPLE_SECONDS = 5e-4
    #: A step sits out the later rounds once it has run for this many seconds.
    STEP_SECONDS = 1e-2

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self.pool = torch.cuda.graph_pool_handle()
        # A pool lasts as long as one of its graphs, and mapping its memory again is slow.
        self.anchor = self.capture(lambda: torch.zeros(1, device="cuda"), 1)

    def capture(self, step: Step, calls: int) -> Any:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self.pool)  # `torch.cuda.graph` would empty the allocator's cache
        for _ in range(calls):
            step()
        graph.capture_end()
        return graph

    def medians(self, job: Job, estimates: dict[str, float]) -> dict[str, float]:
        """The seconds of each step. Each has run before, in about its estimate's seconds."""
        counts = {
            name: min(math.ceil(self.SAMPLE_SECONDS / estimates[name]), MOST_QUEUED_CALLS)
            for name in job
        }
        graphs = {name: self.capture(step, counts[name]) for name, step in job.items()}
        events: dict[str, list[tuple[Any, Any]]] = {name: [] for name in job}
        for name in turns(job, self.rounds):
            if len(events[name]) * counts[name] * estimates[name] > self.STEP_SECONDS:
                continue
            start, end = timing_events()
            if counts[name] > 1:
                graphs[name].replay()  # warms the cache, and hides the launch of the next replay
            start.record()
            graphs[name].replay()
            end.record()
            events[name].append((start, end))
        torch.cuda.synchronize()
        return {
            name: statistics.median(start.elapsed_time(end) for start, end in each)
            / (1e3 * counts[name])
            for name, each in events.items()
        }
