import importlib.metadata
import importlib.resources
import re
from pathlib import Path

import gradkern
import pytest
from levels import RUNNABLE, built_levels
from support import output_of, run_python

ROOT = Path(__file__).resolve().parents[2]


def test_numpy_is_all_that_it_needs():
    requirements = importlib.metadata.requires("gradkern")
    assert [line.split(">")[0] for line in requirements if "extra" not in line] == ["numpy"]
    program = """
        import sys
        sys.modules["torch"] = None
        import numpy, gradkern
        print(gradkern.softmax(numpy.zeros(2)))
        import gradkern.torch
    """
    finished = run_python(program)
    assert finished.stdout == "[0.5 0.5]\n"
    assert "gradkern.torch needs PyTorch" in finished.stderr


def test_it_has_the_library_s_version_and_its_types():
    assert gradkern.__version__ == importlib.metadata.version("gradkern")
    assert (importlib.resources.files("gradkern") / "py.typed").is_file()


def test_pytorch_finds_the_back_end_without_an_import():
    program = """
        import torch._dynamo
        print(torch._dynamo.lookup_backend("gradkern").__module__)
    """
    assert output_of(program) == "gradkern.torch._backend"


def test_a_level_that_cannot_run_stops_the_import():
    finished = run_python("import gradkern", GRADKERN_ISA="vax")
    assert "ImportError: GRADKERN_ISA is 'vax', but here it must be one of" in finished.stderr


@pytest.mark.parametrize("level", RUNNABLE[gradkern.build_info().best_isa])
def test_each_level_runs_when_it_is_named(level):
    if level not in built_levels():
        pytest.skip(f"this installation has no kernels for {level}")
    program = """
        import numpy as np, gradkern
        y = gradkern.conv(np.ones((1, 32, 5, 5)), np.ones((32, 32, 3, 3)))
        print(gradkern.build_info().isa, y.mean().round(6))
    """
    assert output_of(program, GRADKERN_ISA=level) == f"{level} 288.0"


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/compile.md"])
def test_the_examples_in_the_docs_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    output_of("\n".join(examples))
