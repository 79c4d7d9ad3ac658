"""Draws the manual's charts from docs/timings, and prints the summaries that its pages quote.

A CPU benchmark's `--csv` output can replace the file of its family and number of threads, and that
of `./dev bench python` can replace one of the networks' files.
"""

import argparse
import csv
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

TIMINGS = Path(__file__).resolve().parents[1] / "docs/timings"
MARKERS = "os^D"
TICKS = [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64]


@dataclass(frozen=True)
class Ratio:
    """The peer's time over ours, for one row. A series is usually a pass."""

    row: str
    kind: str
    series: str
    value: float


@dataclass(frozen=True)
class Panel:
    """The ratios in `column` of a CSV file, from the lines whose cells match `where`."""

    title: str
    file: str
    column: str = "ratio"
    series: str = "pass"
    where: dict[str, str] = field(default_factory=dict)

    def read(self, folder: Path) -> list[Ratio]:
        with (folder / f"{self.file}.csv").open(newline="", encoding="utf-8") as file:
            return [
                Ratio(line["row"], line.get("kind", ""), line[self.series], float(value))
                for line in csv.DictReader(file)
                if (value := line[self.column]) and self.where.items() <= line.items()
            ]


CHARTS = {
    "conv": [
        Panel("oneDNN, one thread", "conv-1-thread", "ratio best"),
        Panel("oneDNN, two threads", "conv-2-threads", "ratio best"),
    ],
    "pool": [
        Panel("oneDNN, channels-first, one thread", "pool-1-thread", "ratio first"),
        Panel("oneDNN, channels-last, one thread", "pool-1-thread", "ratio last"),
    ],
    "spd": [
        Panel("Eigen, one thread", "spd-1-thread"),
        Panel("pyRiemann, one thread", "spd-mean", where={"threads": "1"}),
    ],
    "cuda-conv": [
        Panel("cuDNN, f32", "cuda-conv", "ratio best"),
        *(
            Panel(f"cuDNN or PyTorch, {each}", "cuda-conv-torch", "best", where={"precision": each})
            for each in ["tf32", "bf16"]
        ),
    ],
    "python": [Panel("spd_learn or pyRiemann", "python-cpu", series="machine")],
}

# These are summarised, but not drawn.
OTHER_PANELS = [
    Panel("oneDNN, channels-first, one thread", "conv-1-thread", "ratio first"),
    Panel("oneDNN, channels-last, one thread", "conv-1-thread", "ratio last"),
    Panel("oneDNN, one thread", "softmax-1-thread"),
    Panel("cuDNN", "cuda-pool", "ratio best"),
    Panel("cuDNN", "cuda-softmax"),
    Panel("cuSOLVER", "cuda-spd"),
]

NETWORK_FILES = {"CPU, f32": "python-networks", "GPU, bf16": "python-cuda"}
#: Each of our contenders, with its peer, colour and legend.
RIVALS = {
    "converted": ("eager", "tab:blue", "convert, beside eager PyTorch"),
    "backend": ("compiled", "tab:orange", 'backend="gradkern", beside torch.compile'),
}


def draw(panels: list[Panel], folder: Path) -> Figure:
    """One plot for each panel, side by side. A series keeps its marker in all of them."""
    tables = [panel.read(folder) for panel in panels]
    ratios = [ratio for table in tables for ratio in table]
    rows = list(dict.fromkeys(ratio.row for ratio in sorted(ratios, key=lambda r: r.kind)))
    series = list(dict.fromkeys(ratio.series for ratio in ratios))

    size = (max(7.5, 1.5 + 3.3 * len(panels)), 1.5 + 0.22 * len(rows))
    figure = Figure(figsize=size, layout="constrained")
    plots = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, panel, table in zip(plots, panels, tables, strict=True):
        plot(axes, table, rows, series)
        axes.set_title(f"Beside {panel.title}", fontsize="medium")
    values = [1, *(ratio.value for ratio in ratios)]
    plots[0].set_xlim(min(values) / 1.2, max(values) * 1.2)
    figure.legend(plots[0].lines[: len(series)], series, loc="outside upper right", ncols=4)
    figure.supxlabel("The peer's time over ours: right of 1x, gradkern is faster", size="medium")
    return figure


def plot(axes: Axes, table: list[Ratio], rows: list[str], series: list[str]) -> None:
    for name, marker in zip(series, MARKERS[: len(series)], strict=True):
        own = [ratio for ratio in table if ratio.series == name]
        axes.plot([r.value for r in own], [rows.index(r.row) for r in own], marker, alpha=0.8)
    mark_ratios(axes)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(alpha=0.3)


