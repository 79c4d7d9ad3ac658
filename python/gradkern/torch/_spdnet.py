"""The layers of SPDNet (Huang and Van Gool, 2017), and its batch norm (Brooks et al., 2019)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gradkern._params import Shrinkage
from gradkern.torch import _spd


class Covariance(nn.Module):
    """Signals [..., channels, samples] to their covariances [..., channels, channels]."""

    def __init__(
        self, shrinkage: Shrinkage = 0.0, *, assume_centered: bool = False, unbiased: bool = False
    ) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self.assume_centered = assume_centered
        self.unbiased = unbiased

    def forward(self, x: Tensor) -> Tensor:
        return _spd.covariance(
            x,
            shrinkage=self.shrinkage,
            assume_centered=self.assume_centered,
            unbiased=self.unbiased,
        )

    def extra_repr(self) -> str:
        return f"shrinkage={self.shrinkage!r}"


class BiMap(nn.Module):
    """W x Wᵀ, from [..., in_features, in_features] to [..., out_features, out_features].

    `weight` is the nearest matrix with orthonormal rows to the parameter `raw_weight`, so any
    optimizer keeps it orthogonal. It is computed on each access: to set W, write to `raw_weight`.
    With `channels`, x is [B, ..., channels, n, n], and each has a W.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        channels: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not 0 < out_features <= in_features:
            raise ValueError(
                f"BiMap: out_features is {out_features}, but must be from 1 to {in_features}"
            )
        self.in_features, self.out_features, self.channels = in_features, out_features, channels
        shape = (*channel_axis(channels), out_features, in_features)
        self.raw_weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for matrix in self.raw_weight.detach().view(-1, self.out_features, self.in_features):
            nn.init.orthogonal_(matrix)

    @property
    def weight(self) -> Tensor:
        return _spd.stiefel_retract(self.raw_weight, torch.zeros_like(self.raw_weight))

    def forward(self, x: Tensor) -> Tensor:
        each = (*channel_axis(self.channels), self.in_features, self.in_features)
        if x.shape[-len(each) :] != each or (self.channels is not None and x.dim() < 4):
            raise wrong_shape("BiMap", x, each)
        return _spd.bimap(x, self.weight)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, channels={self.channels}"


class Floored(nn.Module):
    def __init__(self, eps: float = 1e-4) -> None:
        super().__init__()
        self.eps = eps

    def extra_repr(self) -> str:
        return f"eps={self.eps}"


class ReEig(Floored):
    """Raises the eigenvalues to at least `eps`, which is in the units of the matrices."""

    def forward(self, x: Tensor) -> Tensor:
        return _spd.reeig(x, self.eps)


class LogEig(Floored):
    """The matrix logarithm, of eigenvalues that are first raised to at least `eps`."""

    def forward(self, x: Tensor) -> Tensor:
        return _spd.logeig(x, self.eps)


class SPDBatchNorm(nn.Module):
    """Carries the Karcher mean of a batch [B, n, n] to the identity, or if `affine` to a learnt
    `bias`, which is expm(`log_bias`). With `channels`, x is [B, channels, n, n].

    In evaluation `running_mean` stands for the batch's. The first batch of training sets it, so the
    data's units do not matter, and each later one moves it by `momentum` along the geodesic.
    With `eps`, the eigenvalues of x are first raised to at least that.
    """

    running_mean: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        channels: int | None = None,
        eps: float | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if momentum is None or not 0 <= momentum <= 1:
            raise ValueError(f"SPDBatchNorm: momentum is {momentum}, but must be from 0 to 1")
        self.num_features, self.channels = num_features, channels
        self.momentum, self.eps = momentum, eps
        matrices = torch.empty(
            *channel_axis(channels), num_features, num_features, device=device, dtype=dtype
        )
        self.log_bias = nn.Parameter(torch.empty_like(matrices)) if affine else None
        self.register_buffer("running_mean", matrices)
        self.register_buffer("num_batches_tracked", matrices.new_empty((), dtype=torch.int64))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        if self.log_bias is not None:
            nn.init.zeros_(self.log_bias)

    def reset_running_stats(self) -> None:
        """The next batch of training then sets the running mean afresh."""
        self.running_mean.copy_(self.identity())
        self.num_batches_tracked.zero_()

    def identity(self) -> Tensor:
        like = self.running_mean
        return torch.eye(self.num_features, device=like.device, dtype=like.dtype)

    @property
    def bias(self) -> Tensor:
        return self.identity() if self.log_bias is None else _spd.expm(self.log_bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.running_mean.shape:
            raise wrong_shape("SPDBatchNorm", x, self.running_mean.shape)
        if self.eps is not None:
            x = _spd.reeig(x, self.eps)
        if not self.training:
            # Training may change the running mean before this call's backward.
            return _spd.spd_batch_norm(x, self.running_mean.clone(), self.bias)
        mean = _spd.karcher_mean(x.movedim(0, -3))
        y = _spd.spd_batch_norm(x, mean, self.bias)
        self.track(mean.detach())
        return y

    def track(self, mean: Tensor) -> None:
        start = torch.where(self.num_batches_tracked == 0, mean, self.running_mean)
        self.running_mean.copy_(_spd.geodesic(start, mean, self.momentum))
        self.num_batches_tracked.add_(1)

    def extra_repr(self) -> str:
        return f"{self.num_features}, momentum={self.momentum}, channels={self.channels}"


def wrong_shape(layer: str, x: Tensor, each: Sequence[int]) -> ValueError:
    sizes = ", ".join(str(size) for size in each)
    return ValueError(f"{layer}: x is {list(x.shape)}, but must be [B, {sizes}]")


def channel_axis(channels: int | None) -> tuple[int, ...]:
    return () if channels is None else (channels,)
