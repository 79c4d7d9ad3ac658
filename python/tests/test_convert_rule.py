"""Which calls a converted layer leaves to PyTorch, and the report of that."""

import copy
import itertools
import random
import re

import gradkern.torch as gkt
import pytest
import torch
from gradkern.torch import _conv_rule, _convert, _gpu, _rule
from norm_cases import channels_last
from support import close, converted, same_in_both_passes
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional

FIRST, LAST = False, True


def runners(model, x):
    return [row.runner for row in gkt.report(model, x)]


# Each layer, and the smallest input that we take of it on the CPU, without a gradient.
LEAST = [
    (nn.Conv1d(8, 8, 9), (1, 8, 512)),
    (nn.Conv1d(32, 32, 1), (1, 32, 4096)),
    (nn.Conv1d(8, 8, 1, groups=8), (1, 8, 512)),
    (nn.ConvTranspose1d(4, 4, 4, 2), (1, 4, 4096)),
    (nn.BatchNorm1d(4), (1, 4, 1 << 16)),
    (nn.InstanceNorm1d(4), (1, 4, 1 << 12)),
    (nn.GroupNorm(2, 4), (1, 4, 1 << 18)),
    (nn.MaxPool1d(2), (1, 4, 1 << 12)),
    (nn.AvgPool1d(2), (1, 4, 1 << 12)),
    (nn.Upsample(scale_factor=2), (1, 4, 1 << 11)),
    (nn.Softmax(1), (1, 4, 1 << 14)),
]


@pytest.mark.parametrize(("layer", "shape"), LEAST, ids=lambda x: type(x).__name__)
def test_pytorch_keeps_a_call_under_the_least_size_and_the_report_agrees(layer, shape, kernels):
    ours, x = gkt.convert(copy.deepcopy(layer)), torch.randn(shape)
    for given, runner in [(x[..., 1:].contiguous(), "PyTorch"), (x, "gradkern")] * 2:
        with torch.no_grad():
            close(ours(given), layer(given), 1e-4)
        assert len(kernels.take()) == (runner == "gradkern")
        assert runners(ours, given) == [runner]
        kernels.clear()


def test_always_an_algorithm_and_our_own_classes_overrule_the_rule():
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.MaxPool1d(2), gkt.Softmax(1))
    x = torch.randn(1, 2, 4)
    assert runners(gkt.convert(model, always=True), x) == ["gradkern"] * 3
    assert runners(gkt.convert(model, algorithm="direct"), x) == ["gradkern", "PyTorch", "gradkern"]
    assert runners(gkt.convert(model), x) == ["PyTorch", "PyTorch", "gradkern"]


def test_converting_again_and_copying_keep_the_rule_in_step(kernels):
    layer, x = gkt.convert(nn.Conv1d(2, 2, 1)), torch.randn(1, 2, 4)
    twin = gkt.convert(copy.copy(layer), always=True)
    for model, expected in ((layer, []), (twin, ["conv"]), (gkt.convert(copy.copy(twin)), [])):
        model(x)
        assert kernels.take() == expected


def test_a_gradient_changes_the_choice_from_call_to_call():
    layer, x = gkt.convert(nn.AdaptiveAvgPool2d(1)), torch.randn(4, 64, 32, 32)
    assert runners(layer, x) == ["PyTorch"]
    assert runners(layer, x.requires_grad_()) == ["gradkern"]
    with torch.no_grad():
        assert runners(layer, x) == ["PyTorch"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("avx2", "gggg"), ("avx512_bf16", "gPgg"), ("avx512_bf16 amx_bf16", "PPgg")],
)
def test_pytorch_keeps_bfloat16_where_the_processor_multiplies_it(flags, expected, monkeypatch):
    native = _conv_rule.native_products(set(flags.split()))
    monkeypatch.setattr(_conv_rule, "NATIVE_PRODUCTS", native)
    layers = [nn.Conv2d(32, 32, 3), nn.Conv2d(32, 32, 5), nn.Conv2d(32, 32, 3, groups=32)]
    model, x = gkt.convert(nn.Sequential(*layers, nn.Conv2d(32, 4, 3))), torch.randn(1, 32, 24, 24)
    assert set(runners(model, x)) == {"gradkern"}
    with torch.autocast("cpu", torch.bfloat16):
        assert "".join(runner[0] for runner in runners(model, x)) == expected


