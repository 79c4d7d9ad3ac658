"""Times convolution's engines on random layers, and fits their prices to all machines' timings.

Timings are kept in timings/ISA/MACHINE.csv by layer and proposal. Their work is counted again for
each fit, so they outlast a change to an estimate, but not one to a kernel: see --forget.
After changing an estimate, run with --seconds 0.
"""

import argparse
import platform
import re
import statistics
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from tune.cases import COLUMNS, listed_cases, random_cases
from tune.fit import NOMINAL_CLOCK, fit
from tune.library import ENGINES, Array, Case, Library, write_prices

TIMINGS = Path(__file__).resolve().parent / "timings"
Timings = dict[str, dict[str, float]]  # microseconds, by case and proposal


def this_machine() -> str:
    """As in amd-26-2: the vendor, and the numbers of the family and the model."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    fields = r"^(?:vendor_id|cpu family|model|CPU implementer|CPU part)\s*: (\w+)"
    name = "-".join(re.findall(fields, text.split("\n\n")[0], re.MULTILINE))
    return re.sub("authentic|genuine", "", name.lower()) or platform.machine()


def load(path: Path) -> Timings:
    timings = {}
    for line in path.read_text().splitlines()[1:]:
        case, _, cell = line.rpartition(",")
        timings[case] = {name: float(value) for name, value in re.findall(r"(\S+)=(\S+)", cell)}
    return timings


def save(path: Path, timings: Timings) -> None:
    lines = [f"{COLUMNS},microseconds"]
    for case, own in timings.items():
        cells = [f"{name}={float(f'{value:.3g}'):g}" for name, value in own.items()]
        lines.append(f"{case},{' '.join(cells)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def forget(engine: str) -> None:
    for path in TIMINGS.glob("*/*.csv"):
        kept = {
            case: {name: value for name, value in own.items() if name.split(":")[0] != engine}
            for case, own in load(path).items()
        }
        save(path, {case: own for case, own in kept.items() if own})


def recount(library: Library, timings: Timings) -> Iterator[Case]:
    """The timings of what is still proposed, beside today's counts."""
    for text, own in timings.items():
        case = library.ask(text)
        timed = [replace(p, seconds=own[p.name] / 1e6) for p in case.proposals if p.name in own]
        if timed:
            yield replace(case, proposals=timed)


def worth_timing(case: Case, prices: Array | None, random: Random) -> list[int]:
    """The choice, and of each engine that is not hopeless, its two best and two other variants."""
    seconds = case.cycles(prices) / NOMINAL_CLOCK
    chosen = {case.choice(prices)}
    for engine in range(len(ENGINES)):
        own = [int(i) for i in np.argsort(seconds) if case.proposals[i].engine == engine]
        if not own or seconds[own[0]] > max(5 * seconds.min(), 1e-3):
            continue
        near = [i for i in own[2:] if seconds[i] < 1.7 * seconds[own[0]]]
        rivals = own[1:2] + random.sample(near, min(len(near), 2))
        chosen.update(own[:1] + (rivals if seconds[own[0]] < 1.7 * seconds.min() else []))
    return sorted(chosen)


def measure(
    library: Library, texts: Iterator[str], prices: Array | None, seconds: float
) -> Iterator[Case]:
    """Passes over cases in which there is nothing to choose."""
    random, end = Random(0), time.monotonic() + seconds
    while time.monotonic() < end:
        case = library.ask(next(texts))
        if len(timed := worth_timing(case, prices, random)) > 1:
            yield library.ask(case.text, timed)


