import pickle

import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from norm_cases import NORMS
from spd_cases import CASES, covariance, covariance_to_diagonal, random_inputs
from support import close, definite, plain, same_with_autograd, with_gradients

TOLERANCE = 1e-6  # a Karcher mean stops at 1e-8, and eigenvectors magnify rounding
MEANS = ["spd_mean", "karcher_mean", "log_euclidean_mean"]


def test_the_cases_cover_every_operation():
    others = ("conv", "depthwise", "max", "softmax", "log_softmax")
    others += ("activate", "fused", "avg_pool", "adaptive", "resample")
    backwards = {name for name in gradkern.__all__ if name.endswith("_backward")}
    backwards -= {f"{name}_backward" for name in NORMS}
    assert {name for name in backwards if not name.startswith(others)} == {
        f"{name}_backward" for name in CASES
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", CASES)
def test_both_passes_match_pytorch(name, seed, device):
    inputs = random_inputs(name, seed, device)
    y, dy, gradients = with_gradients(CASES[name][1], inputs)
    given = [plain(x) for x in inputs]
    if name == "powm":
        given[1] = float(given[1])
    result = getattr(gradkern, name)(*given)
    close(result, y, TOLERANCE)

    if name == "eigh":
        given = result
    elif name in MEANS:
        given.insert(1, result)
    dys = dy if isinstance(dy, list) else [dy]
    found = getattr(gradkern, f"{name}_backward")(*map(plain, dys), *given)
    close(found, gradients if len(inputs) > 1 else gradients[0], TOLERANCE)


@pytest.mark.parametrize("seed", range(4, 7))
@pytest.mark.parametrize("name", CASES)
def test_autograd_matches_pytorch_on_matrices_that_are_not_symmetric(name, seed, device):
    inputs = random_inputs(name, seed, device)
    for x, kind in zip(inputs, CASES[name][0].split(), strict=True):
        if kind in ("definite", "symmetric", "set", "samples"):
            x[..., 0, 1] += 0.5
            x[..., 1, 0] -= 0.5
    same_with_autograd(getattr(gkt, name), CASES[name][1], inputs, TOLERANCE)


@pytest.mark.parametrize("name", CASES)
def test_a_vectorized_jacobian_is_the_plain_one(name, device):
    function, inputs = getattr(gkt, name), random_inputs(name, 1, device, largest=3)
    jacobian = torch.autograd.functional.jacobian
    close(jacobian(function, tuple(inputs), vectorize=True), jacobian(function, tuple(inputs)))

    def of_first(x):
        return function(x, *inputs[1:])

    close(jacobian(of_first, inputs[0], vectorize=True), jacobian(of_first, inputs[0]))


@pytest.mark.parametrize("name", MEANS)
def test_a_mean_needs_no_weights(name, device):
    x, _ = random_inputs(name, 0, device)
    same_with_autograd(getattr(gkt, name), CASES[name][1], [x], TOLERANCE)


@pytest.mark.parametrize("shrinkage", [0.3, "ledoit_wolf", "oas"])
@pytest.mark.parametrize("flags", [{}, {"assume_centered": True}, {"unbiased": True}])
@pytest.mark.parametrize("target", ["identity", "diagonal"])
def test_each_estimator_of_covariance(target, shrinkage, flags, device):
    x = (torch.randn(3, 4, 30).double() * torch.arange(1, 5)[:, None]).to(device)
    x[:, 1] += 2 * x[:, 0]
    peer = covariance if target == "identity" else covariance_to_diagonal
    same_with_autograd(
        lambda x: gkt.covariance(x, shrinkage=shrinkage, target=target, **flags),
        lambda x: peer(x, shrinkage, **flags),
        [x],
    )


@pytest.mark.parametrize("shrinkage", [0.3, "ledoit_wolf", "oas"])
def test_trials_may_share_the_weights_of_their_samples(shrinkage, device):
    x = (torch.randn(3, 4, 30).double() * torch.arange(1, 5)[:, None]).to(device)
    weights = torch.arange(30, device=device) % 3
    layer = gkt.Covariance(shrinkage, unbiased=True)
    close(layer(x, weights.double()), layer(x.repeat_interleave(weights, -1)))
    same_with_autograd(
        layer,
        lambda x, weights: covariance(x, shrinkage, unbiased=True, weights=weights),
        [x, weights.double()],
    )
    with pytest.raises(ValueError, match="weights"):
        layer(x, -weights.double())
    with pytest.raises(gradkern.LinAlgError, match="too few samples") as raised:
        layer(x, weights.double() / 100)
    assert raised.value.cause == gradkern.SpdStatus.TOO_FEW_SAMPLES


@pytest.mark.parametrize("target", ["identity", "diagonal"])
def test_shrink_has_the_targets_of_covariance(target, device):
    x = torch.randn(3, 4, 2, dtype=torch.float64, device=device)
    expected = gkt.covariance(x, shrinkage=0.3, target=target)
    for library in (gradkern, gkt):
        close(library.shrink(gkt.covariance(x), 0.3, target=target), expected)
        with pytest.raises(ValueError, match="amount is 2"):
            library.shrink(expected, 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_average_reference_in_mixed_units_loses_one_direction(dtype, device):
    eeg, meg = 1e-5 * torch.randn(2, 20, 6, 50, device=device)
    signals = torch.cat([eeg - eeg.mean(1, keepdim=True), 1e-8 * meg], 1)  # rounded to float32
    x = gkt.covariance(signals.to(dtype)).requires_grad_()
    basis = gkt.shared_subspace(x)
    assert basis.shape == (11, 12)
    close(gradkern.shared_subspace(plain(x), plain(x.new_ones(20))), basis)
    projected, without_one = gkt.bimap(x, basis), x[:, 1:, 1:]
    distances = gkt.spd_distance(projected[0], projected)
    close(distances, gkt.spd_distance(without_one[0], without_one), 1e-5)
    assert torch.autograd.grad(distances.sum(), x)[0].isfinite().all()
    with pytest.raises(ValueError, match="one set"):
        gkt.shared_subspace(x[None])


def test_a_bad_matrix_under_a_status_gives_a_subspace_of_nan():
    x, status = np.stack([np.eye(3), np.full((3, 3), np.nan)]), np.zeros(2, np.int32)
    basis = gradkern.shared_subspace(x, status=status)
    np.testing.assert_array_equal(basis, np.full((3, 3), np.nan))
    assert status.nonzero()[0].tolist() == [1]


def test_covariance_tells_its_shrinkage():
    x = np.random.default_rng(0).standard_normal((2, 4, 30)) * np.arange(1, 5)[:, None]
    y, amounts = gradkern.covariance(x, shrinkage="oas", return_amounts=True)
    assert 0 < amounts[1] < 1
    np.testing.assert_allclose(y[1], gradkern.covariance(x[1], shrinkage=amounts[1]))


def test_numbers_stand_for_tensors(device):
    start, end, t = random_inputs("geodesic", 0, device)
    t = t.new_tensor(0.3)
    close(gkt.geodesic(start, end, 0.3), CASES["geodesic"][1](start, end, t))
    close(gradkern.geodesic(plain(start), plain(end), 0.3), CASES["geodesic"][1](start, end, t))
    close(gkt.powm(start, 2), start @ start)


def test_a_spectrum_stands_for_its_matrix(device):
    x = plain(definite(np.random.default_rng(0), 3, n=5, device=device))
    spectrum = gradkern.eigh(x)
    close(gradkern.sqrtm(spectrum), torch.as_tensor(gradkern.sqrtm(x)))
    close(gradkern.logm_backward(x, spectrum), torch.as_tensor(gradkern.logm_backward(x, x)))


def test_only_the_wanted_gradients_are_made():
    x, w = map(plain, random_inputs("bimap", 0, "cpu"))
    dy = gradkern.bimap(x, w)
    dx, dw = gradkern.bimap_backward(dy, x, w, wanted=(False, True))
    assert dx is None
    np.testing.assert_array_equal(dw, gradkern.bimap_backward(dy, x, w)[1])


def test_the_gradient_is_right_where_eigenvalues_tie(device):
    x = 2 * torch.eye(4, dtype=torch.float64, device=device)
    for function in (gkt.logm, gkt.logeig):
        _, dy, (dx,) = with_gradients(function, [x])
        close(dx, (dy + dy.mT) / 4)


@pytest.fixture
def second_is_indefinite(device):
    x = torch.eye(3, dtype=torch.float64, device=device).repeat(4, 1, 1)
    x[1, 2, 2] = -1
    return x


def test_a_bad_matrix_raises_with_its_place_and_cause(second_is_indefinite):
    with pytest.raises(np.linalg.LinAlgError, match=r"logm: .* \[1\] is not positive") as raised:
        gradkern.logm(plain(second_is_indefinite))
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.index, error.cause) == (1, gradkern.SpdStatus.NOT_POSITIVE_DEFINITE)
    for handler in (torch.linalg.LinAlgError, gradkern.LinAlgError):
        with pytest.raises(handler):
            gkt.logm(second_is_indefinite)


def test_status_or_eps_takes_the_place_of_the_error(second_is_indefinite):
    x = second_is_indefinite
    status = torch.full((4,), -1, dtype=torch.int32, device=x.device)
    y = gradkern.logm(x, status=status)
    assert status.tolist() == [0, gradkern.SpdStatus.NOT_POSITIVE_DEFINITE, 0, 0]
    assert y.isnan().all(-1).all(-1).tolist() == [False, True, False, False]
    assert gradkern.logm(x, eps=0.5)[1, 2, 2].item() == pytest.approx(np.log(0.5))


@pytest.mark.parametrize(
    "name", [name for name in CASES if name not in ("bimap", "stiefel_project")]
)
def test_every_operation_that_tests_values_raises_for_a_nan(name, device):
    inputs = random_inputs(name, 0, device)
    inputs[0][..., -1, 0] = torch.nan
    with pytest.raises(gradkern.LinAlgError) as raised:
        getattr(gkt, name)(*inputs)
    assert raised.value.cause == gradkern.SpdStatus.NON_FINITE


def test_a_mean_that_stops_short_says_so(device):
    x = plain(definite(np.random.default_rng(0), 6, n=5, device=device))
    with pytest.warns(RuntimeWarning, match="karcher_mean stopped"):
        gradkern.karcher_mean(x, max_iterations=1)
    mean, info = gradkern.karcher_mean(x, return_info=True)
    assert info.converged
    assert info.residual <= 1e-8
    assert gradkern.karcher_mean(x, initial=mean, return_info=True)[1].iterations < info.iterations


def test_negative_weights_are_refused(device):
    x, weights = random_inputs("karcher_mean", 0, device)
    with pytest.raises(ValueError, match="weight"):
        gradkern.karcher_mean(x, -weights)
