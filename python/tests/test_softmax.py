import gradkern
import gradkern.torch as gkt
import numpy as np
import pytest
import torch
from support import close, integers, normal, plain, same_with_autograd, with_gradients


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_both_passes_and_autograd_match_pytorch(name, seed, device):
    rng = np.random.default_rng(seed)
    x = normal(rng, *integers(rng, 1, 20, rng.integers(1, 5)), device=device)
    axis, scale = int(rng.integers(-x.dim(), x.dim())), rng.uniform(0.1, 3)

    def peer(x):
        return getattr(torch, name)(scale * x, axis)

    y, dy, (dx,) = with_gradients(peer, [x])
    close(getattr(gradkern, name)(plain(x), axis, scale=scale), y)
    close(getattr(gradkern, f"{name}_backward")(plain(dy), plain(y), axis, scale=scale), dx)
    same_with_autograd(lambda x: getattr(gkt, name)(x, axis, scale=scale), peer, [x])


def test_a_masked_row_is_nan_or_on_request_zero(device):
    x = torch.full((3,), -torch.inf, device=device)
    assert gkt.softmax(x).isnan().all()
    assert gkt.softmax(x, zero_masked_rows=True).tolist() == [0, 0, 0]


def test_a_tensor_without_axes_is_one_row(device):
    same_with_autograd(gkt.softmax, lambda x: x.softmax(-1), [torch.tensor(2.0, device=device)])