def time_machine(library: Library, seconds: float, seed: int) -> Timings:
    """In rounds, each of which times what the fit of the rounds before would choose."""
    texts = random_cases(seed)
    cases: list[Case] = []
    for share in [0.25, 0.5, 0.25]:
        cases += measure(library, texts, fit([cases]) if cases else None, share * seconds)
    quickest = sorted(cases, key=lambda case: min(p.seconds for p in case.proposals))
    costs = [1e6 * case.choice_seconds for case in quickest[: len(cases) // 10 + 1]]
    print(
        f"In the quickest tenth of the cases, the choice itself takes a median of "
        f"{statistics.median(costs):.2f} and at most {max(costs):.2f} microseconds.\n"
    )
    return {case.text: {p.name: 1e6 * p.seconds for p in case.proposals} for case in cases}


def regret_line(title: str, cases: list[Case], prices: Array | None) -> str:
    regrets = [case.regret(prices) for case in cases]
    losses = []  # of Winograd, where it is chosen, to the fastest other engine
    for case in cases:
        chosen = case.proposals[case.choice(prices)]
        others = [p.seconds for p in case.proposals if p.handicap == 1]
        if chosen.handicap > 1 and others:
            losses.append(chosen.seconds / min(others))
    figures = [statistics.geometric_mean(regrets), *np.percentile(regrets, [90, 99, 100])]
    cells = [title, len(cases), *(f"{figure:.3f}" for figure in figures)]
    cells += [f"{sum(loss > 1.1 for loss in losses)} of {len(losses)}"]
    return f"| {' | '.join(map(str, cells))} |"


def report(machines: dict[str, list[Case]]) -> None:
    """The regret on the last quarter of each machine's cases, by a fit to the others."""
    cuts = {name: 3 * len(cases) // 4 for name, cases in machines.items()}
    prices = fit([cases[: cuts[name]] for name, cases in machines.items()])
    print("The time of the choice over the fastest that was timed, on held-out cases:\n")
    print("| prices | cases | geometric mean | 90% | 99% | worst | Winograd loses by 10% |")
    print("| --- " * 7 + "|")
    for name, cases in machines.items():
        print(regret_line(f"compiled, on {name}", cases[cuts[name] :], None))
        print(regret_line(f"fitted, on {name}", cases[cuts[name] :], prices))


def describe(name: str, case: Case, prices: Array | None) -> str:
    """The regret, and each proposal's time and estimate in microseconds."""
    cells = [
        f"{'*' * (i == case.choice(prices))}{p.name} {1e6 * p.seconds:.0f} ({estimate:.0f})"
        for i, (p, estimate) in enumerate(
            zip(case.proposals, 1e6 * case.cycles(prices) / NOMINAL_CLOCK, strict=True)
        )
    ]
    return f"{case.regret(prices):.2f} {name}: {', '.join(cells)}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench tune", description=__doc__)
    add = parser.add_argument
    add("--program", type=Path, required=True, help="bench_tune, which ./dev builds and names")
    add("--seconds", type=float, default=60, help="to time this machine afresh; 0 only fits")
    add("--machine", default=this_machine(), help="the name of this machine's timings")
    add("--forget", metavar="ENGINE", help="first drop an engine's timings, on every machine")
    add("--worst", type=int, default=0, metavar="N", help="list the cases of most regret")
    add("--rows", type=Path, help="then check the choices on these rows, which no fit sees")
    add("--filter", default="", help="for --rows: a pattern to find in row/pass/layout/call")
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    library = Library(given.program)
    if given.forget:
        forget(given.forget)
    folder = TIMINGS / library.isa
    if given.seconds > 0:
        seed = zlib.crc32(given.machine.encode())  # so that each machine brings new layers
        save(folder / f"{given.machine}.csv", time_machine(library, given.seconds, seed))
    machines = {path.stem: list(recount(library, load(path))) for path in sorted(folder.glob("*"))}
    machines = {name: cases for name, cases in machines.items() if len(cases) > 1}
    if not machines:
        raise SystemExit(f"there are no timings in {folder}: give --seconds more time")
    report(machines)
    prices = fit(list(machines.values()))
    write_prices(library.isa, prices, list(machines))
    cases = [case for own in machines.values() for case in own]
    if given.worst or given.rows:
        print("\nEach case's regret, and its proposals' microseconds (with their estimates):\n")
    for case in sorted(cases, key=lambda case: -case.regret(prices))[: given.worst]:
        print(describe(case.text, case, prices))
    for name, text in listed_cases(given.rows) if given.rows else []:
        if re.search(given.filter, name):
            timed = worth_timing(library.ask(text), prices, Random(0))
            print(describe(name, library.ask(text, timed), prices))


if __name__ == "__main__":
    main()
