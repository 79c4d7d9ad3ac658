"""Converted norms, average pooling and upsampling."""

import copy
import io
import pickle

import gradkern.torch as gkt
import pytest
import torch
from norm_cases import channels_last
from support import close, convert, converted, images, same_in_both_passes
from test_convert_copies import COPIERS
from test_convert_passes import counter
from test_convert_tools import GRAPHS, TRANSFORMS
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class NormAndActivation(nn.BatchNorm2d):
    def forward(self, x):
        terms = (self.running_mean, self.running_var, self.weight, self.bias)
        return functional.batch_norm(x, *terms, self.training, self.momentum).relu_()


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        x = functional.layer_norm(
            x.permute(0, 2, 3, 1), self.normalized_shape, self.weight, self.bias
        )
        return x.view(-1).view(x.shape).permute(0, 3, 1, 2)


# Each layer, the shape of its input, and its kernel.
LAYERS = [
    (nn.BatchNorm1d(4), (5, 4), "batch_norm"),
    (nn.BatchNorm1d(4, affine=False, track_running_stats=False), (2, 4, 5), "batch_norm"),
    (nn.BatchNorm2d(4, momentum=None), (2, 4, 5, 6), "batch_norm"),
    (nn.BatchNorm3d(4, eps=0.1), (1, 4, 3, 4, 5), "batch_norm"),
    (NormAndActivation(4), (2, 4, 5, 6), "batch_norm"),
    (nn.InstanceNorm1d(4), (4, 4), "instance_norm"),
    (nn.InstanceNorm2d(4, track_running_stats=True), (2, 4, 5, 6), "instance_norm"),
    (nn.InstanceNorm3d(4, affine=True), (2, 4, 3, 4, 5), "instance_norm"),
    (nn.GroupNorm(2, 4), (2, 4, 5, 6), "group_norm"),
    (nn.LayerNorm(6), (2, 4, 6), "layer_norm"),
    (nn.LayerNorm((5, 6), bias=False), (2, 4, 5, 6), "layer_norm"),
    (ChannelNorm(4), (2, 4, 5, 6), "layer_norm"),
    (nn.RMSNorm(6), (2, 4, 6), "rms_norm"),
    (nn.AvgPool1d(3, 2, 1), (2, 4, 9), "avg_pool"),
    (nn.AvgPool2d((2, 3), ceil_mode=True, divisor_override=2), (2, 4, 5, 7), "avg_pool"),
    (nn.AvgPool3d(3, 1, 1, count_include_pad=False), (2, 4, 3, 4, 5), "avg_pool"),
    (nn.AdaptiveAvgPool1d(3), (2, 4, 7), "adaptive_avg_pool"),
    (nn.AdaptiveAvgPool2d((None, 2)), (2, 4, 5, 7), "adaptive_avg_pool"),
    (nn.AdaptiveAvgPool3d(1), (2, 4, 3, 4, 5), "adaptive_avg_pool"),
    (nn.AdaptiveAvgPool3d(2), (2, 4, 3, 4, 5), "adaptive_avg_pool"),
    (nn.Upsample(7, mode="linear"), (2, 4, 5), "resample"),
    (nn.UpsamplingBilinear2d(scale_factor=1.5), (2, 4, 4, 6), "resample"),
    (nn.Upsample(scale_factor=2), (2, 4, 3, 4, 5), "resample"),
    (nn.Upsample(2, mode="area"), (2, 4, 3, 4, 5), "adaptive_avg_pool"),
]
each_layer = pytest.mark.parametrize(
    ("layer", "shape", "kernel"), LAYERS, ids=[type(layer).__name__ for layer, *_ in LAYERS]
)


def randomised(model, device="cpu", dtype=torch.float64):
    model = copy.deepcopy(model).to(device, dtype)
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model


@each_layer
@pytest.mark.parametrize("last", [False, True])
def test_it_trains_and_evaluates_the_same(layer, shape, kernel, last, device, kernels):
    peer = randomised(layer, device)
    ours = converted(peer)
    assert gkt.unconverted(ours) == {}
    last = last and len(shape) > 3  # PyTorch keeps a tensor in a layout that has no name
    for training in (True, True, False):
        x = torch.randn(shape, device=device).double()
        same_in_both_passes(
            ours.train(training), peer.train(training), channels_last(x) if last else x
        )
        is_kept = kernel == "batch_norm" and not training and peer.track_running_stats
        assert kernels.take() == ([] if is_kept else [kernel, f"{kernel}_backward"])
    torch.testing.assert_close(ours.state_dict(), peer.state_dict())
    if not last:
        assert ours(x).is_contiguous() == peer(x).is_contiguous()


