import gradkern.torch as gkt
import numpy as np
import pytest
import spd_cases
import torch
from support import close, definite
from torch import nn


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.SGD])
def test_a_network_learns_and_its_weights_stay_orthogonal(optimizer, device):
    labels = torch.arange(64, device=device) % 2
    signals = torch.randn(64, 6, 40, device=device)
    signals[:, 0] += labels[:, None] * signals[:, 1]
    bimap = gkt.BiMap(6, 3)
    network = nn.Sequential(
        gkt.Covariance("oas"),
        bimap,
        gkt.SPDBatchNorm(3),
        gkt.ReEig(),
        gkt.LogEig(),
        nn.Flatten(),
        nn.Linear(9, 2),
    ).to(device)
    first = bimap.weight.detach()
    steps = optimizer(network.parameters(), lr=0.1, weight_decay=1e-3)
    for _ in range(80):
        steps.zero_grad()
        nn.functional.cross_entropy(network(signals), labels).backward()
        steps.step()
    assert (network.eval()(signals).argmax(1) == labels).float().mean() > 0.9
    assert (bimap.weight - first).norm() > 0.1
    close(bimap.weight @ bimap.weight.mT, torch.eye(3, device=device), 1e-6)


@pytest.mark.parametrize("channels", [None, 2])
def test_batch_norm_centres_a_batch_and_tracks_its_mean(channels, device):
    rng = np.random.default_rng(0)
    batch = [8] if channels is None else [8, channels]
    first, second = (1e-12 * definite(rng, *batch, n=4, device=device) for _ in range(2))
    norm = gkt.SPDBatchNorm(4, 0.25, channels=channels, device=device, dtype=torch.float64)
    with torch.no_grad():
        norm.log_bias.normal_(std=0.3)

    def mean(x):
        return spd_cases.karcher_mean(x.movedim(0, -3))

    close(mean(norm(first)), spd_cases.expm(norm.log_bias), 1e-6)
    norm(second)
    running = spd_cases.geodesic(mean(first), mean(second), first.new_tensor(0.25))
    close(1e12 * norm.running_mean, 1e12 * running, 1e-6)

    loaded = gkt.SPDBatchNorm(4, channels=channels, device=device, dtype=torch.float64).eval()
    loaded.load_state_dict(norm.state_dict())
    close(loaded(first), spd_cases.CASES["spd_batch_norm"][1](first, running, norm.bias), 1e-6)
    close(loaded.running_mean, norm.running_mean, 0)


def test_batch_norm_is_differentiated_through_the_mean():
    x = definite(np.random.default_rng(0), 4, n=3).requires_grad_()
    assert torch.autograd.gradcheck(gkt.SPDBatchNorm(3, affine=False, dtype=torch.float64), [x])


def test_batch_norm_floors_its_input_and_not_its_bias():
    x = torch.diag_embed(torch.tensor([[0.0, 9], [400, 4]]).double())
    floored, plain = (gkt.SPDBatchNorm(2, eps=eps, dtype=torch.float64) for eps in (4, None))
    y, expected = floored(x), plain(gkt.reeig(x, 4))
    close(y, expected)
    close(
        torch.autograd.grad(y.sum(), floored.log_bias),
        torch.autograd.grad(expected.sum(), plain.log_bias),
    )


def test_a_pass_in_evaluation_keeps_its_mean_through_later_training():
    x = definite(np.random.default_rng(0), 4, n=3).requires_grad_()
    norm = gkt.SPDBatchNorm(3, dtype=torch.float64)
    loss = norm.eval()(x).sum()
    norm.train()(x)
    close(torch.autograd.grad(loss, x)[0], torch.ones_like(x))


@pytest.mark.parametrize("name", ["reeig", "logeig"])
def test_float32_gradients_are_right_within_rounding_of_the_floor(name, device):
    """The eigenvalues are 1 ± 1e-9, which are both 1 in float32."""
    x = torch.tensor([[1, 1e-9], [1e-9, 1]], device=device, requires_grad=True)
    (gradient,) = torch.autograd.grad(getattr(gkt, name)(x, 1.0).trace(), x)
    close(gradient, torch.full_like(x, 0.5), 1e-6)


def test_neither_a_failed_call_nor_a_forgotten_batch_is_in_the_running_mean():
    norm, x = gkt.SPDBatchNorm(2), torch.eye(2)[None]
    norm(9 * x)
    norm.reset_running_stats()
    with pytest.raises(TypeError, match="float64"):
        norm(5 * x.double())
    norm(3 * x)
    close(norm.running_mean, 3 * x[0], 1e-6)


def test_bimap_has_a_weight_for_each_channel():
    layer = gkt.BiMap(5, 3, channels=2, dtype=torch.float64)
    x = definite(np.random.default_rng(0), 4, 2, n=5)
    close(layer(x)[:, 1], spd_cases.bimap(x[:, 1], layer.weight[1]))


def test_eps_is_the_floor():
    x = torch.diag(torch.tensor([0.0, 4.0]))
    close(gkt.ReEig(0.5)(x), torch.diag(torch.tensor([0.5, 4.0])))
    close(gkt.LogEig(0.5)(x), torch.diag(torch.tensor([0.5, 4.0]).log()), 1e-6)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="logeig: eps is None"):
        gkt.LogEig(None)(torch.eye(2))
    with pytest.raises(ValueError, match=r"BiMap: x is \[4, 3, 3\], but must be \[B, 4, 3, 3\]"):
        gkt.BiMap(3, 2, channels=4)(torch.ones(4, 3, 3))
    with pytest.raises(ValueError, match="momentum is None"):
        gkt.SPDBatchNorm(3, None)
    with pytest.raises(ValueError, match="shrinkage is ''"):
        gkt.Covariance("")(torch.ones(2, 3))
    with pytest.raises(ValueError, match="out_features is 4"):
        gkt.BiMap(3, 4)
    with pytest.raises(ValueError, match=r"must be \[B, 3, 3\]"):
        gkt.SPDBatchNorm(3)(torch.eye(3))
