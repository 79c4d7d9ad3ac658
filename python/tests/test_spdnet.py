import copy
import pickle

import gradkern.torch as gkt
import numpy as np
import pytest
import spd_cases
import torch
from support import close, definite, same_in_both_passes, same_with_autograd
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


@pytest.mark.parametrize("dispersion", [False, True])
@pytest.mark.parametrize("affine", [False, True])
def test_batch_norm_is_differentiated_through_its_statistics(affine, dispersion):
    x = definite(np.random.default_rng(0), 4, 2, n=3).requires_grad_()
    norm = gkt.SPDBatchNorm(3, affine=affine, channels=2, dispersion=dispersion).double()
    # The bias starts as the identity, whose eigenvalues all tie.
    assert torch.autograd.gradcheck(lambda x, *_: norm(x), [x, *norm.parameters()])


@pytest.mark.parametrize("channels", [None, 2])
def test_batch_norm_rescales_the_dispersion_in_any_units(channels, device):
    rng = np.random.default_rng(0)
    batch = [8] if channels is None else [8, channels]
    first, second = (definite(rng, *batch, n=4, device=device) for _ in range(2))
    units = first.new_tensor([1e-5, 1e-5, 1e-13, 1e-13])
    norm = gkt.SPDBatchNorm(4, 0.25, channels=channels, dispersion=True).to(device, torch.float64)
    with torch.no_grad():
        norm.log_bias.normal_(std=0.3)
        norm.log_scale.normal_(std=0.3)

    def variance(x):
        mean = spd_cases.karcher_mean(x.movedim(0, -3))
        return spd_cases.squared_distance(mean, x).mean(0).view(-1)

    y = norm(units * first * units[:, None])
    close(spd_cases.karcher_mean(y.movedim(0, -3)), spd_cases.expm(norm.log_bias), 1e-6)
    close(variance(y), (2 * norm.log_scale).exp(), 1e-4)
    close(norm.eval()(units * first * units[:, None]), y)
    norm.train()(second)
    close(norm.running_variance, 0.75 * variance(first) + 0.25 * variance(second), 1e-6)


def test_equal_matrices_have_no_dispersion_to_rescale():
    x = definite(np.random.default_rng(0), n=3).repeat(4, 1, 1).requires_grad_()
    y = gkt.SPDBatchNorm(3, dispersion=True, dtype=torch.float64)(x)
    close(y, torch.eye(3).double().expand(4, 3, 3))
    assert torch.autograd.grad(y, x, torch.randn_like(y))[0].isfinite().all()


def test_a_few_steps_may_stand_for_the_mean(device):
    x = definite(np.random.default_rng(0), 8, n=4, device=device).requires_grad_()
    one, many, converged = (gkt.SPDBatchNorm(4, mean_steps=steps).to(x) for steps in (1, 30, None))
    close(many(1e-12 * x), converged(x), 1e-7)
    start = x.detach().mean(0)
    mean = gkt.exp_map(start, gkt.log_map(start, x.detach()).mean(0))
    same_with_autograd(one, lambda x: spd_cases.whitened(mean, x), [x])
    close(one.running_mean, mean)


def test_logeig_gives_the_tangent_vector_at_the_identity(device):
    x = definite(np.random.default_rng(0), 3, 2, n=4, device=device)
    identity = torch.eye(4).to(x)
    with torch.inference_mode():
        assert gkt.LogEig(upper=True)(x).shape == (3, 2, 10)
    same_with_autograd(gkt.LogEig(upper=True), lambda x: spd_cases.tangent_space(identity, x), [x])


def test_trace_norm_takes_off_each_matrix_s_unit(device):
    x = definite(np.random.default_rng(0), 3, n=4, device=device)
    units = x.new_tensor([1e-26, 1e10, 0])[:, None, None]
    y = gkt.TraceNorm(4)(units * x)
    close(y[:2], torch.stack([4 * matrix / matrix.trace() for matrix in x[:2]]))
    assert y[2].isnan().all()


def test_the_options_compile_as_one_graph():
    eager = nn.Sequential(
        gkt.TraceNorm(),
        gkt.SPDBatchNorm(3, None, dispersion=True, mean_steps=1),
        gkt.LogEig(upper=True),
    ).double()
    twin = copy.deepcopy(eager)
    compiled = torch.compile(twin, fullgraph=True, backend="aot_eager")
    same_in_both_passes(compiled, eager, definite(np.random.default_rng(0), 4, n=3))
    close(list(twin.buffers()), list(eager.buffers()))


