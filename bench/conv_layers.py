"""Convolution layers for a benchmark: from a rows file, or a seeded sweep of many kinds."""

import csv
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

Axes = tuple[int, ...]

#: A swept layer's multiplies, and the elements of its largest tensor. The caps keep a sweep short.
MULTIPLIES = (2e5, 1.2e8)
MOST_ELEMENTS = 2.5e6


@dataclass(frozen=True)
class Layer:
    name: str
    batch: int
    c_in: int
    c_out: int
    input: Axes
    kernel: Axes
    stride: Axes
    padding: Axes
    dilation: Axes
    groups: int = 1
    transposed: bool = False

    @property
    def output(self) -> Axes:
        axes = zip(self.input, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        if self.transposed:
            return tuple((i - 1) * s - 2 * p + d * (k - 1) + 1 for i, k, s, p, d in axes)
        return tuple((i + 2 * p - d * (k - 1) - 1) // s + 1 for i, k, s, p, d in axes)

    @property
    def shapes(self) -> tuple[Axes, Axes, Axes]:
        """Those of x, w and y."""
        outer, inner = (self.c_in, self.c_out) if self.transposed else (self.c_out, self.c_in)
        return (
            (self.batch, self.c_in, *self.input),
            (outer, inner // self.groups, *self.kernel),
            (self.batch, self.c_out, *self.output),
        )

    @property
    def multiplies(self) -> int:
        windows = self.input if self.transposed else self.output
        return self.batch * math.prod(windows) * math.prod(self.shapes[1])

    def with_unit_height(self) -> "Layer":
        """The same 1-D layer in 2-D, where PyTorch has a channels-last layout."""
        return replace(
            self,
            input=(1, *self.input),
            kernel=(1, *self.kernel),
            stride=(1, *self.stride),
            padding=(0, *self.padding),
            dilation=(1, *self.dilation),
        )

    def row(self) -> str:
        """Its line in a rows file."""
        op = f"{'transposed' if self.transposed else 'conv'}{len(self.input)}d"
        axes = (self.input, self.kernel, self.stride, self.padding, self.dilation)
        texts = ["x".join(map(str, each)) for each in axes]
        cells = [self.name, op, self.batch, self.c_in, self.c_out, *texts, self.groups]
        return ",".join(map(str, cells))


def axes_of(text: str) -> Axes:
    return tuple(map(int, text.split("x")))


def read_layers(path: Path) -> list[Layer]:
    with path.open(newline="") as file:
        return [
            Layer(
                row["name"],
                int(row["batch"]),
                int(row["c_in"]),
                int(row["c_out"]),
                axes_of(row["input"]),
                axes_of(row["kernel"]),
                axes_of(row["stride"]),
                axes_of(row["padding"]),
                axes_of(row["dilation"]),
                int(row["groups"]),
                row["op"].startswith("transposed"),
            )
            for row in csv.DictReader(file)
        ]


class Draw(random.Random):
    """Each method that returns a `Layer` draws one of its kind."""

    def size(self, low: int, high: int) -> int:
        """Uniform in its logarithm."""
        return round(math.exp(self.uniform(math.log(low), math.log(high))))

    def channels(self, low: int = 8, high: int = 512) -> int:
        """Mostly a multiple of 8 or 32, as in networks."""
        unit = self.choice((1, 8, 32, 32))
        return math.ceil(self.size(low, high) / unit) * unit

    def rank(self) -> int:
        return self.choice((1, 2, 2, 3))

    def extent(self, rank: int) -> Axes:
        if rank == 1:
            return (self.size(16, 16000),)
        side = self.size(7, 224) if rank == 2 else self.size(4, 64)
        return (self.choice((side, self.size(4, side))), *[side] * (rank - 1))

    def plain(
        self, c_in: int, c_out: int, kernel: int, stride: int = 1, dilation: int = 1, rank: int = 0
    ) -> Layer:
        """The same window on each axis, mostly padded to keep the size."""
        rank = rank or self.rank()
        padding = self.choice((0, 1, 1, 1)) * dilation * (kernel - 1) // 2
        window = [(value,) * rank for value in (kernel, stride, padding, dilation)]
        return Layer("", self.size(1, 16), c_in, c_out, self.extent(rank), *window)  # type: ignore[arg-type]

    def dense(self) -> Layer:
        return self.plain(self.channels(), self.channels(), self.choice((3, 3, 3, 5, 7)))

    def pointwise(self) -> Layer:
        c_in, c_out = self.channels(8, 1024), self.channels(8, 1024)
        return self.plain(c_in, c_out, 1, self.choice((1, 1, 1, 2)))

    def strided(self) -> Layer:
        kernel, stride = self.choice(((2, 2), (3, 2), (3, 2), (4, 2), (5, 2), (4, 4), (7, 3)))
        return self.plain(self.channels(), self.channels(), kernel, stride)

    def dilated(self) -> Layer:
        return self.plain(self.channels(), self.channels(), 3, dilation=self.size(2, 16))

    def grouped(self) -> Layer:
        groups, each = self.size(2, 32), self.size(2, 48)
        c_in, c_out = groups * each, groups * each * self.choice((1, 1, 2))
        layer = self.plain(c_in, c_out, self.choice((1, 3, 3, 5)), self.choice((1, 1, 2)))
        return replace(layer, groups=groups)

    def depthwise(self) -> Layer:
        groups = self.channels(8, 1024)
        kernel, stride = self.choice((3, 3, 5, 7, 9)), self.choice((1, 1, 2))
        layer = self.plain(groups, groups * self.choice((1, 1, 1, 2)), kernel, stride)
        return replace(layer, groups=groups)

    def transposed(self) -> Layer:
        kernel, stride = self.choice(((2, 2), (3, 2), (4, 2), (3, 1), (5, 2)))
        layer = self.plain(self.channels(), self.channels(), kernel, stride)
        return replace(layer, transposed=True)

    def stem(self) -> Layer:
        kernel, stride = self.choice(((3, 1), (3, 2), (5, 1), (7, 2), (4, 4), (11, 4), (16, 16)))
        return self.plain(self.choice((2, 3, 3, 4)), self.channels(16, 384), kernel, stride)

    def head(self) -> Layer:
        return self.plain(self.channels(8, 256), self.size(1, 14), self.choice((1, 1, 3, 7)))

    def whole_axis(self) -> Layer:
        """A kernel that spans one axis of the input."""
        rank = self.choice((2, 2, 3))
        c_in = self.choice((1, self.size(2, 64)))
        layer = self.plain(c_in, self.channels(8, 256), self.choice((1, 1, 3, 5)), rank=rank)
        axis, span = self.randrange(rank), self.size(8, 512)

        def but(values: Axes, value: int) -> Axes:
            return (*values[:axis], value, *values[axis + 1 :])

        return replace(
            layer,
            input=but(layer.input, span),
            kernel=but(layer.kernel, span),
            padding=but(layer.padding, 0),
        )

    def many_taps(self) -> Layer:
        rank = self.choice((1, 1, 2, 3))
        kernel = round(self.size(250, 24000) ** (1 / rank))
        stride = self.choice((1, 1, self.size(1, kernel)))
        layer = self.plain(self.size(1, 4), self.size(1, 64), kernel, stride, rank=rank)
        windows = round(self.size(16, 8000) ** (1 / rank))
        size = (windows - 1) * stride + kernel - 2 * layer.padding[0]
        return replace(layer, input=(size,) * rank)

    def few_positions(self) -> Layer:
        c_in, c_out = self.channels(128, 2048), self.channels(128, 2048)
        layer = self.plain(c_in, c_out, self.choice((1, 1, 3, 3, 5)), self.choice((1, 1, 2)))
        rank = len(layer.input)
        size = round(self.size(1, 64) ** (1 / rank)) + layer.kernel[0] - 1 - 2 * layer.padding[0]
        return replace(layer, batch=self.size(1, 4), input=(size,) * rank)

    def large_stride(self) -> Layer:
        """A transposed layer that upsamples a lot."""
        rank = self.choice((1, 1, 2, 2, 3))
        stride = self.size(4, (320, 32, 8)[rank - 1])
        kernel = stride * self.choice((1, 2, 2, 4))
        layer = self.plain(self.size(2, 1024), self.size(1, 128), kernel, stride, rank=rank)
        size = round(self.size(8, 2000) ** (1 / rank))
        return replace(layer, input=(size,) * rank, transposed=True)

    def one_channel(self) -> Layer:
        kernel, stride = self.choice(((1, 1), (3, 1), (3, 2), (5, 1), (7, 2), (10, 5)))
        return self.plain(1, self.channels(4, 256), kernel, stride)


KINDS: tuple[Callable[[Draw], Layer], ...] = (
    Draw.dense,
    Draw.pointwise,
    Draw.strided,
    Draw.dilated,
    Draw.grouped,
    Draw.depthwise,
    Draw.transposed,
    Draw.stem,
    Draw.head,
    Draw.whole_axis,
    Draw.many_taps,
    Draw.few_positions,
    Draw.large_stride,
    Draw.one_channel,
)


def is_fit(layer: Layer) -> bool:
    # PyTorch 2.13 can crash on a widely padded 3-D kernel that is as deep as its input.
    too_shallow = (
        len(layer.input) == 3 and layer.padding[0] > 1 and layer.input[0] <= layer.kernel[0]
    )
    return (
        not too_shallow
        and min(*layer.input, *layer.output) >= 1
        and MULTIPLIES[0] <= layer.multiplies <= MULTIPLIES[1]
        and max(map(math.prod, layer.shapes)) <= MOST_ELEMENTS
    )


def sweep(seed: int, count: int) -> Iterator[Layer]:
    """The kinds take turns. A layer is named after its kind and its number."""
    draw = Draw(seed)
    for number in range(count):
        kind = KINDS[number % len(KINDS)]
        while not is_fit(layer := kind(draw)):
            pass
        yield replace(layer, name=f"{kind.__name__}_{number}")
