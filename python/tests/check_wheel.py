"""Run by `./dev test wheel` and cibuildwheel, beside only the wheel and what it requires."""

import importlib.metadata
import os
import platform
import subprocess
import sys
import unittest

import gradkern
import numpy as np
from levels import RUNNABLE, built_levels

PROGRAM = """
import numpy as np, gradkern
y = gradkern.conv(np.ones((1, 32, 5, 5)), np.ones((32, 32, 3, 3)))
assert np.allclose(y, 288) and np.allclose(gradkern.sqrtm(4 * np.eye(3)), 2 * np.eye(3))
print(gradkern.build_info().isa)
"""

installed = {package.name.lower() for package in importlib.metadata.distributions()}
assert installed - {"pip", "setuptools"} == {"gradkern", "numpy"}, installed
info = gradkern.build_info()
runnable = RUNNABLE[info.best_isa]
assert info.isa == runnable[0], info

# A module of kernels throws this, and the extension must know its type.
with unittest.TestCase().assertRaises(gradkern.LinAlgError):
    gradkern.logm(np.full((3, 3), np.nan))

for level in RUNNABLE["avx512" if platform.machine() == "x86_64" else "neon"]:
    assert level in built_levels(), level
    if level in runnable:
        environment = os.environ | {"GRADKERN_ISA": level}
        ran = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
        assert ran.strip() == level, ran
        print(f"{level}: passed")
    else:
        print(f"{level}: built, but SKIPPED, since this processor lacks it")