def test_batch_norm_floors_its_input_and_not_its_bias():
    x = torch.diag_embed(torch.tensor([[0.0, 9], [400, 4]]).double())
    floored, plain = (gkt.SPDBatchNorm(2, eps=eps, dtype=torch.float64) for eps in (4, None))
    y, expected = floored(x), plain(gkt.reeig(x, 4))
    close(y, expected)
    close(
        torch.autograd.grad(y.sum(), floored.log_bias),
        torch.autograd.grad(expected.sum(), plain.log_bias),
    )


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("options", [{}, {"dispersion": True}, {"mean_steps": 1}])
def test_batch_norm_raises_on_a_nan(options, training, device):
    x = definite(np.random.default_rng(0), 4, n=3, device=device)
    x[2, 1, 1] = torch.nan
    with pytest.raises(torch.linalg.LinAlgError, match="NaN"):
        gkt.SPDBatchNorm(3, **options).to(x).train(training)(x)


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
    norm, x = gkt.SPDBatchNorm(2), torch.eye(2).repeat(2, 1, 1)
    norm(9 * x)
    norm.reset_running_stats()
    with pytest.raises(TypeError, match="float64"):
        norm(5 * x.double())
    norm(3 * x)
    close(norm.running_mean, 3 * x[0], 1e-6)


@pytest.mark.parametrize("channels", [None, 3])
def test_batch_norm_refuses_to_train_on_one_matrix(channels):
    norm = gkt.SPDBatchNorm(2, channels=channels)
    x = 2 * norm.running_mean[None]
    with pytest.raises(ValueError, match="batch of 2 or more"):
        norm(x)
    assert norm.num_batches_tracked == 0
    close(norm.eval()(x), x)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda network: network,
        copy.deepcopy,
        lambda network: pickle.loads(pickle.dumps(network)),
        nn.SyncBatchNorm.convert_sync_batchnorm,
        lambda network: torch.optim.swa_utils.AveragedModel(network).module,
    ],
)
def test_update_bn_refits_the_running_mean(prepare, device):
    network = nn.Sequential(gkt.SPDBatchNorm(2, 0.3, device=device))
    identities = torch.eye(2, device=device).repeat(4, 1, 1)
    network(1000 * identities)
    network = prepare(network).eval()
    torch.optim.swa_utils.update_bn([size * identities for size in (1, 2, 32)], network)
    close(network[0].running_mean, 4 * identities[0], 1e-6)
    assert network[0].momentum == 0.3
    assert not any(module.training for module in network.modules())


