"""Seeded random passes to time, of every kind of layer that the engines meet."""

import csv
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

LAYER_COLUMNS = "op,batch,c_in,c_out,input,kernel,stride,padding,dilation,groups"
# A case is a line of CSV with these columns.
COLUMNS = f"{LAYER_COLUMNS},pass,layout,dtype,call"
PASSES = ["forward", "dx", "dw"]
LAYOUTS = ["first", "last"]

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """The channels are those of one group. An empty `input` is yet to be drawn."""

    c_in: int
    c_out: int
    kernel: Axes
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    transposed: bool = False
    padded: bool = True
    batch: int = 1
    input: Axes = ()

    def weights(self) -> int:
        return self.groups * self.c_in * self.c_out * math.prod(self.kernel)

    def axes(self) -> Iterator[tuple[int, int, int]]:
        """The stride, the padding and the output size of each axis."""
        for size, taps in zip(self.input, self.kernel, strict=True):
            stride = self.stride if taps > 1 or max(self.kernel) == 1 else 1
            span = self.dilation * (taps - 1) + 1
            if self.transposed:
                padding = max(span - stride + 1, 0) // 2 * self.padded
                yield stride, padding, (size - 1) * stride + span - 2 * padding
            else:
                padding = (span - 1) // 2 * self.padded
                yield stride, padding, (size + 2 * padding - span) // stride + 1

    def fits(self) -> bool:
        """Whether it is valid, and quick enough to time."""
        output = [size for _, _, size in self.axes()]
        x, y = (self.batch * math.prod(sizes) for sizes in (self.input, output))
        cells = self.groups * max(x * self.c_in, y * self.c_out)
        multiplies = self.weights() * (x if self.transposed else y)
        return min(output) > 0 and max(cells, self.weights()) < 5e6 and multiplies < 4e9

    def __str__(self) -> str:
        stride, padding, _ = zip(*self.axes(), strict=True)
        lists = ["x".join(map(str, each)) for each in (self.input, self.kernel, stride, padding)]
        channels = [self.groups * self.c_in, self.groups * self.c_out]
        op = "transposed" if self.transposed else "conv"
        return ",".join(map(str, [op, self.batch, *channels, *lists, self.dilation, self.groups]))


def between(random: Random, low: float, high: float) -> int:
    """Uniform in the logarithm."""
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def channels(random: Random, low: int = 8, high: int = 600) -> int:
    count = between(random, low, high)
    unit = random.choice([1, 8, 16, 16, 32, 32])
    return max(round(count / unit), 1) * unit


def rank(random: Random) -> int:
    return random.choice([1, 2, 2, 2, 3, 3, 3])


def kernel(random: Random, sizes: list[int]) -> Axes:
    """Usually a cube, and sometimes flat along some axes."""
    taps, flat = random.choice(sizes), random.random() < 0.2
    return tuple(1 if flat and random.random() < 0.4 else taps for _ in range(rank(random)))


def spaced(random: Random, layer: Layer) -> Layer:
    """The layer with a stride, a dilation or neither."""
    stride, dilation = random.choices([(1, 1), (2, 1), (1, 2), (1, 5)], [12, 5, 2, 1])[0]
    return replace(layer, stride=stride, dilation=dilation, padded=random.random() < 0.85)


