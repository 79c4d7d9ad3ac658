"""Default settings on data as it comes: in any units, rank-deficient, masked or tied."""

import os
from pathlib import Path

import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import spd_cases
import torch
from support import close, definite, plain, same_with_autograd, with_gradients
from torch import nn

MEANS = ["karcher_mean", "log_euclidean_mean"]


@pytest.mark.parametrize("unit", [1e-26, 1e-12, 1e6])
def test_default_floors_do_not_depend_on_the_unit(unit, device):
    x = gkt.covariance(torch.randn(8, 16, 12, dtype=torch.float64, device=device))  # of rank 11
    close(gkt.ReEig()(unit * x) / unit, gkt.ReEig()(x))
    close(gkt.LogEig()(unit * x), gkt.LogEig()(x) + np.log(unit) * torch.eye(16).to(x), 1e-8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["reeig", "logeig"])
def test_the_gradient_of_a_default_floor_follows_the_diagonal(name, dtype, device):
    x = spd_cases.sym(torch.randn(6, 5, 5, device=device)).double()
    x[0].fill_diagonal_(0)
    x[1, 2, 2] = 0
    peer = spd_cases.reeig if name == "reeig" else lambda x: spd_cases.floored(x, torch.log)
    y, dy, (dx,) = with_gradients(peer, [x])
    ours, _, (our_dx,) = with_gradients(getattr(gkt, name), [x.to(dtype)], dy.to(dtype))
    close([ours.double(), our_dx.double()], [y, dx], 2e-5 if dtype == torch.float32 else 1e-9)


def test_logeig_leaves_real_eeg_alone():
    path = Path(os.environ.get("GRADKERN_EEG_DIR", "")) / "ssvep_covs.npy"
    if not path.exists():
        pytest.skip("GRADKERN_EEG_DIR does not name the folder of ssvep_covs.npy")
    x = np.load(path)
    for given in (x, x.astype(np.float32)):
        np.testing.assert_array_equal(gradkern.logeig(given), gradkern.logm(given))


def test_a_network_learns_from_signals_in_volts(device):
    labels = torch.arange(64, device=device) % 2
    signals = torch.randn(64, 6, 40, device=device)
    signals[:, 0] += labels[:, None] * signals[:, 1]
    spd = nn.Sequential(gkt.Covariance(), gkt.BiMap(6, 5), gkt.ReEig(), gkt.LogEig()).to(device)
    features = spd(1e-5 * signals).detach().flatten(1)
    features -= features.mean(0)
    direction = features[labels == 1].mean(0)
    assert ((features @ direction > 0) == labels).float().mean() > 0.9


@pytest.mark.parametrize(("n", "loud"), [(22, 22), (128, 2), (900, 900)])
def test_what_a_default_floor_returns_is_positive_definite(n, loud, device):
    v = torch.ones(n, 1, device=device) + 0.01 * torch.randn(n, 1, device=device)
    v[:loud] *= 100
    assert gkt.logm(gkt.reeig(v @ v.mT)).isfinite().all()


@pytest.mark.parametrize("unit", [1e-6, 1, 1e3])
@pytest.mark.parametrize("samples", [10, 250])
@pytest.mark.parametrize("eps", [None, 1e-4, 1e-20])
def test_rank_deficient_float32_passes_batch_norm(eps, samples, unit, device):
    source = 30 * torch.randn(22, 1) * torch.randn(16, 1, samples)
    signals = unit * (10 * torch.randn(16, 22, samples) + source).to(device)
    signals = (signals - signals.mean(1, keepdim=True)).requires_grad_()  # an average reference
    floor = gkt.ReEig() if eps is None else nn.Identity()
    norm = gkt.SPDBatchNorm(22, eps=eps)
    network = nn.Sequential(gkt.Covariance(), floor, norm, gkt.LogEig()).to(device)
    y = network(signals)
    y.square().sum().backward()
    assert signals.grad.isfinite().all()
    close(network.eval()(signals), y, 1e-4)


def test_batch_norm_s_eps_leaves_faint_channels_that_are_above_it(device):
    units = torch.tensor([1e-5, 1e-5, 1e-13, 1e-13], device=device)
    x = gkt.covariance(units[:, None] * torch.randn(8, 4, 50, device=device))
    floored, unfloored = (gkt.SPDBatchNorm(4, eps=eps, device=device) for eps in (1e-30, None))
    close(floored(x), unfloored(x), 1e-5)


@pytest.mark.parametrize("junk", [0, -1, torch.nan])
@pytest.mark.parametrize("name", MEANS)
def test_a_weight_of_zero_masks_its_matrix(name, junk, device):
    x = definite(np.random.default_rng(0), 6, n=3, device=device)
    weights = x.new_tensor([[0, 1, 2, 1, 3, 1], [0, 2, 1, 0, 1, 1]])
    y, dy, (dx, dweights) = with_gradients(getattr(gkt, name), [x[1:], weights[:, 1:]])
    x[0] = junk
    ours, _, (our_dx, our_dweights) = with_gradients(getattr(gkt, name), [x, weights], dy)
    close([ours, our_dx[1:], our_dweights[:, 1:]], [y, dx, dweights], 1e-7)
    assert not our_dx[0].any()
    assert not our_dweights[:, 0].any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MEANS)
