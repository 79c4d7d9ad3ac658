"""Prints the compile time and the code size of a file that calls one family, as a Markdown table.

The compiler is CXX. Any arguments replace its default flag, -march=native. With
-DGRADKERN_COMPILED, the file is a caller of the compiled library.
"""

import os
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[1] / "include"
ROUNDS = 2

# The title of a row, its header, its dtype, and its calls.
FILES = [
    ("`conv.hpp`, with no call", "conv", "float", []),
    ("`conv`", "conv", "float", ["conv(on, a, b, out)"]),
    ("`conv`, bf16", "conv", "gk::bfloat16", ["conv(on, a, b, out)"]),
    (
        "`conv` and its three gradients",
        "conv",
        "float",
        [
            "conv(on, a, b, out)",
            "conv_backward_input(on, a, b, out)",
            "conv_backward_weight(on, a, b, out)",
            "conv_backward_bias(on, a, out)",
        ],
    ),
    (
        "`max_pool` and its gradient",
        "pool",
        "float",
        ["max_pool(on, a, out, {.kernel = 2})", "max_pool_backward(on, a, b, out, {.kernel = 2})"],
    ),
    (
        "`softmax` and its gradient",
        "softmax",
        "float",
        ["softmax(on, a, out)", "softmax_backward(on, a, b, out)"],
    ),
    ("`group_norm`", "norm", "float", ["group_norm(on, a, {}, out)"]),
    ("`resample`", "resample", "float", ["resample(on, a, out)"]),
    (
        "`logm` and its gradient, f64",
        "spd",
        "double",
        ["logm(on, a, out)", "logm_backward(on, a, b, out)"],
    ),
    ("`karcher_mean`, f64", "spd", "double", ["karcher_mean(on, a, out)"]),
    (
        "`gradkern.hpp`: `conv` and `logm`",
        "gradkern",
        "float",
        ["conv(on, a, b, out)", "logm(on, a, out)"],
    ),
]


def source_of(header: str, dtype: str, calls: list[str]) -> str:
    body = "".join(f"gk::{call};" for call in calls)
    return f"""
        #include <gradkern/{header}.hpp>
        namespace gk = gradkern;
        using T = {dtype};
        void f(gk::cpu on, gk::view<const T> a, gk::view<const T> b, gk::view<T> out) {{ {body} }}
    """


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds_to_compile(command: list[str], source: str) -> float:
    before = children_seconds()
    subprocess.run([*command, "-x", "c++", "-"], input=source, text=True, check=True)
    return children_seconds() - before


def main() -> None:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++20", "-O2", "-fopenmp", *(sys.argv[1:] or ["-march=native"])]
    paths = [f"-I{INCLUDE}", *output_of("pkg-config", "--cflags", "eigen3").split()]
    print(shlex.join([*compiler, *flags]), end="\n\n")
    print("| a file that calls | seconds | code, KiB |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        target = f"{folder}/file.o"
        command = [*compiler, *flags, *paths, "-c", "-o", target]
        for title, header, dtype, calls in FILES:
            source = source_of(header, dtype, calls)
            seconds = min(seconds_to_compile(command, source) for _ in range(ROUNDS))
            text = int(output_of("size", target).splitlines()[1].split()[0])
            print(f"| {title} | {seconds:.1f} | {text / 1024:.0f} |", flush=True)


if __name__ == "__main__":
    main()