@each_layer
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_the_same_dtype(layer, shape, kernel, dtype, device, kernels):
    peer, x = randomised(layer, device, torch.float32), torch.randn(shape).to(device, dtype)
    x.requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        close(converted(peer)(x), peer(x), 5e-2)
    assert kernels.take() == ([] if (kernel, dtype) == ("rms_norm", torch.bfloat16) else [kernel])


@each_layer
def test_who_runs_it_does_not_change_a_result_s_layout(layer, shape, kernel, device):
    layer, x = copy.deepcopy(layer).to(device), channels_last(torch.randn(shape, device=device))
    assert gkt.convert(layer)(x).is_contiguous() == convert(layer)(x).is_contiguous()


def test_a_small_padded_pooling_has_the_right_gradient_in_channels_last(device):
    peer, x = nn.AvgPool2d(3, 1, 1), torch.randn(2, 4, 5, 6, device=device).double()
    dy = torch.randn_like(x)
    (expected,) = torch.autograd.grad(peer(x.requires_grad_()), x, dy)
    last = channels_last(x)
    close(torch.autograd.grad(gkt.convert(peer)(last), last, dy)[0], expected)


@pytest.mark.parametrize(
    ("peer", "shape"),
    [
        (nn.Upsample(114), (1, 1, 18)),
        (nn.Upsample((41, 410), mode="nearest-exact"), (1, 2, 2, 2)),
        (nn.Upsample(None, 2.2), (1, 1, 4, 4)),
    ],
)
def test_pytorch_keeps_a_resampling_on_which_its_kernels_differ(peer, shape, kernels):
    x = torch.randn(shape, dtype=torch.float64 if peer.size == 114 else torch.float32)
    same_in_both_passes(converted(peer), peer, x, 0)
    assert not kernels


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.InstanceNorm1d])
def test_one_layer_serves_several_sizes_and_modes_before_a_backward(kind, kernels):
    peer = randomised(kind(2, affine=True, track_running_stats=True))
    small, large = (torch.randn(2, 2, n).double() for n in (3, 1 << 16))
    results = []
    for model in (gkt.convert(copy.deepcopy(peer)), peer):
        calls = [(False, large), (True, small), (True, large)]
        total = sum(model.train(training)(x).sin().mean() for training, x in calls)
        results.append([*torch.autograd.grad(total, list(model.parameters())), model.running_var])
    close(*results)
    assert len(kernels) == (2 if kind is nn.BatchNorm1d else 4)


def network(training=False):
    """For `images`. Its forward runs `KERNELS`, and in training updates running statistics."""
    layers = [nn.BatchNorm2d(2, track_running_stats=training), nn.ReLU(inplace=True)]
    layers += [nn.Upsample(scale_factor=2, mode="bilinear"), nn.InstanceNorm2d(2, affine=True)]
    layers += [nn.ReLU(inplace=True), nn.AvgPool2d(4), nn.GroupNorm(1, 2), nn.LayerNorm(4)]
    layers += [nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(2)]
    return randomised(nn.Sequential(*layers)).train(training)


KERNELS = [
    *("batch_norm", "resample", "instance_norm", "avg_pool"),
    *("group_norm", "layer_norm", "adaptive_avg_pool"),
]


def test_it_is_converted_pickled_and_reverted(kernels):
    peer, x = network(), images()
    assert len(gkt.unconverted(peer)) == len(peer)
    ours = pickle.loads(pickle.dumps(converted(peer)))
    same_in_both_passes(ours, peer, x)
    assert kernels.take()[: len(KERNELS)] == KERNELS
    close(gkt.revert(ours)(x), peer(x), 0)
    assert not kernels
    assert [vars(layer).keys() for layer in ours] == [vars(layer).keys() for layer in peer]


@pytest.mark.parametrize("name", COPIERS)
def test_a_copy_has_its_own_mode_and_statistics(name, kernels):
    layer, x = convert(nn.BatchNorm2d(2, affine=False).double().eval()), images()
    twin = COPIERS[name](layer)
    twin._parameters = dict(layer._parameters)
    twin._buffers = {key: values.clone() for key, values in layer.named_buffers()}
    twin.train()(x)
    assert kernels.take() == ["batch_norm"]
    close(twin.running_mean, 0.1 * x.mean((0, 2, 3)))
    assert not layer.running_mean.any()


