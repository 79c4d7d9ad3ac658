"""Whether our convolution or PyTorch's is the faster one for a call.

On the CPU that turns on the cost of the call and on the dtype. On a GPU our kernels must save about
0.15 ms of a training step, as measured on an H200, since the host takes longer to enqueue them.
"""

import bisect
import contextlib
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gradkern._extensions import build_info
from gradkern._params import PerAxis
from gradkern.torch import _gpu
from gradkern.torch._layout import is_channels_last, layout, per_axis
from gradkern.torch._registry import autocast_dtype, is_autocast
from gradkern.torch._verdict import TINY, Verdict, is_tiny, ours, settled, theirs, too_small


def processor_flags() -> set[str]:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return set(line.split())
    return set()


def native_products(flags: set[str]) -> dict[torch.dtype, str]:
    """The 16-bit dtypes that oneDNN multiplies as they are, each with its instructions' name."""
    known = [
        (torch.bfloat16, "bf16", "Arm's BF16"),
        (torch.bfloat16, "avx512_bf16", "AVX-512 BF16"),
        (torch.bfloat16, "amx_bf16", "AMX"),
        (torch.float16, "amx_fp16", "AMX"),
    ]
    return {dtype: name for dtype, flag, name in known if flag in flags}


FLAGS = processor_flags()
NATIVE_PRODUCTS = native_products(FLAGS if torch.backends.mkldnn.is_available() else set())
#: Whether PyTorch multiplies matrices on vectors half as wide as ours. MKL does so on AMD's
#: processors, which alone have SSE4a.
HAS_NARROW_BLAS = (
    "sse4a" in FLAGS and torch.backends.mkl.is_available() and build_info().isa == "avx512"
)


class Layer(NamedTuple):
    """What the rule reads of a call. The channels are those of one group."""

    read: int  #: the elements of the input
    groups: int
    inputs: int
    outputs: int
    kernel: Sequence[int]
    stride: Sequence[int]
    is_transposed: bool
    is_channels_last: bool
    has_bias: bool
    dtype: torch.dtype

    @property
    def width(self) -> int:
        return min(self.inputs, self.outputs)

    @property
    def is_pointwise(self) -> bool:
        return max(self.kernel) == 1

    @property
    def written(self) -> int:
        """The elements of the result, but for its borders."""
        step, alike = math.prod(self.stride), self.read * self.outputs // self.inputs
        return alike * step if self.is_transposed else alike // step

    @property
    def products(self) -> int:
        sums = self.read * self.outputs if self.is_transposed else self.written * self.inputs
        return sums * math.prod(self.kernel)


def from_products(layer: Layer, power: int, kind: str) -> Verdict:
    if layer.products < 1 << power:
        return too_small(power, "products")
    return ours(f"gradkern is faster on {kind} from 2^{power} products")


def on_cpu(layer: Layer) -> Verdict:
    if layer.width >= 16 and (unit := NATIVE_PRODUCTS.get(layer.dtype)):
        # We widen to float32. Winograd makes up for twice its rate, but not for AMX's.
        suits_winograd = list(layer.kernel[-2:]) == [3, 3] and max(layer.stride) == 1
        if unit == "AMX" or not suits_winograd:
            return theirs(f"PyTorch multiplies 16-bit numbers with {unit}")
    if layer.groups > 1:  # for which PyTorch's own call is dear
        return ours("gradkern is faster on grouped layers")
    if layer.is_pointwise:  # which for PyTorch is one product of matrices
        return from_products(layer, 22, "pointwise layers")
    return from_products(layer, 18, "dense layers")


#: Along one axis. The halo of a longer kernel leaves our tiles too few columns.
LONGEST_GROUPED_KERNEL = 256


def grouped_on_gpu(layer: Layer) -> Verdict:
    if max(layer.kernel) > LONGEST_GROUPED_KERNEL:
        return theirs(
            f"PyTorch is as fast on groups with over {LONGEST_GROUPED_KERNEL} taps in a row"
        )
    if len(layer.kernel) == 3 and max(layer.inputs, layer.outputs) <= 4:
        return from_products(layer, 24, "small groups in 3-D")
    if layer.inputs > 1:
        return theirs("cuDNN is as fast on groups of several channels")
    # Only in channels-last does cuDNN have a fast kernel.
    return from_products(layer, 28 if layer.is_channels_last else 25, "depthwise layers")


