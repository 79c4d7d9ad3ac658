"""Each copy of a converted model runs our kernels, on its own parameters and attributes."""

import copy
import gc
import inspect
import io
import pickle
import weakref

import gradkern.torch as gkt
import pytest
import torch
from support import EVERY_KERNEL, close, convert, converted, every_layer, images, output_of
from torch import nn
from torch.nn.utils import parametrizations


def saved_and_loaded(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def cloned(layer):
    """As meta-learning libraries do it."""
    clone = layer.__new__(type(layer))
    clone.__dict__ = layer.__dict__.copy()
    return clone


COPIERS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda layer: pickle.loads(pickle.dumps(layer)),
    "save": saved_and_loaded,
    "replica": lambda layer: layer._replicate_for_data_parallel(),
    "clone": cloned,
}


def altered_copy(model, copier):
    layers = [copier(layer) for layer in model]
    for layer, original in zip(layers, model, strict=True):
        layer._parameters = {name: 2 * x.detach() for name, x in original.named_parameters()}
    layers[0].dilation, layers[2].stride, layers[3].stride, layers[4].dim = (2, 2), 1, (3, 3), 2
    return nn.Sequential(*layers)


@pytest.mark.parametrize("orphan", [False, True])
@pytest.mark.parametrize("name", COPIERS)
def test_a_copy_uses_its_own_parameters_and_attributes(name, orphan, kernels):
    peer, x = every_layer(), images()
    ours = converted(peer)
    twin = altered_copy(ours, COPIERS[name])
    if orphan:
        del ours
    close(twin(x), altered_copy(peer, COPIERS[name])(x))
    assert kernels.take() == EVERY_KERNEL
    if not orphan:
        gkt.revert(twin)
        close(ours(x), peer(x))
        assert kernels.take() == EVERY_KERNEL


@pytest.mark.parametrize("name", [name for name in COPIERS if name != "clone"])
def test_so_does_its_forward_when_that_is_called_or_compiled(name):
    peer, x = every_layer(), images()
    ours = converted(peer)
    twins = [altered_copy(model, COPIERS[name]) for model in (ours, peer)]
    torch.compiler.reset()
    close(torch.compile(twins[0], fullgraph=True, backend="eager")(x), twins[1](x))
    twins[0] = altered_copy(ours, COPIERS[name])
    hidden = twins[1][:3](x)
    close(twins[0][3].forward(hidden), twins[1][3](hidden))


def test_a_parametrized_layer_is_copied_deeply(kernels):
    ours = parametrizations.weight_norm(convert(nn.ConvTranspose2d(2, 2, 3, bias=False)))
    twin, x = copy.deepcopy(ours.double()), images()
    twin.parametrizations.weight.original0.data *= 2
    close(twin(x), 2 * ours(x))
    assert kernels.take() == ["conv_transpose"] * 2


def test_so_is_a_layer_that_copies_itself(kernels):
    class Layer(nn.ConvTranspose2d):
        def __deepcopy__(self, memo):
            twin = self.__new__(Layer)
            twin.__dict__ = {name: copy.deepcopy(x, memo) for name, x in vars(self).items()}
            return twin

    ours, x = convert(Layer(2, 2, 3, bias=False).double()), images()
    twin = copy.deepcopy(ours)
    twin.weight.data *= 2
    close(twin(x), 2 * ours(x))
    assert kernels.take() == ["conv_transpose"] * 2


def test_functional_call_uses_the_parameters_that_it_is_given(kernels):
    other, x = every_layer(), images()
    close(torch.func.functional_call(converted(every_layer()), other.state_dict(), x), other(x))
    assert kernels.take() == EVERY_KERNEL


def test_a_reverted_model_loads_with_only_its_own_types_allowed(kernels):
    peer, x, file = every_layer(), images(), io.BytesIO()
    torch.save(gkt.revert(converted(peer)), file)
    file.seek(0)
    with torch.serialization.safe_globals([type(layer) for layer in peer.modules()]):
        loaded = torch.load(file, weights_only=True)
    close(convert(loaded)(x), peer(x))
    assert kernels.take() == EVERY_KERNEL


def test_a_saved_model_loads_in_a_new_process(tmp_path):
    torch.save(converted(every_layer()), tmp_path / "model.pt")
    program = f"""
        import torch
        model = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
        print(model(torch.ones(1, 2, 8, 8).double()).grad_fn)
    """
    assert "gradkern" in output_of(program)


@pytest.mark.parametrize("name", COPIERS)
def test_memory_does_not_wait_for_the_garbage_collector(name):
    gc.disable()
    try:
        model = convert(every_layer())
        twin = altered_copy(model, COPIERS[name])
        model(images()).sum().backward()
        twin(images())
        parts = [weakref.ref(x) for x in (*model, *twin, *model.parameters(), *twin.parameters())]
        del model, twin
        assert [part() for part in parts if part() is not None] == []
    finally:
        gc.enable()


def test_a_forward_is_like_a_bound_method(kernels):
    peer, x = nn.ConvTranspose2d(2, 3, 3).double(), images()
    forward = copy.deepcopy(converted(peer)).forward  # which outlives its layer
    close(forward(input=x), peer(x))
    assert kernels.take() == ["conv_transpose"]
    assert inspect.signature(forward) == inspect.signature(peer.forward)


@pytest.mark.gpu
def test_data_parallel_replicas_compute_the_same(kernels):
    peer, x = every_layer().cuda(), images(4, "cuda")
    ours = converted(peer)
    replicas = nn.parallel.replicate(ours, [0, 0])
    y = torch.cat(nn.parallel.parallel_apply(replicas, x.chunk(2), devices=[0, 0]))
    assert sorted(kernels.take()) == sorted(2 * EVERY_KERNEL)
    close(y, peer(x))
    close(
        torch.autograd.grad(y.square().sum(), list(ours.parameters())),
        torch.autograd.grad(peer(x).square().sum(), list(peer.parameters())),
    )