WRITES = {
    "in place": lambda w: w.mul_(2),
    "operator": lambda w: w.__iadd__(1),
    "item": lambda w: w.__setitem__(0, 1),
    "view": lambda w: w.mT[0].zero_(),
    "rows": lambda w: [row.zero_() for row in w],
    "data": lambda w: w.data.copy_(torch.ones_like(w)),
    "new data": lambda w: setattr(w, "data", torch.ones_like(w)),
    "detached": lambda w: w.detach().fill_(1),
    "out": lambda w: torch.ones(w.shape, out=w),
    "list": lambda w: torch._foreach_zero_([w]),
    "keyword": lambda w: nn.functional.relu(w, inplace=True),
    "eye_": nn.init.eye_,
    "orthogonal_": nn.init.orthogonal_,
    "normal_": nn.init.normal_,
    "kaiming_uniform_": nn.init.kaiming_uniform_,
    "xavier_normal_": nn.init.xavier_normal_,
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_write_to_a_computed_attribute_raises(mode, write):
    bimap, norm = gkt.BiMap(4, 3), gkt.SPDBatchNorm(3)
    with mode(), pytest.raises(RuntimeError, match="raw_weight"):
        WRITES[write](bimap.weight)
    with mode(), pytest.raises(RuntimeError, match="log_bias"):
        WRITES[write](norm.bias)


@pytest.mark.parametrize("value", [torch.eye(3), nn.Parameter(torch.eye(3))])
def test_an_assignment_to_a_computed_attribute_raises(value):
    with pytest.raises(RuntimeError, match="raw_weight"):
        gkt.BiMap(3, 3).weight = value
    with pytest.raises(RuntimeError, match="log_bias"):
        gkt.SPDBatchNorm(3).bias = value


def test_a_computed_attribute_reads_as_any_tensor():
    layer, x = gkt.BiMap(4, 3), torch.eye(4) + 1
    weight = layer.weight
    loss = gkt.bimap(x, weight).trace()
    close(torch.autograd.grad(loss, weight, retain_graph=True)[0], 2 * weight @ x, 1e-5)
    close(
        torch.autograd.grad(loss, layer.raw_weight),
        torch.autograd.grad(layer(x).trace(), layer.raw_weight),
    )
    detached = weight.detach()
    for own in (weight.clone(), copy.deepcopy(detached), pickle.loads(pickle.dumps(detached))):
        assert type(own) is torch.Tensor
        close(own.mul_(2), 2 * weight)
    assert not detached.numpy().flags.writeable
    assert f"{weight[0, 0]:.3f}" == f"{weight[0, 0].item():.3f}"
    close(nn.init.eye_(nn.Parameter(layer.weight)), torch.eye(3, 4))
    layer.raw_weight.data.copy_(2 * torch.eye(3, 4))
    close(layer.weight, torch.eye(3, 4))
    compiled = torch.compile(lambda: layer.weight.sum(), fullgraph=True, backend="aot_eager")
    close(compiled(), torch.tensor(3.0))


def test_a_state_dict_of_version_0_1_loads_whole():
    saved = {
        "0.raw_weight": torch.tensor([[1.0, 0.5, -0.25], [0.25, -1.0, 0.75]]),
        "1.log_bias": torch.tensor([[0.25, -0.125], [-0.125, 0.5]]),
        "1.running_mean": torch.tensor([[2.0, 0.5], [0.5, 1.0]]),
        "1.num_batches_tracked": torch.tensor(7),
    }
    network = nn.Sequential(gkt.BiMap(3, 2), gkt.SPDBatchNorm(2), gkt.ReEig(1e-4), gkt.LogEig(1e-4))
    network.load_state_dict(saved)
    torch.testing.assert_close(dict(network.state_dict()), saved)
    x = torch.tensor([[[4.0, 1, 0], [1, 3, 1], [0, 1, 2]]])
    released = torch.tensor([[[1.065759, -0.48567], [-0.48567, 0.953902]]])
    close(network.eval()(x), released, 1e-5)


@pytest.mark.parametrize("affine", [False, True])
def test_so_does_one_with_channels_into_layers_with_stateless_options(affine):
    saved = {
        "1.raw_weight": torch.randn(4, 2, 3),
        **({"3.log_bias": torch.randn(4, 2, 2)} if affine else {}),
        "3.running_mean": 2 * torch.eye(2).repeat(4, 1, 1),
        "3.num_batches_tracked": torch.tensor(7),
    }
    network = nn.Sequential(
        gkt.Covariance(),
        gkt.BiMap(3, 2, channels=4),
        gkt.TraceNorm(),
        gkt.SPDBatchNorm(2, affine=affine, channels=4, mean_steps=1),
        gkt.LogEig(upper=True),
    )
    network.load_state_dict(saved)
    torch.testing.assert_close(dict(network.state_dict()), saved)


def test_bimap_has_a_weight_for_each_channel():
    layer = gkt.BiMap(5, 3, channels=2, dtype=torch.float64)
    x = definite(np.random.default_rng(0), 4, 2, n=5)
    close(layer(x)[:, 1], spd_cases.bimap(x[:, 1], layer.weight[1]))


def test_eps_is_the_floor():
    x = torch.diag(torch.tensor([0.0, 4.0]))
    close(gkt.ReEig(0.5)(x), torch.diag(torch.tensor([0.5, 4.0])))
    close(gkt.LogEig(0.5)(x), torch.diag(torch.tensor([0.5, 4.0]).log()), 1e-6)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="logeig: eps is 0"):
        gkt.LogEig(0)(torch.eye(2))
    with pytest.raises(ValueError, match=r"BiMap: x is \[4, 3, 3\], but must be \[B, 4, 3, 3\]"):
        gkt.BiMap(3, 2, channels=4)(torch.ones(4, 3, 3))
    with pytest.raises(ValueError, match="mean_steps is -1"):
        gkt.SPDBatchNorm(3, mean_steps=-1)
    with pytest.raises(ValueError, match="trace is 0"):
        gkt.TraceNorm(0)
    with pytest.raises(ValueError, match="momentum is 2"):
        gkt.SPDBatchNorm(3, 2)
    with pytest.raises(ValueError, match="target is 'trace'"):
        gkt.Covariance(target="trace")(torch.ones(2, 3))
    with pytest.raises(ValueError, match="shrinkage is ''"):
        gkt.Covariance("")(torch.ones(2, 3))
    with pytest.raises(ValueError, match="out_features is 4"):
        gkt.BiMap(3, 4)
    with pytest.raises(ValueError, match=r"must be \[B, 3, 3\]"):
        gkt.SPDBatchNorm(3)(torch.eye(3))
