"""`convert` on spd_learn's layers, beside the same layers unconverted."""

import copy
import pickle

import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from support import close, definite, output_of
from torch import nn

spd_learn = pytest.importorskip("spd_learn")
modules, functional = spd_learn.modules, spd_learn.functional

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ee]igenvalue")


def matrices(*batch, n=5):
    return lambda rng: [definite(rng, *batch, n=n)]


def signals(rng):
    return [torch.from_numpy(rng.standard_normal((3, 2, 4, 20)) + 1)]


def vectors(size):
    return lambda rng: [torch.from_numpy(rng.standard_normal((3, size)))]


def flat_matrices(rng):
    return [definite(rng, 3, n=3).flatten(-2)]


def skewed(rng):
    return [definite(rng, 6, n=5) + torch.ones(5, 5).triu(1)]


def lie(**options):
    return lambda: modules.SPDBatchNormLie(5, **options), matrices(6)


METHODS = ("covariance", "sample_covariance", "real_covariance", "cross_covariance")
LAYERS = {
    **{
        name: (lambda name=name: modules.CovLayer(getattr(functional, name)), signals)
        for name in METHODS
    },
    "BiMap": (lambda: modules.BiMap(5, 3), matrices(6)),
    "square BiMap": (lambda: modules.BiMap(5, 5), matrices(6)),
    "widening BiMap": (lambda: modules.BiMap(5, 7, parametrized=False), matrices(6)),
    "depthwise BiMap": (lambda: modules.BiMap(5, 3, depthwise=2), matrices(6, 2)),
    "Householder BiMap": (lambda: modules.BiMap(5, 3, orthogonal_map="householder"), matrices(6)),
    "ReEig": (lambda: modules.ReEig(1.0), matrices(6)),
    "ReEig of a lower triangle": (modules.ReEig, skewed),
    "LogEig": (modules.LogEig, matrices(6, 2)),
    "flat LogEig": (lambda: modules.LogEig(upper=False), skewed),
    "ExpEig": (modules.ExpEig, matrices(6)),
    "upper ExpEig": (lambda: modules.ExpEig(upper=True), vectors(6)),
    "flat ExpEig": (lambda: modules.ExpEig(flatten=True), flat_matrices),
    "residual": (modules.LogEuclideanResidual, lambda rng: [*definite(rng, 2, 3, n=4)]),
    "mean": (lambda: modules.SPDBatchNormMean(5), matrices(6)),
    "mean of channels": (lambda: modules.SPDBatchNormMean(5, 0.3, n_iter=3), matrices(6, 2)),
    "variance": (lambda: modules.SPDBatchNormMeanVar(5), matrices(6)),
    "plain variance": (
        lambda: modules.SPDBatchNormMeanVar(5, affine=False, n_iter=2),
        matrices(6, 1),
    ),
    "Lie": lie(),
    "deformed Lie": lie(theta=0.5, alpha=2.0, beta=0.3, congruence="eig"),
    "log-Euclidean Lie": lie(metric="LEM", alpha=2.0, beta=0.3),
    "Lie of one": (lambda: modules.SPDBatchNormLie(5), matrices(1)),
}


def pair(layer, dtype=torch.float64, device="cpu"):
    """A converted copy of `layer`, and the layer itself, with parameters off their start."""
    layer = layer.double()
    for name, parameter in layer.named_parameters():
        noise = 0.1 * torch.randn_like(parameter)
        parameter.data += noise.tril(-1) if "weight.original" in name and noise.dim() else noise
    layer = layer.to(device, dtype)
    return gkt.convert(copy.deepcopy(layer)), layer


def same_step(ours, peer, inputs, tolerance):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y, expected = ours(*inputs), peer(*inputs)
    close(y, expected, tolerance)
    dy = torch.randn_like(y)

    def gradients(result, layer):
        learnt = [w for w in layer.parameters() if w.requires_grad]
        return torch.autograd.grad(result, [*inputs, *learnt], dy, allow_unused=True)

    close(gradients(y, ours), gradients(expected, peer), tolerance)
    assert list(ours.state_dict()) == list(peer.state_dict())
    close(list(ours.buffers()), list(peer.buffers()), tolerance)


def runners(model, *inputs):
    return {row.runner for row in gkt.report(model, *inputs)} - {None}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_agrees_in_training_and_in_evaluation(name, dtype, device):
    make, draw = LAYERS[name]
    ours, peer = pair(make(), dtype, device)
    rng = np.random.default_rng(0)
    for training in (False, True, True, False):
        inputs = [x.to(device, dtype) for x in draw(rng)]
        assert runners(ours.train(training), *inputs) == {"gradkern"}
        same_step(ours, peer.train(training), inputs, 1e-9 if dtype == torch.float64 else 1e-3)


@pytest.mark.parametrize("name", ["LogEig", "residual", "mean", "variance", "Lie", "deformed Lie"])
def test_the_floors_are_spd_learn_s(name):
    make, draw = LAYERS[name]
    ours, peer = pair(make())
    floors = {"log": 0.5, "sqrt": 1.1, "inv_sqrt": 2.0, "power": 0.4}
    scales = {f"eigval_{k}_scale": x / torch.finfo(torch.float64).eps for k, x in floors.items()}
    inputs = draw(np.random.default_rng(0))
    unfloored = copy.deepcopy(peer)(*inputs)
    with functional.numerical.NumericalContext(**scales):
        assert (copy.deepcopy(peer)(*inputs) - unfloored).norm() > 0.01
        assert runners(ours, *inputs) == {"gradkern"}
        same_step(ours, peer, inputs, 1e-9)