@pytest.mark.parametrize("name", ["fx", "make_fx", "export", "strict export"])
def test_a_traced_or_exported_graph_is_pytorch_s_own(name):
    peer, x = network(), images()
    graphs = [GRAPHS[name](model, x) for model in (converted(peer), peer)]
    ours, theirs = ([(node.op, node.target) for node in graph.nodes] for graph in graphs)
    assert ours == theirs


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ["trace", "script"])
def test_torchscript_compiles_and_saves_it(name):
    if not hasattr(torch.jit, name):
        pytest.skip(f"this PyTorch has no torch.jit.{name}")
    peer, x, file = network(), images(), io.BytesIO()
    ours = converted(peer)
    torch.jit.save(torch.jit.trace(ours, x) if name == "trace" else torch.jit.script(ours), file)
    file.seek(0)
    close(torch.jit.load(file)(x), peer(x))


def test_the_compiler_gets_one_graph_of_pytorch_s_operators(kernels):
    peer = network(training=True)
    ours = converted(peer)
    torch.compiler.reset()
    same_in_both_passes(torch.compile(ours, fullgraph=True, backend="eager"), peer, images())
    close(list(ours.buffers()), list(peer.buffers()))
    assert not kernels


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", ["jvp", "mapped backward", "batched jacobian"])
def test_a_transform_gives_the_same(name, device):
    peer, x = network().to(device), images(device=device)
    close(TRANSFORMS[name](converted(peer), x), TRANSFORMS[name](peer, x))


def test_a_mode_may_cover_the_backward_alone_of_a_checkpoint_too(kernels):
    peer, x, results = network(), images().requires_grad_(), []
    for model in (converted(peer), peer):
        totals = [model(x).sum(), checkpoint(model, x.clone(), use_reentrant=False).sum()]
        with counter():
            sum(totals).backward()
        results.append([parameter.grad for parameter in model.parameters()])
    close(*results)
    assert kernels.take() == KERNELS


def test_a_tensor_subclass_keeps_its_type(kernels):
    class Annotated(torch.Tensor):
        pass

    peer, x = network(training=True), images()
    ours = converted(peer)
    y = ours(x.as_subclass(Annotated))
    assert type(y) is Annotated
    assert kernels.take() == KERNELS
    close([y.as_subclass(torch.Tensor), *ours.buffers()], [peer(x), *peer.buffers()])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", ["DeepLift", "LRP"])
def test_captum_gives_the_same_attributions(method, kernels):
    attribution = getattr(pytest.importorskip("captum.attr"), method)
    norm = nn.BatchNorm2d(2, track_running_stats=False)
    layers = [norm, nn.ReLU(), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)]
    peer, x = randomised(nn.Sequential(*layers)).eval(), images(3)
    models = (converted(peer), peer)
    close(*(attribution(model).attribute(x, target=(1, 0, 0)) for model in models))
    assert {"batch_norm", "avg_pool_backward"} <= set(kernels.take())


def test_a_lazy_norm_is_converted_before_it_knows_its_size(kernels):
    convert(nn.Sequential(nn.LazyBatchNorm2d(), nn.LazyInstanceNorm2d()))(images().float())
    assert kernels.take() == ["batch_norm", "instance_norm"]


@pytest.mark.parametrize(
    ("peer", "x"),
    [
        (nn.BatchNorm1d(4), torch.ones(1, 4)),
        (nn.BatchNorm1d(4), torch.ones(2, 3)),
        (nn.BatchNorm1d(4), torch.ones(2, 4).double()),
        (nn.InstanceNorm1d(4), torch.ones(2, 4, 1)),
        (nn.GroupNorm(2, 4), torch.ones(2, 3, 2)),
        (nn.LayerNorm(4), torch.ones(2, 3)),
        (nn.AvgPool2d(3, padding=2), torch.ones(1, 1, 4, 4)),
        (nn.AvgPool3d(3, padding=1), torch.ones(1, 1, 2, 2, 2)),
        (nn.Upsample(2, mode="linear"), torch.ones(1, 1, 4, 4)),
    ],
)
def test_a_bad_call_raises_pytorch_s_error(peer, x):
    errors = []
    for layer in (converted(peer), copy.deepcopy(peer)):
        with pytest.raises((RuntimeError, ValueError)) as raised:
            layer(x)
        errors.append((raised.type, str(raised.value), repr(layer.state_dict())))
    assert errors[0] == errors[1]


def test_what_is_left_to_pytorch_is_listed_or_untouched(kernels):
    left = {"bicubic": nn.Upsample(9, mode="bicubic"), "SyncBatchNorm": nn.SyncBatchNorm(2)}
    model = convert(nn.ModuleDict({**left, "spd": gkt.SPDBatchNorm(2)}))
    reasons = gkt.unconverted(model)
    assert reasons.keys() == left.keys()
    for word, reason in reasons.items():
        assert word in reason
        model[word](images().float())
    assert not kernels
    assert "forward" not in vars(model.spd.averaging)
