"""The tuner's view of the library: its engines and kinds of work, their proposals and prices."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tune.cases import COLUMNS

Array = NDArray[np.float64]
HEADERS = Path(__file__).resolve().parents[2] / "include/gradkern"


def read_engines() -> list[str]:
    text = re.sub("//.*", "", (HEADERS / "ops/conv/trial.hpp").read_text())
    return re.findall(r"\w+", text.split("enum class engine_kind")[1].split("}")[0])


def read_usual_prices() -> dict[str, float]:
    text = (HEADERS / "cpu/tuning/work.hpp").read_text()
    found = re.findall(r"double (\w+) =\s+usually\((.*?)\)", text)
    return {name: float(price) for name, price in found}


ENGINES = read_engines()
USUAL_PRICES = read_usual_prices()


@dataclass(frozen=True)
class Proposal:
    name: str  # the engine's, and its variant after a colon
    engine: int
    cycles: float  # at the prices that were compiled in
    seconds: float  # 0 unless it was timed
    work: Array
    handicap: float  # the factor by which the choice raises its cycles


@dataclass(frozen=True)
class Case:
    """One pass, and some of the proposals that its choice weighs."""

    text: str
    proposals: list[Proposal]
    choice_seconds: float

    def is_weight_gradient(self) -> bool:
        return ",dw," in self.text

    def cycles(self, prices: Array | None) -> Array:
        """`prices` is [engine, data or weight pass, kind of work], or None for the compiled."""
        if prices is None:
            return np.array([p.cycles for p in self.proposals])
        own = prices[:, int(self.is_weight_gradient())]
        return np.array([own[p.engine] @ p.work for p in self.proposals])

    def choice(self, prices: Array | None) -> int:
        return int(np.argmin(self.cycles(prices) * [p.handicap for p in self.proposals]))

    def regret(self, prices: Array | None) -> float:
        """The time of the choice over that of the fastest proposal. All must have been timed."""
        seconds = [p.seconds for p in self.proposals]
        return seconds[self.choice(prices)] / min(seconds)


class Library:
    """A running bench_tune."""

    def __init__(self, program: Path) -> None:
        pipe = subprocess.PIPE
        # glibc's allocator starts as it would settle, or early calls would wait for new pages.
        settled = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
        self._process = subprocess.Popen(
            [program], stdin=pipe, stdout=pipe, text=True, env=os.environ | settled
        )
        self.isa = self._exchange(f"{COLUMNS},timed").strip()

    def _exchange(self, line: str) -> str:
        assert self._process.stdin and self._process.stdout
        print(line, file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return str(answer)
        raise SystemExit(f"bench_tune ended with status {self._process.wait()} on {line}")

    def ask(self, case: str, timed: list[int] | None = None) -> Case:
        """Every proposal, or else those with the numbers in `timed`, with their times."""
        answer = json.loads(self._exchange(f"{case},{' '.join(map(str, timed or []))}"))
        proposals = []
        for engine, variant, cycles, seconds, *work in answer["proposals"]:
            handicap = 1 / answer["winograd_lead"] if ENGINES[engine] == "winograd" else 1
            name = ENGINES[engine] + variant
            if seconds or not timed:
                proposals.append(Proposal(name, engine, cycles, seconds, np.array(work), handicap))
        return Case(case, proposals, answer["choice_seconds"])


def write_prices(isa: str, prices: Array, machines: list[str]) -> None:
    """A price that is still the usual one is left out."""

    def listed(name: str, own: Array) -> str:
        pairs = zip(USUAL_PRICES.items(), own, strict=True)
        fields = [f".{kind} = {float(f'{p:.3g}'):g}," for (kind, usual), p in pairs if p != usual]
        lines = [f"     .{name}{{"]
        for field in fields:
            if len(lines[-1]) + len(field) > 98:
                lines.append(" " * 8)
            lines[-1] += ("" if lines[-1].endswith("{") else " ") + field
        return "\n".join(lines).rstrip(",") + "}"

    entries = "".join(
        f"    {{.engine = engine_kind::{engine},\n"
        f"{listed('data', data)},\n{listed('weight', weight)}}},\n"
        for engine, (data, weight) in zip(ENGINES, prices, strict=True)
    )
    (HEADERS / f"cpu/tuning/prices/{isa}.hpp").write_text(
        f"// Written by `./dev bench tune`, from the timings of: {', '.join(machines)}.\n"
        '#pragma once\n\n#include "gradkern/cpu/tuning/work.hpp"\n\n'
        "namespace gradkern::detail {\n\n// clang-format off\n"
        f"inline constexpr std::array<engine_prices, {len(ENGINES)}> {isa}_prices{{{{\n"
        f"{entries}}}}};\n// clang-format on\n\n}}  // namespace gradkern::detail\n"
    )