def test_a_default_floor_follows_the_dtype_and_a_logarithm_s_warns():
    network = nn.Sequential(modules.ReEig(), modules.LogEig())
    ours = gkt.convert(copy.deepcopy(network))
    for dtype in (torch.float32, torch.float64):
        x = torch.diag(torch.tensor([0, 1], dtype=dtype))
        close(ours(x), network(x), 1e-6)
    with pytest.warns(UserWarning, match="under spd_learn's floor"):
        ours[1](x)


def test_the_gradient_is_exact_under_spd_learn_s_threshold_for_a_tie():
    x = torch.diag(torch.tensor([1.0, 1.2], dtype=torch.float64)).requires_grad_()
    ours, peer = pair(modules.LogEig(upper=False, flatten=False))
    exact, found, theirs = (
        torch.autograd.grad(layer(1e-13 * x)[0, 1], x)[0] for layer in (gkt.logm, ours, peer)
    )
    close(found, exact)
    assert (theirs - exact).norm() > 1e-3


MODELS = {
    "SPDNet": (lambda: spd_learn.SPDNet(n_chans=6, subspacedim=4, n_outputs=2), (8, 6, 40)),
    "TSMNet": (lambda: spd_learn.TSMNet(6, 2, 5, 6, 4, n_outputs=2), (8, 6, 40)),
    "EEGSPDNet": (lambda: spd_learn.EEGSPDNet(4, 2, 2, (2, 2), 5), (8, 4, 60)),
    "TensorCSPNet": (lambda: spd_learn.TensorCSPNet(4, 2, 2, 2, dims=(4, 6, 6, 4)), (8, 2, 4, 60)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_its_types_and_checkpoints_and_reverts(name, kernels):
    make, shape = MODELS[name]
    ours, peer = pair(make())
    x = torch.randn(shape, dtype=torch.float64)
    assert list(map(type, ours.modules())) == list(map(type, peer.modules()))
    assert not gkt.unconverted(ours)
    same_step(ours, peer, [x], 1e-7)
    assert "logeig" in kernels.take()

    peer(2 * x)
    ours.load_state_dict(peer.state_dict())
    same_step(copy.deepcopy(ours).eval(), peer.eval(), [x], 1e-7)
    assert "logeig" in kernels.take()
    assert torch.equal(gkt.revert(ours).eval()(x), peer(x))
    assert not kernels.take()


class Doubled(modules.LogEig):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: modules.ReEig(autograd=True), "autograd"),
        (lambda: modules.SymmetricPositiveDefinite("softplus"), "softplus"),
        (lambda: modules.SPDBatchNormLie(5, metric="LCM"), "LCM"),
        (modules.TraceNorm, "elementwise"),
        (Doubled, "forward is not spd_learn's"),
    ],
)
def test_an_option_that_we_lack_stays_theirs(make, reason):
    ours, peer = pair(make())
    inputs = matrices(6)(np.random.default_rng(0))
    assert reason in gkt.unconverted(ours)[""]
    assert gkt.report(ours, *inputs)[0].runner == "PyTorch"
    same_step(ours, peer, inputs, 1e-12)


def test_an_input_or_a_release_that_we_do_not_know_stays_theirs(monkeypatch):
    rng = np.random.default_rng(0)
    for layer, x in [
        (modules.BiMap(5, 3), *skewed(rng)),
        (modules.CovLayer(functional.real_covariance), torch.randn(2, 3, 9, dtype=torch.cdouble)),
        (modules.CovLayer(), torch.tensor([[1, 2], [3, torch.nan]])),
    ]:
        ours, peer = pair(layer)
        assert runners(ours, x) == {"PyTorch"}
        torch.testing.assert_close(ours(x), peer(x), rtol=0, atol=0, equal_nan=True)
    monkeypatch.setattr(spd_learn, "__version__", "9.0")
    assert "this is 9.0" in gkt.report(ours, torch.randn(2, 3))[0].reason


def test_covariance_and_bimap_keep_their_second_derivatives():
    ours, _ = pair(nn.Sequential(modules.CovLayer(), modules.BiMap(3, 2)))
    x = torch.randn(2, 3, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(ours, [x])
    jacobian = torch.autograd.functional.jacobian
    close(jacobian(ours, x, vectorize=True), jacobian(ours, x))


def test_a_pickle_stays_converted():
    layer = pickle.loads(pickle.dumps(gkt.convert(modules.LogEig())))
    assert runners(layer, torch.eye(2)) == {"gradkern"}


def test_a_model_without_its_layers_does_not_import_it():
    program = """
        import sys, torch, gradkern.torch as gkt
        model = gkt.convert(torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), gkt.Covariance()))
        gkt.report(model, torch.ones(1, 2, 3))
        print("spd_learn" in sys.modules)
    """
    assert output_of(program) == "False"
