"""Draws the convolution benchmark's ratios to oneDNN, one panel for each CSV file."""

import argparse
import csv
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

PASSES = {"forward": "o", "dx": "s", "dw": "^"}
TICKS = [0.5, 1, 2, 4, 8, 16, 32]


def draw(axes: Axes, path: Path) -> None:
    with path.open(newline="") as file:
        results = sorted(csv.DictReader(file), key=lambda result: result["kind"])
    rows = list(dict.fromkeys(result["row"] for result in results))
    for name, marker in PASSES.items():
        mine = [result for result in results if result["pass"] == name]
        ratios = [float(result["ratio best"]) for result in mine]
        axes.plot(ratios, [rows.index(result["row"]) for result in mine], marker, label=name)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.minorticks_off()
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(alpha=0.3)
    axes.set_title(path.stem.replace("-", " "))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="from --csv; each name is a title")
    parser.add_argument("--output", type=Path, required=True, help="the picture")
    options = parser.parse_args()

    figure = Figure(figsize=(1 + 4 * len(options.tables), 6), layout="constrained")
    panels = figure.subplots(1, len(options.tables), sharex=True, sharey=True, squeeze=False)[0]
    for axes, path in zip(panels, options.tables, strict=True):
        draw(axes, path)
    panels[-1].legend(loc="upper right")
    figure.supxlabel("oneDNN's best time over gradkern's: right of 1x, gradkern is faster")
    figure.savefig(options.output)


if __name__ == "__main__":
    main()
