"""Compiles every `cpp` and `cuda` block of the manual, and runs those that are whole programs.

A block with an #include is a source file. Any other is a fragment: the body of a function, which
may use the names in context.hpp. Files take seconds each, so all fragments share one.
"""

import argparse
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from manual import ROOT, Block, all_pages, finish, place

CONTEXT = f'#include "{ROOT}/tests/docs/context.hpp"\n'

# The emulator's headers let the C++ compiler read CUDA, so these blocks need no nvcc.
LANGUAGE_FLAGS = {"cpp": [], "cuda": [f"-I{ROOT}/tests/emulator", "-DGRADKERN_DOCS_CUDA"]}


@dataclass(frozen=True)
class Job:
    name: str
    source: str
    language: str
    run: bool = False


def located(block: Block) -> str:
    """The code, with the compiler's messages pointing into the page."""
    return f'#line {block.line} "{block.page}"\n{block.code}'


def as_function(block: Block) -> str:
    """A page's namespace in context.hpp, if it has one, overrides the common names."""
    page = block.page.stem.replace("-", "_").lower()
    return f"namespace {page}_page {{ void line_{block.line}() {{\n{located(block)}}} }}\n"


def file_jobs(block: Block) -> Iterator[Job]:
    name, source = place(block.page, block.line), located(block)
    is_program = block.language == "cpp" and "int main(" in source
    # Generating a convolution's kernels takes ten times as long as checking them. So such a program
    # is checked as it stands, and run on the reference back end.
    if is_program and re.search(r"gk::\w*conv", source):
        yield Job(name, source, block.language)
        source = re.sub(r"gk::cpu\{[^{}]*\}", "gk::reference{}", source)
    yield Job(name, source, block.language, run=is_program)


def jobs(blocks: list[Block]) -> Iterator[Job]:
    for language in LANGUAGE_FLAGS:
        own = [block for block in blocks if block.language == language]
        fragments = "".join(as_function(block) for block in own if "#include" not in block.code)
        if fragments:
            yield Job(f"the {language} fragments", CONTEXT + fragments, language)
        for block in own:
            if "#include" in block.code:
                yield from file_jobs(block)


def faults(job: Job, compiler: list[str], runner: list[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.cpp").write_text(job.source, encoding="utf-8")
        flags = [*LANGUAGE_FLAGS[job.language], *compiler[1:], "-std=c++20", "-O0"]
        build = [compiler[0], *flags, "main.cpp"]
        steps = [build, [*runner, "./a.out"]] if job.run else [[*build, "-fsyntax-only"]]
        for step in steps:
            if status := subprocess.run(step, cwd=folder, check=False).returncode:
                yield f"{job.name}: status {status} from {shlex.join(step)}"
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runner", type=shlex.split, default=[], help="an emulator, such as qemu")
    parser.add_argument("--dlpack", action="store_true", help="take the blocks that need DLPack")
    parser.add_argument("compiler", nargs="+", help="the compiler and its flags, after --")
    options = parser.parse_args()
    blocks = [
        block
        for page in all_pages()
        for block in page.blocks
        if block.language in LANGUAGE_FLAGS and ("dlpack.hpp" in block.code) == options.dlpack
    ]
    if not blocks:
        parser.error("the manual has no such block")
    work = list(jobs(blocks))
    finish(
        [fault for job in work for fault in faults(job, options.compiler, options.runner)],
        f"Compiled {len(blocks)} blocks and ran {sum(job.run for job in work)}",
    )


if __name__ == "__main__":
    main()