def fake(shape, is_last, device="cuda"):
    order = [0, *range(2, len(shape)), 1] if is_last else [*range(len(shape))]
    return torch.empty_permuted(shape, order, device=device, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("x", "w", "groups", "is_last", "has_bias", "on_hopper", "elsewhere"),
    [
        ((2, 32, 96, 96, 96), (32, 32, 3, 3, 3), 1, FIRST, False, True, True),
        ((2, 64, 64, 64, 64), (64, 64, 3, 3, 3), 1, LAST, False, True, False),
        ((2, 64, 16, 16, 16), (64, 64, 3, 3, 3), 1, LAST, False, False, False),
        ((8, 320, 16, 16, 16), (320, 320, 3, 3, 3), 1, LAST, False, False, False),
        ((2, 64, 64, 64, 64), (128, 64, 1, 1, 1), 1, LAST, True, True, False),
        ((2, 64, 64, 64, 64), (128, 64, 1, 1, 1), 1, LAST, False, False, False),
        ((2, 64, 64, 64, 64), (128, 64, 1, 1, 1), 1, FIRST, True, False, False),
        ((2, 64, 24, 24, 24), (64, 1, 5, 5, 5), 64, LAST, True, True, True),
        ((64, 96, 28, 28), (96, 1, 3, 3), 96, FIRST, False, True, True),
        ((64, 96, 28, 28), (96, 1, 3, 3), 96, LAST, False, False, False),
        ((8, 64, 8192), (64, 1, 256), 64, FIRST, False, True, True),
        ((8, 64, 8192), (64, 1, 512), 64, FIRST, False, False, False),
        ((64, 1, 22, 1000), (8, 1, 1, 64), 1, FIRST, False, False, False),
        ((64, 3, 224, 224), (768, 3, 16, 16), 1, LAST, True, False, False),
        ((64, 3, 224, 224), (64, 3, 7, 7), 1, LAST, False, True, True),
        ((64, 64, 56, 56), (64, 64, 13, 13), 1, LAST, False, False, False),
        ((64, 128, 56, 56), (128, 4, 3, 3), 32, LAST, False, False, False),
    ],
)
def test_a_gpu_s_convolutions(x, w, groups, is_last, has_bias, on_hopper, elsewhere, monkeypatch):
    for is_hopper, expected in ((True, on_hopper), (False, elsewhere)):
        monkeypatch.setattr(_gpu, "is_hopper", lambda _, answer=is_hopper: answer)
        with FakeTensorMode():
            bias = fake(w[:1], FIRST) if has_bias else None
            tensors = fake(x, is_last), fake(w, is_last), bias
            function = getattr(functional, f"conv{len(x) - 2}d")
            assert _rule.judge(function, *tensors, groups=groups).is_ours == expected


