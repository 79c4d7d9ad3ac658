"""The instruction sets of an installation."""

from pathlib import Path

import gradkern

# From each level that a processor may have, to those that it can run, best first.
RUNNABLE = {
    "avx512": ("avx512", "avx2", "sse"),
    "avx2": ("avx2", "sse"),
    "avx": ("sse",),
    "sse": ("sse",),
    "neon": ("neon",),
}


def built_levels():
    return {module.stem for module in Path(gradkern.__file__).parent.glob("gradkern-*/*.so")}
