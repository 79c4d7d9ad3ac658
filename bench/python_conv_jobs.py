"""The passes that `conv_torch.py` times, each as gradkern runs it and as its peers do."""

import contextlib
import importlib
import math
from dataclasses import dataclass
from typing import Any

import torch
from python_rows import GPU_BATCH_FACTOR, LAYOUTS, Job, Row, in_layout, read_rows, sizes
from torch import Tensor

#: The files in `rows/`. All but `conv` state the batch that a GPU runs.
TABLES = ("nnunet", "conv", "gpu_depthwise", "gpu_unlisted")
#: The tensor that each pass computes, and the two that it reads, in the order of gradkern's calls.
PASSES = {"forward": ("y", "x", "w"), "dx": ("x", "y", "w"), "dw": ("w", "y", "x")}
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "tf32": torch.float32}
#: Of the relative L2 error beside a pass in full f32, so the rounding of the inputs counts too.
TOLERANCES = {"bf16": 1e-2, "f16": 2e-3, "tf32": 2e-3}

#: x, w and y. The gradients take the shapes of these.
Operands = dict[str, Tensor]


@dataclass(frozen=True)
class Layer:
    table: str
    name: str
    transposed: bool
    groups: int
    #: The stride, the padding and the dilation, in PyTorch's order.
    window: dict[str, list[int]]
    shapes: dict[str, list[int]]

    @property
    def kind(self) -> str:
        if self.groups == 1:
            return "dense"
        return "depthwise" if self.shapes["w"][1] == 1 else "grouped"


def layer_of(table: str, row: Row) -> Layer:
    transposed = row["op"].startswith("transposed")
    batch, c_in, c_out, groups = (int(row[key]) for key in ("batch", "c_in", "c_out", "groups"))
    batch *= GPU_BATCH_FACTOR if table == "conv" else 1
    extent, kernel = sizes(row["input"]), sizes(row["kernel"])
    window = {key: sizes(row[key]) for key in ("stride", "padding", "dilation")}
    output = [
        (n - 1) * s + d * (k - 1) + 1 - 2 * p
        if transposed
        else (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, p, d in zip(extent, kernel, *window.values(), strict=True)
    ]
    channels = [c_in, c_out // groups] if transposed else [c_out, c_in // groups]
    shapes = {"x": [batch, c_in, *extent], "w": channels + kernel, "y": [batch, c_out, *output]}
    return Layer(table, row["name"], transposed, groups, window, shapes)


def read_layers() -> list[Layer]:
    return [layer_of(table, row) for table in TABLES for row in read_rows(table)]


def random_operands(layer: Layer) -> Operands:
    torch.manual_seed(1)
    return {role: torch.randn(shape, device="cuda") for role, shape in layer.shapes.items()}


def by_pytorch(
    layer: Layer, which: str, operands: Operands, cudnn: bool = True, tf32: bool = True
) -> Any:
    """With `cudnn`, PyTorch still takes its own kernels for some depthwise layers."""
    torch.backends.cudnn.enabled = cudnn
    torch.backends.cudnn.benchmark = tf32  # the pass in full f32 is never timed
    for library in (torch.backends.cudnn.conv, torch.backends.cuda.matmul):
        library.fp32_precision = "tf32" if tf32 else "ieee"
    x, w, y = (operands[role] for role in "xwy")
    params = (*layer.window.values(), layer.transposed, [0] * (x.dim() - 2), layer.groups)
    if which == "forward":
        return torch.ops.aten.convolution(x, w, None, *params)
    wanted = [which == "dx", which == "dw", False]
    return torch.ops.aten.convolution_backward(y, x, w, None, *params, wanted)[wanted.index(True)]


def peer_steps(layer: Layer, which: str, operands: dict[str, Operands]) -> Job:
    """PyTorch's own kernels read channels-first tensors, so they have no step in the other."""

    def reordered() -> Any:
        inputs = {role: in_layout(operands["first"][role], "last") for role in PASSES[which][1:]}
        return in_layout(by_pytorch(layer, which, operands["last"] | inputs), "first")

    return {
        "cudnn_first": lambda: by_pytorch(layer, which, operands["first"]),
        "cudnn_last": lambda: by_pytorch(layer, which, operands["last"]),
        "reordered": reordered,
        "native": lambda: by_pytorch(layer, which, operands["first"], cudnn=False),
    }


def autotune(layer: Layer, precision: str, which: str) -> None:
    """Has cuDNN compile its kernels for a pass, while other processes share the GPU."""
    with contextlib.suppress(torch.OutOfMemoryError):
        operands = {
            role: in_layout(torch.zeros(shape, dtype=DTYPES[precision], device="cuda"), "last")
            for role, shape in layer.shapes.items()
        }
        by_pytorch(layer, which, operands)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def our_steps(layer: Layer, which: str, operands: dict[str, Operands]) -> Job:
    result, *inputs = PASSES[which]
    name = "conv_transpose" if layer.transposed else "conv"
    suffix = {"forward": "", "dx": "_backward_input", "dw": "_backward_weight"}[which]
    # Imported here, so that the peers run without the package.
    function = getattr(importlib.import_module("gradkern"), name + suffix)
    shape = [] if which == "forward" else [layer.shapes[result]]

    def step(layout: str) -> Any:
        return lambda: function(
            *(operands[layout][role] for role in inputs),
            *shape,
            **layer.window,
            groups=layer.groups,
            layout=f"channels_{layout}",
            tf32=operands[layout]["x"].dtype == torch.float32,
        )

    return {f"ours_{layout}": step(layout) for layout in LAYOUTS}


def copy_step(layer: Layer, precision: str) -> Job:
    """Reads and writes as many bytes as the three tensors have, less a ragged end, which would
    slow the whole copy down."""
    count = sum(map(math.prod, layer.shapes.values())) // 2 // 4096 * 4096
    source, target = (torch.randn(count, dtype=DTYPES[precision], device="cuda") for _ in range(2))
    return {"copy": lambda: target.copy_(source)}


def arranged(operands: Operands, precision: str) -> dict[str, Operands]:
    return {
        layout: {role: in_layout(x.to(DTYPES[precision]), layout) for role, x in operands.items()}
        for layout in LAYOUTS
    }