@pytest.mark.parametrize(
    ("layer", "rank"),
    [
        *[(nn.BatchNorm2d(8), 4), (nn.InstanceNorm3d(8), 5), (nn.GroupNorm(2, 8), 4)],
        *[(nn.LayerNorm(8), 4), (nn.RMSNorm(8), 4), (nn.Softmax(1), 4), (nn.MaxPool2d(2), 4)],
        *[(nn.AvgPool2d(3, 1, 1), 4), (nn.AvgPool3d(2), 5), (nn.AdaptiveAvgPool2d(2), 4)],
        *[(nn.AdaptiveAvgPool3d(2), 5), (nn.Upsample(2, mode="area"), 5), (nn.Upsample(4096), 4)],
        (nn.Conv2d(8, 8, 1, groups=8), 4),
    ],
    ids=lambda x: type(x).__name__,
)
def test_the_early_answer_never_contradicts_the_rule(layer, rank, device):
    class Judge(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function not in _rule.RULES:
                return function(*args, **(kwargs or {}))
            verdicts.append(_rule.judge(function, *args, **(kwargs or {})))
            return args[0]

    layer, floor, verdicts = copy.deepcopy(layer).to(device), _convert.FLOORS[type(layer)], []
    least, _ = floor.sizes[device == "cuda"]
    for is_last, needs in itertools.product([False, True], repeat=2):
        x = torch.empty(least // (8 << rank) - 1, 8, *[2] * (rank - 3), 8, device=device)
        x = (channels_last(x) if is_last else x).requires_grad_(needs)
        if _rule.foregone(layer, floor, x):
            with Judge():
                layer(x)
    assert verdicts
    assert not any(verdict.is_ours for verdict in verdicts)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_nor_does_that_on_a_convolution(device, monkeypatch):
    monkeypatch.setattr(_gpu, "is_hopper", lambda _: True)
    pick, verdicts = random.Random(0).choice, []
    for _ in range(300):
        axes, groups, transposed = pick([1, 2, 3]), pick([1, 1, 32]), pick([False, True])
        inputs, outputs = (groups * pick([1, 4, 32, 64, 256]) for _ in range(2))
        kind = getattr(nn, f"Conv{'Transpose' * transposed}{axes}d")
        layer = kind(inputs, outputs, pick([1, 3, 11]), pick([1, 2]), groups=groups, device="meta")
        with FakeTensorMode():
            x = fake((pick([1, 64]), inputs, *[pick([16, 64])] * axes), pick([FIRST, LAST]), device)
            w = fake(layer.weight.shape, pick([FIRST, LAST]), device)
            bias = pick([None, fake([outputs], FIRST, device)])
            if _conv_rule.foregone(layer, x):
                verdicts.append(_conv_rule.judge(x, w, bias, layer.stride, groups, transposed))
    assert len(verdicts) > 20
    assert not any(verdict.is_ours for verdict in verdicts)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_model_follows_the_rule_without_a_graph_for_each_size(dynamic, kernels):
    peer, graphs = nn.Sequential(nn.Conv1d(8, 8, 9), nn.MaxPool1d(2), nn.Softmax(1)).double(), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    ours = gkt.convert(copy.deepcopy(peer))
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=dynamic)
    for length in (20, 1000):
        same_in_both_passes(compiled, peer, torch.randn(3, 8, length).double())
        assert ("conv" in kernels.take()) == (dynamic or length == 1000)
    assert len(graphs) == (1 if dynamic else 2)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.drop, self.pool = nn.Dropout(), nn.AdaptiveMaxPool2d(2)
        self.unused = nn.Softmax(1)

    def forward(self, x, *, twice):
        x = self.drop(self.norm(self.conv(self.conv(x))))
        return self.conv(self.pool(x)) if twice else x


def test_the_report_lists_each_kind_of_call_and_leaves_no_trace():
    model, x = gkt.convert(Mixed()), torch.randn(2, 8, 32, 32)
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    report = gkt.report(model, x, twice=True)
    assert [row[:4] for row in report] == [
        ("conv", "Conv2d", (2, 8, 32, 32), "gradkern"),
        ("conv", "Conv2d", (2, 8, 2, 2), "PyTorch"),
        ("norm", "BatchNorm2d", (2, 8, 32, 32), "PyTorch"),
        ("pool", "AdaptiveMaxPool2d", (2, 8, 32, 32), "PyTorch"),
        ("unused", "Softmax", None, None),
    ]
    words = ["products", "2^12 elements", "2^18 elements", "no AdaptiveMaxPool2d", "not called"]
    assert all(word in row.reason for word, row in zip(words, report, strict=True))
    assert str(report).splitlines()[2].split()[:4] == ["conv", "Conv2d", "2x8x2x2", "PyTorch"]
    torch.testing.assert_close(model.state_dict(), state)
    assert torch.equal(torch.get_rng_state(), generator)
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())
    assert "convert has not" in gkt.report(Mixed(), x, twice=False)[0].reason
    assert gkt.report(torch.compile(model), x, twice=True)[0][1:] == report[0][1:]


class Constrained(nn.Conv2d):
    """As in EEGNet."""

    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, p=2, dim=0, maxnorm=1)
        return super().forward(x)


