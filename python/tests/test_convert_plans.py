"""From its second call on, a converted convolution or norm follows a plan."""

import copy
import itertools
from contextlib import nullcontext

import pytest
import torch
from gradkern.torch._kernel import signature
from gradkern.torch._reroute import ROUTES
from norm_cases import channels_last
from support import close, converted, same_in_both_passes
from test_convert_passes import counter, leaves, loss, penalty
from torch import nn
from torch.autograd import forward_ad

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

SHAPE = (2, 4, 6, 5)
LAYERS = {
    "conv": nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(3, 1), groups=2),
    "no bias": nn.Conv2d(4, 4, 3, stride=2, bias=False),
    "transposed": nn.ConvTranspose2d(4, 6, 3, (2, 3), 1, (1, 2)),
    "batch": nn.BatchNorm2d(4),
    "bare batch": nn.BatchNorm2d(4, affine=False, track_running_stats=False),
    "instance": nn.InstanceNorm2d(4, affine=True),
    "group": nn.GroupNorm(2, 4),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


def is_planned(y):
    return "planned" in y.grad_fn.name()


def after_a_call(name, device):
    """Our layer, PyTorch's and an input."""
    peer = copy.deepcopy(LAYERS[name]).to(device, torch.float64)
    for parameter in peer.parameters():
        nn.init.normal_(parameter)
    x = torch.randn(SHAPE, device=device, dtype=torch.float64, requires_grad=True)
    converted(peer)(x)
    assert is_planned(converted(peer)(x))
    return converted(peer), peer, x


@each_layer
@pytest.mark.parametrize("autocast", [False, True])
def test_a_plan_gives_the_first_call_s_bits_and_strides(name, autocast, device):
    layer = copy.deepcopy(LAYERS[name]).to(device)
    for x_is_last, dy_is_last in itertools.product([False, True], repeat=2):
        x = torch.randn(SHAPE, device=device).to(torch.bfloat16 if autocast else torch.float32)
        x = (channels_last(x) if x_is_last else x).requires_grad_()
        results = []
        for _ in range(2):
            ours = converted(layer)
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                y = ours(x)
            dy = channels_last(y.detach().cos()) if dy_is_last else y.detach().cos().contiguous()
            results.append([y, *torch.autograd.grad(y, leaves(ours, x), dy), *ours.buffers()])
        assert [is_planned(y) for y, *_ in results] == [False, True]
        torch.testing.assert_close(*results, rtol=0, atol=0, check_stride=True)
        ROUTES.clear()


@each_layer
def test_it_reads_each_call_s_own_tensors_and_needs(name, device):
    ours, peer, x = after_a_call(name, device)
    for model in (ours, peer):
        for parameter in model.parameters():
            parameter.data.add_(1)
    same_in_both_passes(ours, peer, x + 1)
    for _ in range(2):
        same_in_both_passes(ours, peer, x[:, :, 1:])
        with torch.no_grad():
            close(ours(x), peer(x))
    close(list(ours.buffers()), list(peer.buffers()))
    for model in (ours, peer):
        model.requires_grad_(False)
    for _ in range(2):
        close(*(torch.autograd.grad(loss(model, x), x) for model in (ours, peer)))
        assert not ours(x.detach()).requires_grad


@each_layer
@pytest.mark.parametrize("objective", [loss, penalty])
@pytest.mark.parametrize("mode", [nullcontext, counter])
def test_its_backward_pass_bears_a_graph_and_a_mode(name, objective, mode, device, kernels):
    ours, peer, x = after_a_call(name, device)
    results = []
    for model in (peer, ours):
        total = objective(model, x)
        kernels.clear()
        with mode():
            results.append(torch.autograd.grad(total, leaves(model, x)))
    close(*results)
    assert bool(kernels) == (mode is nullcontext)


@each_layer
def test_and_tangents_and_a_batch_of_gradients(name, device):
    ours, peer, x = after_a_call(name, device)
    y = ours(x)
    dys = torch.stack([y.cos(), y.sin()]).detach()
    expected = [torch.autograd.grad(peer(x), x, dy)[0] for dy in dys]
    (batched,) = torch.autograd.grad(y, x, dys, retain_graph=True, is_grads_batched=True)
    close(list(batched), expected)
    with forward_ad.dual_level():
        (dual,) = torch.autograd.grad(y, x, forward_ad.make_dual(*dys))
        close(forward_ad.unpack_dual(dual), expected)


@each_layer
def test_whatever_watches_a_later_call_gets_pytorch_s(name, kernels):
    ours, peer, x = after_a_call(name, "cpu")
    kernels.clear()
    with counter():
        close(ours(x), peer(x))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.cos())
        close(*(forward_ad.unpack_dual(model(dual)) for model in (ours, peer)))
    assert not kernels


def test_one_plan_serves_the_changing_momentum_of_a_cumulative_average(device):
    peer = nn.BatchNorm2d(4, momentum=None).to(device, torch.float64)
    ours = converted(peer)
    for step in range(4):
        x = torch.randn(SHAPE, device=device, dtype=torch.float64)
        peer(x)
        assert is_planned(ours(x)) == (step > 0)
    close(list(ours.buffers()), list(peer.buffers()))
    assert len(ROUTES) == 1


def test_a_tensor_that_stands_for_a_number_is_read_on_each_call():
    peer, x = nn.BatchNorm2d(4).double(), torch.randn(SHAPE, dtype=torch.float64)
    ours = converted(peer)
    for momentum, model in itertools.product([0.5, 0.25, 0.75], [ours, peer]):
        model.momentum = torch.tensor(momentum)
        model(x)
    close(ours.running_var, peer.running_var)


@each_layer
def test_a_tensor_subclass_keeps_its_type(name):
    class Annotated(torch.Tensor):
        pass

    ours, peer, x = after_a_call(name, "cpu")
    y = ours(x.as_subclass(Annotated))
    assert type(y) is Annotated
    close(torch.autograd.grad(y.sin().sum(), x), torch.autograd.grad(loss(peer, x), x))


def test_calls_share_a_signature_only_if_they_differ_in_values_alone():
    x = torch.ones(2, 3)
    tensors = [x, x.double(), x.half(), x.bfloat16(), x.T, x.T.contiguous(), x[None], x[:0]]
    others = [x.clone().requires_grad_(), None, True, 1, 1.0, 2, "1", "", (1,), (1, 1), ((1,), 1)]
    calls = [((value,), {}) for value in (*tensors, *others)]
    calls += [((), {"a": 1}), ((), {"b": 1}), (("a", 1), {})]
    signatures = {signature(*call) for call in calls}
    assert len(signatures - {None}) == len(calls)
    assert signature((x, [1]), {}) == signature((nn.Parameter(x + 1, False), (1,)), {})
    negated = torch.complex(x, x).conj().imag
    for odd in (x.to_sparse(), x.to("meta"), negated, 1 << 70, object(), (x, object())):
        assert signature((odd,), {}) is None