def on_gpu(layer: Layer, is_hopper: bool) -> Verdict:
    if layer.groups > 1:
        return grouped_on_gpu(layer)
    if layer.dtype == torch.float64:
        return theirs("dense float64 layers are left to cuDNN")
    if layer.is_pointwise and not layer.is_channels_last:
        return theirs("a channels-first pointwise layer is a product that gradkern would transpose")
    if layer.width < 8 and max(layer.kernel) > 9:
        return theirs("cuDNN has faster gradients for a long kernel on few channels")
    if layer.width > 32 or layer.is_pointwise:  # where only the wgmma engine keeps up
        if not is_hopper:
            return theirs("gradkern's kernels for wide and pointwise layers need a Hopper card")
        if math.prod(layer.kernel) > 128 or max(layer.stride) > 8:
            return theirs("gradkern's kernels for wide layers end at 128 taps and a stride of 8")
    if layer.has_bias and layer.written >= 1 << 25:
        return ours("PyTorch adds the bias to 2^25 elements or more in a pass of its own")
    if layer.is_pointwise or layer.width >= 256:
        return theirs("cuDNN is as fast on pointwise layers, and from 256 channels")
    # Our lead shrinks with the square of the width: 2^32 products at 32, and 2^36 at 128.
    return from_products(layer, 22 + (max(layer.width, 8) ** 2 - 1).bit_length(), "this width")


def judge(
    x: Tensor, w: Tensor, bias: Tensor | None, stride: PerAxis, groups: int, transposed: bool
) -> Verdict:
    if is_tiny(x):
        return too_small(TINY.on(x))
    rows, columns, *kernel = [settled(size) for size in w.shape]
    inputs, outputs = (rows // groups, columns) if transposed else (columns, rows // groups)
    layer = Layer(
        *(settled(x.numel()), groups, inputs, outputs),
        *(kernel, per_axis("conv", "stride", stride, len(kernel)), transposed),
        is_channels_last=layout(x, w) == "channels_last",
        has_bias=bias is not None,
        dtype=autocast_dtype(x) if is_autocast(x) and x.dtype != torch.float64 else x.dtype,
    )
    if not x.is_cuda:
        return on_cpu(layer)
    if torch.compiler.is_compiling():
        from gradkern.torch._compiling import is_hopper

        return on_gpu(layer, is_hopper(x.device.index))
    return on_gpu(layer, _gpu.is_hopper(x.device.index))


def foregone(layer: nn.Module, x: Tensor) -> Verdict | None:
    """Why PyTorch keeps a layer's call whatever its tensors' other traits, if it does."""
    sizes = (layer.groups, layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride)
    try:
        return kept_at_best(x.numel(), x.is_cuda, is_channels_last(x), layer.transposed, *sizes)
    except (RuntimeError, TypeError, ValueError, ZeroDivisionError):  # a call that will be refused
        return None


def least_input(layer: nn.Module, is_cuda: bool) -> int:
    """The fewest elements on which we might take a layer. 0 for a lazy or a faulty one."""
    sizes = (layer.groups, layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride)

    def may_take(read: int) -> bool:
        return kept_at_best(read, is_cuda, False, layer.transposed, *sizes) is None

    try:
        return bisect.bisect(range(1 << 40), False, key=may_take)
    except (TypeError, ValueError, ZeroDivisionError):
        return 0


@functools.lru_cache(maxsize=4096)
def kept_at_best(
    read: int, is_cuda: bool, is_last: bool, transposed: bool, groups: int, *sizes: Any
) -> Verdict | None:
    """We do best in float32, with a bias and on Hopper. The weight may make it channels-last."""
    inputs, outputs, kernel, stride = sizes
    geometry = (read, groups, inputs // groups, outputs // groups, kernel)
    stride, verdicts = per_axis("conv", "stride", stride, len(kernel)), []
    for last in (is_last, True):
        layer = Layer(*geometry, stride, transposed, last, True, torch.float32)
        verdicts.append(on_gpu(layer, is_hopper=True) if is_cuda else on_cpu(layer))
    return None if any(verdict.is_ours for verdict in verdicts) else verdicts[0]


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Verdict:
    return judge(input, weight, bias, stride, groups, transposed=False)


def conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Verdict:
    return judge(input, weight, bias, stride, groups, transposed=True)
