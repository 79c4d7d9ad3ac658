"""Checks that links lead somewhere, that every page and timing is linked, and that prose wraps."""

import re
from collections.abc import Iterator
from pathlib import Path

from manual import ROOT, Page, all_pages, finish, place, read_page

COLUMNS = 100


def anchors(page: Page) -> set[str]:
    """As GitHub makes them from headings."""
    titles = re.findall(r"^#+ (.*)", page.prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page: Page) -> Iterator[tuple[int, Path, str]]:
    """The line, file and anchor of each relative link."""
    for number, line in enumerate(page.prose.splitlines(), 1):
        for target in re.findall(r"\]\(([^):]*)\)", re.sub(r"`[^`]*`", "", line)):
            file, _, anchor = target.partition("#")
            yield number, (page.path.parent / file).resolve() if file else page.path, anchor


def faults(pages: list[Page]) -> Iterator[str]:
    for page in pages:
        for number, file, anchor in links(page):
            if not file.exists():
                yield f"{place(page.path, number)}: {file} does not exist"
            elif anchor and anchor not in anchors(read_page(file)):
                yield f"{place(page.path, number)}: {file.name} has no heading for #{anchor}"
        for number, line in enumerate(page.prose.splitlines(), 1):
            if len(line) > COLUMNS and not line.startswith("|"):
                yield f"{place(page.path, number)}: prose must wrap at {COLUMNS} columns"

    readme = read_page(ROOT / "README.md")
    listed = {readme.path, *(file for _, file, _ in links(readme))}
    for page in pages:
        if page.path not in listed:
            yield f"README.md: no link leads to docs/{page.path.name}"

    # A figure means little without the machine and method, which the page that links to it gives.
    linked = {file for page in pages for _, file, _ in links(page)}
    for file in sorted(set(ROOT.glob("docs/timings/*")) - linked):
        yield f"no page links to {file.relative_to(ROOT)}"


if __name__ == "__main__":
    finish(faults(all_pages()), f"Read {len(all_pages())} pages")
