"""Checks and times one-shot convolutions on the CPU beside PyTorch's, in f32.

Each side allocates its result and packs its weights in every call. A ratio is PyTorch's median time
over ours: with each side in its faster layout, and with both in the same one.
"""

import argparse
import math
import statistics
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gradkern as gk
import torch
from conv_layers import Layer, read_layers, sweep
from python_rows import (
    LAYOUTS,
    Job,
    Step,
    append_to_csv,
    check_result,
    in_layout,
    print_heads,
    print_line,
)
from python_timing import host_seconds, keep_freed_memory, turns

PASSES = ("forward", "dx", "dw")
COMPARISONS = ("best", *LAYOUTS)
#: Leaves room for PyTorch, which sums a whole weight gradient in f32.
TOLERANCE = 1e-4
GOOD_RATIO = 0.8
POOR_RATIO = 0.5
#: A sample repeats a short call for about this long.
SAMPLE_SECONDS = 3e-4
#: A step sits out the later rounds once its calls have taken this long for each round.
ROUND_SECONDS = 3e-3


@dataclass(frozen=True)
class Timing:
    layer: Layer
    which: str
    #: By side and layout, such as "ours first".
    seconds: dict[str, float]

    def least(self, side: str, comparison: str = "best") -> float:
        layouts = LAYOUTS if comparison == "best" else (comparison,)
        return min(self.seconds[f"{side} {layout}"] for layout in layouts)

    def ratio(self, comparison: str = "best") -> float:
        return self.least("PyTorch", comparison) / self.least("ours", comparison)


def steps_of(
    layer: Layer, tensors: list[torch.Tensor], layout: str, threads: int
) -> dict[str, tuple[Step, Step]]:
    """Our call and PyTorch's for each pass, on the same memory."""
    if layout == "last":
        if len(layer.input) == 1:
            layer, tensors = layer.with_unit_height(), [each.unsqueeze(2) for each in tensors]
        tensors = [in_layout(each, layout) for each in tensors]
    x, w, dy = tensors
    no_padding = [0] * len(layer.input)
    window = (layer.stride, layer.padding, layer.dilation, layer.transposed, no_padding)

    def gradient(index: int) -> Step:
        mask = [index == 0, index == 1, False]
        backward = torch.ops.aten.convolution_backward.default
        return lambda: backward(dy, x, w, None, *window, layer.groups, mask)[index]

    def ours(suffix: str, *arguments: object) -> Step:
        return partial(
            getattr(gk, ("conv_transpose" if layer.transposed else "conv") + suffix),
            *arguments,
            stride=layer.stride,
            padding=layer.padding,
            dilation=layer.dilation,
            groups=layer.groups,
            layout=f"channels_{layout}",
            threads=threads,
        )

    forward = partial(torch.convolution, x, w, None, *window, layer.groups)
    return {
        "forward": (ours("", x.numpy(), w.numpy()), forward),
        "dx": (ours("_backward_input", dy.numpy(), w.numpy(), tuple(x.shape)), gradient(0)),
        "dw": (ours("_backward_weight", dy.numpy(), x.numpy(), tuple(w.shape)), gradient(1)),
    }


def medians(job: Job, rounds: int) -> dict[str, float]:
    """The seconds of each step, which has run once before, from samples that take turns."""
    samples: dict[str, list[float]] = {name: [] for name in job}
    for name in turns(job, rounds):
        taken = samples[name]
        if sum(taken) < rounds * ROUND_SECONDS:
            calls = math.ceil(SAMPLE_SECONDS / min(taken)) if taken else 1
            taken.append(host_seconds(job[name], calls))
    return {name: statistics.median_low(taken) for name, taken in samples.items()}


def time_layer(layer: Layer, threads: int, rounds: int) -> list[Timing]:
    tensors = [torch.rand(shape) - 0.5 for shape in layer.shapes]
    steps = {layout: steps_of(layer, tensors, layout, threads) for layout in LAYOUTS}
    timings = []
    for which in PASSES:
        job: Job = {}
        for layout in LAYOUTS:
            ours, theirs = steps[layout][which]
            result, expected = torch.from_numpy(ours()), theirs()
            if not (result - expected).norm() <= TOLERANCE * expected.norm():
                # PyTorch gets some 3-D weight gradients wrong in f32, so its f64 has the last word.
                exact = steps_of(layer, [each.double() for each in tensors], layout, threads)
                check_result(f"{layer.row()} {which}", result, exact[which][1]().float(), TOLERANCE)
            job |= {f"ours {layout}": ours, f"PyTorch {layout}": theirs}
        timings.append(Timing(layer, which, medians(job, rounds)))
    return timings


def print_passes(timings: list[Timing]) -> None:
    print_heads(["layer", "pass", "ours, ms", "PyTorch, ms", *COMPARISONS])
    for each in timings:
        times = [f"{each.least(side) * 1e3:.3f}" for side in ("ours", "PyTorch")]
        ratios = [f"{each.ratio(comparison):.2f}" for comparison in COMPARISONS]
        print_line([each.layer.row(), each.which, *times, *ratios])


def print_summary(timings: list[Timing]) -> None:
    good, poor = f"at {GOOD_RATIO}x or better", f"under {POOR_RATIO}x"
    print_heads(["layout", "passes", good, poor, "worst", "geometric mean"])
    for comparison in COMPARISONS:
        ratios = [each.ratio(comparison) for each in timings]
        share = sum(ratio >= GOOD_RATIO for ratio in ratios) / len(ratios)
        print_line(
            [
                comparison,
                str(len(ratios)),
                f"{math.floor(share * 1000) / 10}%",
                str(sum(ratio < POOR_RATIO for ratio in ratios)),
                f"{min(ratios):.2f}",
                f"{statistics.geometric_mean(ratios):.2f}",
            ]
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench sweep", description=__doc__)
    parser.add_argument("--rows", type=Path, help="a file such as bench/rows/odd.csv, not a sweep")
    parser.add_argument("--seed", type=int, default=1, help="of the sweep")
    parser.add_argument("--layers", type=int, default=500, help="in the sweep")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worst", type=int, default=30, help="how many passes to list")
    parser.add_argument("--csv", type=Path, help="write every time here, in milliseconds")
    given = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(given.threads)
    torch.manual_seed(given.seed)

    layers = read_layers(given.rows) if given.rows else sweep(given.seed, given.layers)
    timings = [each for layer in layers for each in time_layer(layer, given.threads, given.rounds)]
    print_passes(sorted(timings, key=Timing.ratio)[: given.worst])
    print_summary(timings)
    if given.csv:
        given.csv.unlink(missing_ok=True)
        lines = [
            [each.layer.name, each.which, *(f"{time * 1e3:.4g}" for time in each.seconds.values())]
            for each in timings
        ]
        append_to_csv(given.csv, [["name", "pass", *timings[0].seconds], *lines])


if __name__ == "__main__":
    main()
