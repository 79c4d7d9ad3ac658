import copy
import io

import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from support import close, with_gradients
from torch import nn

# Each layer, and the shape of one sample for it.
LAYERS = [
    (nn.Conv1d(4, 6, 3, stride=2, bias=False), (4, 11)),
    (nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(3, 2), groups=2), (4, 7, 8)),
    (nn.Conv2d(4, 6, 3, padding="valid"), (4, 7, 8)),
    (nn.Conv2d(4, 6, 4, padding="same", padding_mode="reflect"), (4, 7, 8)),
    (nn.Conv2d(1, 6, 3), (1, 7, 8)),
    (nn.Conv3d(4, 4, 3, padding=(1, 0, 2), groups=4, padding_mode="circular"), (4, 5, 6, 7)),
    (nn.Conv3d(4, 6, 1), (4, 5, 6, 7)),
    (nn.ConvTranspose1d(4, 6, 3, stride=1, dilation=3, output_padding=2), (4, 5)),
    (nn.ConvTranspose2d(4, 6, 3, stride=(2, 3), padding=1, output_padding=(1, 2)), (4, 5, 6)),
    (nn.ConvTranspose3d(4, 6, 2, stride=2, groups=2), (4, 3, 4, 5)),
    (nn.MaxPool1d(3, 2, 1), (4, 11)),
    (nn.MaxPool2d(np.int64(2)), (4, 7, 8)),
    (nn.MaxPool2d((2, 3), ceil_mode=True), (4, 7, 8)),
    (nn.MaxPool3d(2, 1, dilation=2), (4, 5, 6, 7)),
    (nn.Softmax(1), (4, 5, 6)),
    (nn.LogSoftmax(-1), (4, 5)),
    (nn.Softmax2d(), (4, 5, 6)),
]


def arrange(sample, form, device):
    if form == "unbatched":
        return torch.randn(sample).to(device, torch.float64)
    x = torch.randn(0 if form == "empty" else 2, *sample).to(device, torch.float64)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if form == "channels_last" else x


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("form", ["batched", "unbatched", "channels_last", "empty"])
@pytest.mark.parametrize(("layer", "sample"), LAYERS, ids=[type(x).__name__ for x, _ in LAYERS])
def test_a_converted_layer_computes_the_same(layer, sample, form, device):
    peer = copy.deepcopy(layer).to(device, torch.float64)
    ours = gkt.convert(copy.deepcopy(peer))
    x = arrange(sample, form, device).requires_grad_()
    y, expected = ours(x), peer(x)
    close(y, expected)
    dy = torch.randn_like(y)
    close(
        torch.autograd.grad(y, [x, *ours.parameters()], dy),
        torch.autograd.grad(expected, [x, *peer.parameters()], dy),
    )
    node = y.grad_fn.next_functions[0][0] if "Squeeze" in y.grad_fn.name() else y.grad_fn
    assert "gradkern" in node.name()
    if form != "channels_last":
        assert y.is_contiguous()


@pytest.mark.parametrize("c_in", [1, 4])
def test_channels_last_spreads_from_the_input_or_the_weights(c_in, device):
    last = {"memory_format": torch.channels_last_3d}
    model = gkt.convert(nn.Sequential(nn.Conv3d(c_in, 6, 3), nn.MaxPool3d(2))).to(device)
    x = torch.randn(2, c_in, 6, 6, 6, device=device)
    assert model(x.to(**last)).is_contiguous(**last)
    assert model.to(**last)(x).is_contiguous(**last)


def test_output_size_and_indices():
    x = torch.randn(2, 3, 9, 9).double()
    layer = nn.ConvTranspose2d(3, 2, 3, stride=2).double()
    expected = layer(x, output_size=(20, 19))
    close(gkt.convert(layer)(x, output_size=(20, 19)), expected)
    pool = nn.MaxPool2d(2, return_indices=True)
    expected = pool(x[0])
    close(gkt.convert(pool)(x[0]), expected)


