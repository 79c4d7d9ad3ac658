"""The passes that the tuner times."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from conv_layers import KINDS, Draw, Layer, read_layers

# A case is a line of CSV with these columns.
COLUMNS = "op,batch,c_in,c_out,input,kernel,stride,padding,dilation,groups,pass,layout,dtype,call"
PASSES = ["forward", "dx", "dw"]


def three_taps(draw: Draw) -> Layer:
    """The usual layer of a 2-D or 3-D network, where the choice has most to gain."""
    c_in = draw.channels(16, 512)
    c_out = draw.choice((c_in, c_in, 2 * c_in, c_in // 2))
    layer = draw.plain(c_in, c_out, 3, dilation=draw.choice((1, 1, 1, 2)), rank=draw.randint(2, 3))
    return replace(layer, batch=draw.choice((1, 1, 2, 4)))


def unusual_depthwise(draw: Draw) -> Layer:
    groups = draw.channels(8, 512)
    if draw.random() < 0.5:
        layer = draw.plain(groups, groups, 2 * draw.size(3, 15) + 1, rank=draw.randint(1, 2))
    else:
        layer = draw.plain(groups, groups, draw.choice((3, 5)), dilation=draw.size(2, 8))
    return replace(layer, groups=groups)


# The sweep's kinds, with more of those that networks spend their time in.
TIMED_KINDS = [*KINDS, *[three_taps] * 4, Draw.depthwise, unusual_depthwise, Draw.transposed]


def random_layer(draw: Draw) -> Layer:
    """Most are light, so that many can be timed."""
    kind = draw.choice(TIMED_KINDS)
    most = 4e9 if kind is three_taps else draw.choice((1e7, 1e8, 1e8, 1e9, 1e9))
    while True:
        layer = kind(draw)
        is_valid = min(*layer.input, *layer.output) >= 1
        if is_valid and layer.multiplies <= most and max(map(math.prod, layer.shapes)) <= 7e6:
            return layer


def case_of(layer: Layer, *others: str) -> str:
    return ",".join([*layer.row().split(",")[1:], *others])


def random_cases(seed: int) -> Iterator[str]:
    draw = Draw(seed)
    while True:
        which = draw.choice(PASSES)
        layout = draw.choices(["first", "last", "mixed"], [5, 4, 1])[0]
        dtype = draw.choices(["f32", "bf16", "f64"], [8, 1, 1])[0]
        call = "once" if which == "dw" else draw.choice(["once", "plan"])
        yield case_of(random_layer(draw), which, layout, dtype, call)


def listed_cases(path: Path) -> Iterator[tuple[str, str]]:
    """The name and the case of each f32 pass, in a file like bench/rows/conv.csv."""
    for layer in read_layers(path):
        for which in PASSES:
            for layout in ["first", "last"]:
                for call in ["once"] if which == "dw" else ["plan", "once"]:
                    name = f"{layer.name}/{which}/{layout}/{call}"
                    yield name, case_of(layer, which, layout, "f32", call)