class Padded(nn.Conv2d):
    def forward(self, x):
        return super().forward(functional.pad(x, (0, 30, 0, 30)))


class Cropped(nn.Conv2d):
    def forward(self, x):
        return super().forward(x[..., :3, :3])


class WithNorm(nn.Conv2d):
    def __init__(self, *args):
        super().__init__(*args)
        self.norm = nn.InstanceNorm2d(8)

    def forward(self, x):
        return self.norm(super().forward(x))


@pytest.mark.parametrize(
    ("kind", "side", "expected"),
    [
        (Constrained, 32, ["gradkern"]),
        (Constrained, 3, ["PyTorch"]),
        (Padded, 3, ["gradkern"]),
        (Cropped, 32, ["PyTorch"]),
        (WithNorm, 96, ["gradkern", "gradkern"]),
    ],
)
def test_a_subclass_has_one_row_which_tells_what_ran(kind, side, expected, kernels):
    assert runners(gkt.convert(kind(8, 8, 3)), torch.randn(2, 8, side, side)) == expected
    assert len(kernels.take()) == expected.count("gradkern")


class Uncalled(nn.Module):
    def __init__(self):
        super().__init__()
        self.idle, self.direct, self.plain = (nn.Conv2d(8, 8, 3) for _ in range(3))
        self.parametrized = nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 8, 3))
        self.frozen = nn.BatchNorm2d(8, affine=False)

    def forward(self, x):
        x = self.direct.forward(x.to(next(self.parameters())))
        x = functional.conv2d(functional.conv2d(x, self.plain.weight), self.parametrized.weight)
        return functional.batch_norm(x, self.frozen.running_mean, self.frozen.running_var)


def test_the_report_tells_an_idle_layer_from_one_that_is_used_without_a_call(kernels):
    model = gkt.convert(Uncalled())
    idle, direct, *read = gkt.report(model, torch.randn(2, 8, 32, 32))
    assert idle[2:] == (None, None, "it was not called")
    assert direct[2:4] == ((2, 8, 32, 32), "gradkern")
    assert [(row.runner, "functional" in row.reason) for row in read] == [("PyTorch", True)] * 3
    assert kernels.take() == ["conv"]
    assert all(isinstance(layer._parameters, dict) for layer in model.modules())
    assert vars(model.direct)["_conv_forward"].body is _convert.run


def test_the_report_restores_buffers_that_are_expanded_or_resized():
    def change(layer, _):
        layer.expanded[0].add_(1)
        layer.resized.resize_(3).zero_()

    layer = gkt.convert(nn.Conv1d(1, 1, 1))
    layer.register_buffer("expanded", torch.arange(3.0).expand(2, 3))
    layer.register_buffer("resized", torch.ones(1))
    layer.register_forward_pre_hook(change)
    gkt.report(layer, torch.ones(1, 1, 2))
    assert (layer.expanded.tolist(), layer.resized.tolist()) == ([[0, 1, 2]] * 2, [1])


@pytest.mark.parametrize(
    ("layer", "x", "reason"),
    [
        (nn.Upsample(114), torch.ones(1, 1, 18).double(), "disagree .* in float64"),
        (nn.Upsample(41, mode="nearest-exact"), torch.ones(1, 1, 2), "disagree .* nearest-exact"),
        (nn.Upsample(None, 2.2), torch.ones(1, 1, 4), "no whole size"),
        (nn.Upsample(4, mode="bicubic"), torch.ones(1, 1, 2, 2), "no bicubic"),
        (nn.BatchNorm1d(2).eval(), torch.ones(2, 2), "in evaluation"),
        (nn.AvgPool1d(2), torch.ones(2, 2), "no batch axis"),
        (nn.MaxPool2d(2), torch.ones(1, 2, 2, dtype=torch.int64), "dtype"),
    ],
)
def test_it_says_why_pytorch_keeps_a_call_at_any_size(layer, x, reason, kernels):
    (row,) = gkt.report(converted(layer), x)
    assert row.runner == "PyTorch"
    assert re.search(reason, row.reason)
    assert not kernels
