"""The manual's pages, each split into prose and fenced blocks."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    code: str


@dataclass(frozen=True)
class Page:
    path: Path
    prose: str  # Blocks are blanked, so lines keep their numbers.
    blocks: list[Block]


@cache
def read_page(path: Path) -> Page:
    text = path.read_text(encoding="utf-8")
    blocks = [
        Block(path, text.count("\n", 0, fence.start(2)) + 1, fence[1], fence[2])
        for fence in FENCE.finditer(text)
    ]
    return Page(path, FENCE.sub(lambda fence: "\n" * fence[0].count("\n"), text), blocks)


def all_pages() -> list[Page]:
    return [read_page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]]


def place(path: Path, line: int) -> str:
    return f"{path.relative_to(ROOT)}:{line}"


def finish(faults: Iterable[str], summary: str) -> None:
    found = list(faults)
    print(*found, f"{summary}: {len(found)} faults", sep="\n")
    sys.exit(1 if found else 0)
