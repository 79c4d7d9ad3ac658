"""Checks docs/reference.md against the headers, in both directions."""

import itertools
import re
from collections.abc import Iterator

from headers import Declaration, public_declarations
from manual import ROOT, Page, finish, read_page


def listed_calls(page: Page) -> Iterator[Declaration]:
    """The signatures of the `text` blocks. Each `[argument]` makes two overloads."""
    text = "".join(block.code for block in page.blocks if block.language == "text")
    for name, arguments in re.findall(r"^(\w+)(?:<T>)?\((.*?)\)", text, re.MULTILINE):
        choices = [
            [re.findall(r"\w+", argument), *([[]] if argument.startswith("[") else [])]
            for argument in re.findall(r"\[.*?\]|\w+", arguments)
        ]
        for chosen in itertools.product(*choices):
            yield Declaration(name, parameters=tuple(itertools.chain(*chosen)))


def listed_names(page: Page) -> Iterator[Declaration]:
    """A table's row has names in its first cell, and their members in its last."""
    for row in re.findall(r"^\|(.*)\|$", page.prose, re.MULTILINE):
        first, *_, last = (re.findall(r"`(\w+)", cell) for cell in row.split("|"))
        for name in first:
            yield Declaration(name)
            yield from (Declaration(member, name) for member in last)


def describe(item: Declaration) -> str:
    arguments = "" if item.parameters is None else f"({', '.join(item.parameters)})"
    return f"{item.owner}::{item.name}" if item.owner else item.name + arguments


if __name__ == "__main__":
    index = read_page(ROOT / "docs/reference.md")
    listed = {describe(item) for item in [*listed_calls(index), *listed_names(index)]}
    headers = [path for path in ROOT.glob("include/**/*.*") if path.is_file()]
    public = {describe(item) for header in headers for item in public_declarations(header)}
    finish(
        [f"docs/reference.md lacks {name}" for name in sorted(public - listed)]
        + [f"docs/reference.md has {name}, but no header does" for name in sorted(listed - public)],
        f"Found {len(public)} public names and overloads",
    )
