import sys

import torch
from support import close, convert
from torch import distributed, nn

PROCESSES = 2


def model_and_batch(device):
    torch.manual_seed(1)
    model = nn.Sequential(
        nn.Conv3d(2, 4, 3, padding="same"),
        nn.ReLU(),
        nn.MaxPool3d(2),
        nn.Conv3d(4, 4, 3, padding=1, groups=4),
        nn.ConvTranspose3d(4, 3, 2, stride=2),
        nn.LogSoftmax(1),
    )
    parts = model.double(), torch.randn(4, 2, 6, 6, 6).double(), torch.randint(3, (4, 6, 6, 6))
    return [part.to(device) for part in parts]


def gradients(model, x, labels):
    nn.functional.nll_loss(model(x), labels).backward()
    return [weight.grad for weight in model.parameters()]


def train_on_a_share(rank, folder, device):
    distributed.init_process_group(
        "gloo", (folder / "meeting").as_uri(), rank=rank, world_size=PROCESSES
    )
    model, x, labels = model_and_batch(device)
    model = nn.parallel.DistributedDataParallel(convert(model))
    share = slice(rank, None, PROCESSES)
    torch.save(gradients(model, x[share], labels[share]), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_get_the_gradients_of_one(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(train_on_a_share, (tmp_path, device), PROCESSES)
    expected = gradients(*model_and_batch(device))
    for rank in range(PROCESSES):
        close(torch.load(tmp_path / f"{rank}.pt"), expected)
