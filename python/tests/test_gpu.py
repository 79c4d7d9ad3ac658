"""Streams, graphs, TF32, the probe and other libraries' arrays, on a GPU."""

import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from gradkern import _extensions
from gradkern.torch import _gpu
from support import (
    EVERY_KERNEL,
    close,
    converted,
    every_layer,
    images,
    output_of,
    same_in_both_passes,
)

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 200_000_000


def test_work_is_enqueued_on_pytorch_s_current_stream():
    x, w = torch.zeros(2, 4, 9, device="cuda"), torch.ones(1, 4, 1, device="cuda")
    gradkern.conv(x, w)  # the first launch of a kernel may wait for the whole device
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        x.fill_(1)
        assert (gradkern.conv(x, w) == 4).all()


def test_a_training_step_can_be_captured_as_a_graph():
    x = torch.randn(2, 4, 8, 8, device="cuda", dtype=torch.float64)
    w = torch.randn(4, 4, 3, 3, device="cuda", dtype=torch.float64, requires_grad=True)

    def step():
        y = gkt.softmax(gkt.max_pool(gkt.conv(x, w), 2), 1)
        loss = gkt.logm(gkt.covariance(y.flatten(2), shrinkage=0.5)).sum()
        return torch.autograd.grad(loss, w)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
    x.normal_()
    graph.replay()
    close(replayed, step())


def test_cupy_s_arrays_and_stream():
    cupy = pytest.importorskip("cupy")
    x, w = cupy.zeros((2, 9, 5)).transpose(0, 2, 1)[:, 1:], cupy.ones((3, 4, 1))
    gradkern.conv(x, w)
    x.fill(0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        x.fill(1)
        y = gradkern.conv(x, w)
        assert isinstance(y, cupy.ndarray)
        np.testing.assert_array_equal(y.get(), np.full((2, 3, 9), 4))


def test_an_out_of_another_library_is_ready_on_return():
    cupy = pytest.importorskip("cupy")
    x, out = torch.zeros(3, 4, device="cuda"), cupy.zeros((3, 4), "float32")
    gradkern.softmax(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        gradkern.softmax(x, out=out)
        np.testing.assert_array_equal(out.get(), np.full((3, 4), 0.25))


def test_jax_s_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.numpy.arange(24.0).reshape(2, 3, 4)
    y = gradkern.softmax(x)
    assert y.devices() == x.devices()
    np.testing.assert_allclose(y, jax.nn.softmax(x), rtol=1e-5)


def test_arrays_on_two_devices_are_refused():
    x, w = torch.ones(1, 1, 4), torch.ones(1, 1, 1)
    with pytest.raises(ValueError, match="w is on the CPU, but x is on GPU 0"):
        gradkern.conv(x.cuda(), w)
    with pytest.raises(ValueError, match="w is on GPU 0, but x is on the CPU"):
        gradkern.conv(x, w.cuda())


@pytest.mark.parametrize("cudnn", [False, True])
@pytest.mark.parametrize("library", ["cudnn", "cublas"])
def test_tf32_is_used_where_pytorch_s_library_may_use_it(library, cudnn, allow_tf32):
    allow_tf32(library, with_cudnn=cudnn)
    x, w = torch.randn(2, 32, 8, 8, device="cuda"), torch.randn(32, 32, 3, 3, device="cuda")
    exact, allowed = gkt.conv(x.double(), w.double()), cudnn == (library == "cudnn")
    assert ((gkt.conv(x, w) - exact).abs().max() > 1e-3) == allowed
    assert allowed or (torch.conv2d(x, w) - exact).abs().max() < 1e-3


def test_nvidia_s_override_forbids_tf32():
    program = """
        import torch, gradkern.torch as gkt
        layer = gkt.convert(torch.nn.Conv2d(32, 32, 3), always=True).cuda()
        x = torch.randn(2, 32, 8, 8, device="cuda")
        y = layer(x)
        print(y.grad_fn, (y - layer.double()(x.double())).abs().max().item())
    """
    node, error = output_of(program, NVIDIA_TF32_OVERRIDE="0").rsplit(maxsplit=1)
    assert "gradkern" in node
    assert float(error) < 2e-5


def test_the_probe_takes_this_card_and_survives_one_that_is_not_there():
    assert "invalid device" in _extensions.cuda().probe(torch.cuda.device_count())
    assert _extensions.cuda().probe(0) == ""
    assert gkt.softmax(torch.zeros(2, device="cuda")).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("compiled", [False, True])
def test_pytorch_runs_a_model_on_a_card_that_fails_the_probe(compiled, probe, kernels):
    peer, x = every_layer().cuda(), images(device="cuda")
    ours = converted(peer)
    torch.compiler.reset()
    model = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    probe.return_value = "no kernel image"
    with pytest.warns(UserWarning, match="no kernel image"):
        same_in_both_passes(model, peer, x)
    assert not kernels
    assert "no kernel image" in gkt.unconverted(ours)["0"]


def test_a_converted_model_s_first_call_can_be_captured(kernels):
    peer, x = every_layer().cuda(), images(device="cuda")
    ours, graph = converted(peer), torch.cuda.CUDAGraph()
    _gpu.obstacle.cache_clear()
    _gpu.is_served.cache_clear()
    with torch.no_grad(), torch.cuda.graph(graph):
        y = ours(x)
    x.normal_()
    graph.replay()
    close(y, peer(x))
    assert kernels.take() == EVERY_KERNEL