def mark_ratios(axes: Axes) -> None:
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS], fontsize="small")
    axes.minorticks_off()


def read_networks(path: Path) -> dict[str, dict[str, float]]:
    """For each row of the chart, the ratio of each of our contenders that has a peer there."""
    with path.open(newline="", encoding="utf-8") as file:
        # Each run appends its own head, and its times replace those of earlier runs.
        times = {
            (line["network"], line["contender"], line["layout"]): float(line["ms"])
            for line in csv.DictReader(file)
            if line["ms"] != "ms"
        }
    networks: dict[str, dict[str, float]] = {}
    for (network, contender, _), ms in times.items():
        best = networks.setdefault(network, {})
        best[contender] = min(ms, best.get(contender, ms))

    rows: dict[str, dict[str, float]] = {}
    for network, best in networks.items():
        for ours, (usual_peer, _, _) in RIVALS.items():
            for row, peer in ((network, usual_peer), (f"{network},\nbeside OpenVINO", "openvino")):
                if ours in best and peer in best:
                    rows.setdefault(row, {})[ours] = best[peer] / best[ours]
    return rows


def draw_networks(folder: Path) -> Figure:
    """A plot for each device, side by side, at the width of a README."""
    tables = {title: read_networks(folder / f"{file}.csv") for title, file in NETWORK_FILES.items()}
    height = max(map(len, tables.values()))
    values = [1, *(x for table in tables.values() for row in table.values() for x in row.values())]

    figure = Figure(figsize=(9.2, 1.3 + 0.38 * height), layout="constrained")
    plots = figure.subplots(1, len(tables), squeeze=False)[0]
    for axes, (title, table) in zip(plots, tables.items(), strict=True):
        plot_bars(axes, table)
        axes.set_title(title, fontsize="medium", fontweight="bold")
        axes.set_xlim(min(values) / 1.1, max(values) * 1.5)
        axes.set_ylim(height - 0.5, -0.5)
    keys = [Patch(color=colour, label=label) for _, colour, label in RIVALS.values()]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.supxlabel("The peer's time over ours: right of 1x, gradkern is faster", size="medium")
    return figure


def plot_bars(axes: Axes, table: dict[str, dict[str, float]]) -> None:
    """Bars start at 1x, so a loss points left. Its figure is red, and never rounds up to 1."""
    thickness = 0.4
    for position, row in enumerate(table.values()):
        for index, (ours, ratio) in enumerate(row.items()):
            y = position + thickness * (index - (len(row) - 1) / 2)
            axes.barh(y, ratio - 1, thickness, left=1, color=RIVALS[ours][1])
            text, ink = (
                (f"{ratio:.1f}", "black") if ratio >= 1 else (f"{min(ratio, 0.99):.2f}", "red")
            )
            axes.text(max(ratio, 1), y, f" {text}x", color=ink, size="small", va="center_baseline")
    mark_ratios(axes)
    axes.set_yticks(range(len(table)), [name.replace("_large_100", "") for name in table])
    axes.tick_params(left=False)
    axes.spines[["left", "top", "right"]].set_visible(False)


def summary(panel: Panel, folder: Path) -> Iterator[str]:
    """A Markdown table with a line for each kind of row and series. Means are rounded down."""
    groups: dict[tuple[str, str], list[Ratio]] = {}
    for ratio in panel.read(folder):
        groups.setdefault((ratio.kind, ratio.series), []).append(ratio)
    yield f"{panel.file}.csv, beside {panel.title}:\n"
    yield f"| kind | {panel.series} | rows | under 1x | geometric mean | best | worst | worst row |"
    yield "| --- " * 8 + "|"
    for (kind, series), group in groups.items():
        values = [ratio.value for ratio in group]
        # The inner rounding keeps a mean of 0.96 from falling to 0.95 by floating-point error.
        mean = math.floor(round(100 * statistics.geometric_mean(values), 6)) / 100
        losses = sum(value < 1 for value in values)
        worst = min(group, key=lambda ratio: ratio.value)
        cells = [kind, series, len(group), losses, f"{mean:.2f}", max(values), worst.value]
        yield f"| {' | '.join(map(str, cells))} | {worst.row} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=TIMINGS, help="of the CSV files")
    folder = parser.parse_args().folder

    figures = {name: draw(panels, folder) for name, panels in CHARTS.items()}
    for name, figure in (figures | {"networks": draw_networks(folder)}).items():
        figure.savefig(folder / f"{name}.png", dpi=90, metadata={"Software": None})
    for panel in [*(panel for panels in CHARTS.values() for panel in panels), *OTHER_PANELS]:
        print(*summary(panel, folder), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