def test_an_empty_mean_does_not_spoil_its_batch(name, device):
    identity = torch.eye(3, dtype=torch.float64, device=device)
    x, weights = torch.stack([identity, 4 * identity]), identity.new_tensor([[1, 1], [0, 0]])
    status = torch.zeros(2, 2, dtype=torch.int32, device=device)
    means = getattr(gradkern, name)(x, weights, status=status)
    close(means[0], 2 * identity, 1e-7)
    assert means[1].isnan().all()
    assert status.tolist() == [[0, 0], [gradkern.SpdStatus.EMPTY_MEAN] * 2]
    with pytest.raises(
        gradkern.LinAlgError, match=r"\[1, 0\] is in a mean whose weights are all 0"
    ):
        getattr(gkt, name)(x, weights)


def test_a_mean_that_does_not_converge_is_bad_unless_its_iterations_are_set(device):
    x = definite(np.random.default_rng(0), 6, n=5, device=device)
    for karcher_mean in (gradkern.karcher_mean, gkt.karcher_mean):
        with pytest.raises(gradkern.LinAlgError, match="did not converge") as raised:
            karcher_mean(x, tolerance=0)
        assert raised.value.cause == gradkern.SpdStatus.NOT_CONVERGED
        with pytest.warns(RuntimeWarning, match="after 100 iterations"):
            close(karcher_mean(x, tolerance=0, max_iterations=100), karcher_mean(x), 1e-7)


def tied(dtype, device):
    rotation = torch.linalg.qr(torch.randn(4, 4, dtype=torch.float64)).Q
    return ((rotation * torch.tensor([2, 2, 5, 7])) @ rotation.mT).to(device, dtype)


def generalized(x):
    return gkt.generalized_eigh(x, torch.eye(4).to(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("eigh", [gkt.eigh, generalized])
def test_a_tie_gives_the_right_gradient_or_raises(eigh, dtype, device):
    x = tied(dtype, device)

    def of_spectrum(function):
        return lambda x: function(*eigh(x))

    for undetermined in (lambda values, u: (u * values.log()) @ u.mT, lambda _, u: u[:, 0]):
        with pytest.raises(gradkern.LinAlgError, match=r"tied eigenvalues.* logm") as raised:
            with_gradients(of_spectrum(undetermined), [x])
        assert raised.value.cause == gradkern.SpdStatus.TIED_EIGENVALUES

    projector = of_spectrum(lambda _, u: u[:, :2] @ u[:, :2].mT)
    same_with_autograd(projector, lambda x: gkt.reeig(x, 4) - gkt.reeig(x, 3), [x], 1e-5)
    same_with_autograd(of_spectrum(lambda values, _: values.sum()), torch.trace, [x], 1e-5)


@pytest.fixture
def meg_beside_eeg(device):
    """In tesla and volts. The EEG has an average reference, which takes one rank."""
    signals = torch.randn(3, 8, 200, dtype=torch.float64, device=device)
    signals[:, 4:] -= signals[:, 4:].mean(1, keepdim=True)
    return signals * signals.new_tensor([1e-13] * 4 + [1e-5] * 4)[:, None]


def test_the_error_advises_the_diagonal_target_for_mixed_units(meg_beside_eeg):
    with pytest.raises(gradkern.LinAlgError, match='target "diagonal"'):
        gkt.logm(gkt.covariance(meg_beside_eeg))


@pytest.mark.parametrize("shrinkage", [0.1, "ledoit_wolf", "oas"])
def test_the_diagonal_target_keeps_faint_channels(shrinkage, meg_beside_eeg):
    signals = meg_beside_eeg
    y = gkt.Covariance(shrinkage, target="diagonal")(signals)
    close(gradkern.covariance(plain(signals), shrinkage=shrinkage, target="diagonal"), y, 0)
    ratios = y.diagonal(dim1=-2, dim2=-1) / signals.var(-1, correction=0)
    close(ratios, torch.ones_like(ratios))
    same_units = gkt.covariance(
        signals / signals.std((0, 2))[:, None], shrinkage=shrinkage, target="diagonal"
    )
    close(gkt.spd_distance(y[0], y[1:]), gkt.spd_distance(same_units[0], same_units[1:]))


@pytest.mark.parametrize("n", [32, 128])
def test_batch_norm_s_eps_leaves_an_ill_conditioned_float32_matrix_alone(n):
    axes = torch.linalg.qr(torch.randn(n, n).double()).Q * torch.logspace(0, -3, n)
    signals = axes @ torch.randn(4, n, 4 * n).double()
    x = (signals @ signals.mT).float()
    right = gkt.SPDBatchNorm(n, dtype=torch.float64)(x.double())
    assert (gkt.SPDBatchNorm(n, eps=1e-30)(x) - right).norm() < 5e-3 * right.norm()


def test_loops_over_every_batch_norm_initialise_and_freeze_ours():
    layer = gkt.SPDBatchNorm(4)
    for module in layer.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            nn.init.ones_(module.weight)
            module.bias.data.zero_()
            module.eval()
    layer(gkt.covariance(torch.randn(8, 4, 32)))
    assert layer.num_batches_tracked == 0