def small_model():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Sequential(nn.MaxPool2d(2)))


def test_parameters_state_and_hooks_stay():
    model = small_model()
    parameters, state, seen = list(model.parameters()), copy.deepcopy(model.state_dict()), []
    model[0].register_forward_hook(lambda *_: seen.append("hook"))
    assert list(gkt.unconverted(model)) == ["0", "2.0"]
    assert gkt.convert(gkt.convert(model)) is model
    assert "gradkern.Conv2d(1, 2" in str(model)
    assert (type(model[0]), type(model[2][0])) == (gkt.Conv2d, gkt.MaxPool2d)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    torch.testing.assert_close(model.state_dict(), state)
    small_model().load_state_dict(model.state_dict())
    model(torch.randn(2, 1, 6, 6))
    assert seen == ["hook"]
    assert gkt.unconverted(model) == {}


def test_a_converted_model_is_saved_whole_and_exported():
    model, x, file = gkt.convert(small_model()).eval(), torch.randn(2, 1, 6, 6), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    close(torch.load(file, weights_only=False)(x), model(x))
    close(torch.export.export(model, (x,)).module()(x), model(x), 1e-6)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "transform",
    [
        lambda model, x: torch.func.grad(lambda x: model(x).sum())(x),
        lambda model, x: torch.func.jvp(model, (x,), (x,)),
        lambda model, x: torch.func.hessian(lambda x: model(x).square().sum())(x),
        lambda model, x: torch.vmap(model)(x[None]),
        lambda model, x: torch.jit.trace(model, x)(x),
    ],
    ids=["grad", "jvp", "hessian", "vmap", "trace"],
)
def test_transforms_of_a_converted_model_still_work(transform):
    peer, x = small_model().double().eval(), torch.randn(2, 1, 6, 6).double()
    close(transform(gkt.convert(copy.deepcopy(peer)), x), transform(peer, x))


def test_weight_norm_after_converting():
    peer = nn.Conv1d(2, 3, 3).double()
    ours = gkt.convert(copy.deepcopy(peer))
    ours, peer = map(nn.utils.parametrizations.weight_norm, (ours, peer))
    x = torch.randn(2, 2, 9).double()
    y, dy, gradients = with_gradients(peer, [x])
    close(with_gradients(ours, [x], dy), (y, dy, gradients))
    assert gkt.unconverted(ours) == {}


class Doubled(nn.Conv1d):
    def forward(self, input):
        return 2 * super().forward(input)


def test_what_cannot_be_run_exactly_is_left_alone_and_listed():
    patched = nn.Conv1d(1, 1, 1)
    patched.forward = lambda x: x
    left = {
        "subclass": Doubled(1, 1, 1),
        "replaced": patched,
        "complex64": nn.Conv1d(1, 1, 1, dtype=torch.complex64),
        "lazy": nn.LazyConv1d(1, 1),
        "parametrized": nn.utils.parametrizations.weight_norm(nn.Conv1d(1, 1, 1)),
        "dim": nn.Softmax(),
        "AdaptiveMaxPool1d": nn.AdaptiveMaxPool1d(1),
    }
    kinds = [type(layer) for layer in left.values()]
    model = gkt.convert(nn.ModuleDict({**left, "plain": nn.Conv1d(1, 1, 1), "relu": nn.ReLU()}))
    assert [type(layer) for layer in left.values()] == kinds
    reasons = gkt.unconverted(model)
    assert reasons.keys() == left.keys()
    for word, reason in reasons.items():
        assert word in reason


def test_pytorch_runs_an_input_that_gradkern_has_no_kernel_for():
    x = torch.arange(16).reshape(1, 4, 4)
    assert gkt.MaxPool2d(2)(x).tolist() == [[[5, 7], [13, 15]]]
    assert gkt.Conv1d(4, 2, 3, device="meta")(x.float().to("meta")).shape == (1, 2, 2)