def dense(random: Random) -> Layer:
    c_in = channels(random)
    c_out = random.choice([c_in, c_in, 2 * c_in, c_in // 2, channels(random)])
    return spaced(random, Layer(c_in, c_out, kernel(random, [1, 3, 3, 3, 3, 3, 3, 5, 7])))


def thin(random: Random) -> Layer:
    """A stem or a head."""
    sides = [random.choice([1, 1, 2, 3, 3, 4, 6, 14]), channels(random, 4, 128)]
    random.shuffle(sides)
    return spaced(random, Layer(sides[0], sides[1], kernel(random, [1, 3, 3, 4, 5, 7, 9])))


def transposed(random: Random) -> Layer:
    stride = random.choice([2, 2, 2, 2, 3, 4])
    taps = kernel(random, [stride, stride + 1, 2 * stride, 2 * stride, 3 * stride])
    c_in = channels(random)
    c_out = random.choice([c_in, c_in // 2, c_in // 2, between(random, 1, 8)])
    return Layer(c_in, c_out, taps, stride, transposed=True)


def grouped(random: Random) -> Layer:
    c_in = random.choice([1, 2, 4, 4, 8, 8, 16, 24, 32])
    c_out = c_in * random.choice([2, 4] if c_in == 1 else [1, 1, 1, 2])
    layer = Layer(c_in, c_out, kernel(random, [1, 3, 3, 3, 5]), groups=2 ** random.randint(1, 6))
    return spaced(random, layer)


def depthwise(random: Random) -> Layer:
    taps = kernel(random, [3, 3, 3, 3, 5, 5, 7, between(random, 4, 15) * 2 + 1])
    layer = spaced(random, Layer(1, 1, taps, groups=channels(random, 8, 1000)))
    return replace(layer, transposed=layer.stride > 1 and random.random() < 0.2)


def spanning(random: Random) -> Layer:
    """The kernel covers a whole axis."""
    axes = [(between(random, 16, 400),) * 2, (between(random, 20, 800), random.choice([1, 3, 5]))]
    random.shuffle(axes)
    sizes, taps = zip(*axes, strict=True)
    c_in = random.choice([1, channels(random, 4, 64)])
    batch = between(random, 1, 32)
    return Layer(c_in, channels(random, 8, 128), taps, padded=False, batch=batch, input=sizes)


def long_filter(random: Random) -> Layer:
    taps = between(random, 32, 30000)
    c_in, c_out = (random.choice([1, 1, between(random, 1, 80)]) for _ in range(2))
    size = taps + between(random, 100, 20000)
    return Layer(c_in, c_out, (taps,), random.choice([1, 1, 1, 4]), padded=False, input=(size,))


def few_positions(random: Random) -> Layer:
    taps = kernel(random, [1, 1, 3])
    sizes = (between(random, 1, 8),) * len(taps)
    c_in, c_out = (channels(random, 32, 1500) for _ in range(2))
    return Layer(c_in, c_out, taps, batch=random.choice([1, 1, 2, 8]), input=sizes)


def large_stride(random: Random) -> Layer:
    """Patches or frames, and their inverses."""
    axes = random.choice([1, 2])
    stride = 2 ** random.randint(2, 8 if axes == 1 else 5)
    taps = (stride * random.choice([1, 2, 4]),) * axes
    few, many = between(random, 1, 32), channels(random, 8, 1000)
    if random.random() < 0.5:
        return Layer(many, few, taps, stride, transposed=True, padded=False)
    return Layer(few, many, taps, stride, padded=False)


KINDS: dict[Callable[[Random], Layer], int] = {
    dense: 30,
    thin: 14,
    transposed: 10,
    grouped: 10,
    depthwise: 16,
    spanning: 3,
    long_filter: 3,
    few_positions: 5,
    large_stride: 4,
}


def sized(random: Random, layer: Layer) -> Layer:
    """The layer with a batch and an input, if it has none."""
    if layer.input:
        return layer
    axes = len(layer.kernel)
    side = between(random, *[(16, 16000), (6, 200), (5, 64)][axes - 1])
    sizes = [side] * axes
    if axes > 1 and random.random() < 0.4:
        sizes[0] = max(side // random.choice([2, 4, 7]), 2)
    return replace(layer, batch=random.choice([1, 1, 1, 2, 2, 4, 8, 16]), input=tuple(sizes))


def random_cases(seed: int) -> Iterator[str]:
    random = Random(seed)
    while True:
        kind = random.choices(list(KINDS), list(KINDS.values()))[0]
        while not (layer := sized(random, kind(random))).fits():
            pass
        which = random.choice(PASSES)
        dtype = random.choices(["f32", "bf16", "f64"], [8, 1, 1])[0]
        call = "once" if which == "dw" else random.choice(["once", "plan"])
        yield f"{layer},{which},{random.choice(LAYOUTS)},{dtype},{call}"


def listed_cases(path: Path) -> Iterator[tuple[str, str]]:
    """The name and the case of each f32 pass, in a file like bench/rows/conv.csv."""
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            layer = ",".join(row[column] for column in LAYER_COLUMNS.split(","))
            for which in PASSES:
                for layout in LAYOUTS:
                    for call in ["once"] if which == "dw" else ["plan", "once"]:
                        name = f"{row['name']}/{which}/{layout}/{call}"
                        yield name, f"{layer},{which},{layout},f32,{call}"
