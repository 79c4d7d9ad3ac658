"""The layers of SPDNet (Huang and Van Gool, 2017), and its batch norm (Brooks et al., 2019), which
may also rescale the dispersion (Kobler et al., 2022)."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gradkern._params import Shrinkage, ShrinkageTarget
from gradkern.torch import _spd
from gradkern.torch._decomposed import Centred, Floors, exponential, karcher_flow, power, product
from gradkern.torch._estimators import weighted_covariance
from gradkern.torch._operator import recording
from gradkern.torch._spd_computed import ReadOnly, lost_write


class Covariance(nn.Module):
    """Signals [..., channels, samples] to their covariances [..., channels, channels]. A call may
    also give `weights` [..., samples], as `weighted_covariance` takes them."""

    def __init__(
        self,
        shrinkage: Shrinkage = 0.0,
        *,
        target: ShrinkageTarget = "identity",
        assume_centered: bool = False,
        unbiased: bool = False,
    ) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self.target = target
        self.assume_centered = assume_centered
        self.unbiased = unbiased

    def forward(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        estimate: Callable[..., Tensor] = (
            _spd.covariance if weights is None else weighted_covariance
        )
        return estimate(
            *([x] if weights is None else [x, weights]),
            shrinkage=self.shrinkage,
            target=self.target,
            assume_centered=self.assume_centered,
            unbiased=self.unbiased,
        )

    def extra_repr(self) -> str:
        return f"shrinkage={self.shrinkage!r}, target={self.target!r}"


class TraceNorm(nn.Module):
    """Scales each matrix [..., n, n] to that `trace`, which takes off the data's unit and each
    trial's power. A trace of n gives a mean variance of 1."""

    def __init__(self, trace: float = 1.0) -> None:
        super().__init__()
        if not 0 < trace < math.inf:
            raise ValueError(f"TraceNorm: trace is {trace}, but must be finite and positive")
        self.trace = trace

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() < 2 or x.shape[-1] != x.shape[-2]:
            raise ValueError(f"TraceNorm: x is {list(x.shape)}, but must be [..., n, n]")
        return x / (x.diagonal(dim1=-2, dim2=-1).sum(-1) / self.trace)[..., None, None]

    def extra_repr(self) -> str:
        return f"trace={self.trace}"


class BiMap(nn.Module):
    """W x Wᵀ, from [..., in_features, in_features] to [..., out_features, out_features].

    `weight` is the nearest matrix with orthonormal rows to the parameter `raw_weight`, so any
    optimizer keeps it orthogonal. It is computed on each access, and refuses writes: to set W,
    write to `raw_weight`. With `channels`, x is [B, ..., channels, n, n], and each has a W.
    """

    ADVICE = "BiMap computes weight from raw_weight, so write to that"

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
        return ReadOnly.of(self.orthonormal_rows(), self.ADVICE)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise lost_write(self.ADVICE)
        super().__setattr__(name, value)

    def orthonormal_rows(self) -> Tensor:
        return _spd.stiefel_retract(self.raw_weight, torch.zeros_like(self.raw_weight))

    def forward(self, x: Tensor) -> Tensor:
        each = (*channel_axis(self.channels), self.in_features, self.in_features)
        if x.shape[-len(each) :] != each or (self.channels is not None and x.dim() < 4):
            raise wrong_shape("BiMap", x, each)
        return _spd.bimap(x, self.orthonormal_rows())

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, channels={self.channels}"


class Floored(nn.Module):
    def __init__(self, eps: float | None = None) -> None:
        super().__init__()
        self.eps = eps

    def extra_repr(self) -> str:
        return f"eps={self.eps}"


class ReEig(Floored):
    """Raises the eigenvalues to at least `eps`, which is in the units of the matrices. The default
    is 1e-4 times the mean magnitude of each matrix's diagonal."""

    def forward(self, x: Tensor) -> Tensor:
        return _spd.reeig(x, self.eps)


class LogEig(Floored):
    """The matrix logarithm, of eigenvalues that are first raised to at least `eps`. By default,
    only a matrix that is not positive definite gets a floor, which is that of `ReEig`.

    With `upper`, the result is [..., n (n + 1) / 2]: the upper triangle by rows, times √2 off the
    diagonal, so that it has the matrix's norm.
    """

    upper = False  # for a layer that version 0.1 pickled

    def __init__(self, eps: float | None = None, *, upper: bool = False) -> None:
        super().__init__(eps)
        self.upper = upper

    def forward(self, x: Tensor) -> Tensor:
        y = _spd.logeig(x, self.eps)
        return upper_triangle(y) if self.upper else y

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, upper={self.upper}"


def upper_triangle(x: Tensor) -> Tensor:
    # A tracer's tensors must not outlive it, nor those of a CUDA graph its capture.
    is_plain = x.is_cpu and recording((x,)) is not None
    places, weights = (known_triangle if is_plain else triangle)(x.shape[-1], x.dtype, x.device)
    return x.flatten(-2).gather(-1, places.expand(*x.shape[:-2], -1)) * weights


def triangle(n: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where each element of the upper triangle lies in a flattened matrix, and its weight."""
    rows, columns = torch.triu_indices(n, n, device=device).unbind()
    weights = torch.full(rows.shape, math.sqrt(2), dtype=dtype, device=device)
    return columns.add(rows, alpha=n), weights.masked_fill(rows == columns, 1)


#: Its tensors may be saved for a backward pass, whichever mode asked for them first.
known_triangle = functools.lru_cache(32)(torch.inference_mode(False)(triangle))


class Averaging(_BatchNorm):
    """What `torch.optim.swa_utils.update_bn` needs of a batch norm: a `momentum` and a reset, on an
    instance of PyTorch's base class. `SPDBatchNorm` cannot be one itself, since
    `convert_sync_batchnorm` would replace it with an elementwise norm."""

    momentum: float | None

    def __init__(self, momentum: float | None, reset: Callable[[], None]) -> None:
        super().__init__(0, momentum=momentum, affine=False, track_running_stats=False)
        self.reset_running_stats: Callable[[], None] = reset
        # Loops that initialise every batch norm write to these.
        del self.weight, self.bias
        for name in ("weight", "bias"):
            setattr(self, name, torch.empty(0))

    def extra_repr(self) -> str:
        return f"momentum={self.momentum}"


class SPDBatchNorm(nn.Module):
    """Carries the Karcher mean of a batch [B, n, n] to the identity, or if `affine` to a learnt
    `bias`, which is expm(`log_bias`). With `channels`, x is [B, channels, n, n].

    In evaluation `running_mean` stands for the batch's. The first batch of training sets it, so the
    data's units do not matter, and each later one moves it by `momentum` along the geodesic.
    A `momentum` of `None` weighs all batches alike. With `eps`, the eigenvalues of x are first
    raised to at least that, and in float32 also above its rounding.

    With `dispersion`, the centred matrices are also raised to the power that brings their root mean
    square distance from the mean to 1, or if `affine` to exp(`log_scale`). In evaluation
    `running_variance` stands for the batch's mean square.

    With `mean_steps`, the mean is not converged but takes that many gradient steps from the
    arithmetic one, and is a constant in the backward pass. One step is usual, and much cheaper.
    """

    ADVICE = "SPDBatchNorm computes bias from log_bias, so write to that"

    #: Added to the variance, which has no unit, so that a batch of equal matrices passes.
    LEAST_VARIANCE = 1e-5

    # For a layer that version 0.1 pickled.
    dispersion = False
    mean_steps: int | None = None

    running_mean: Tensor
    running_variance: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        momentum: float | None = 0.1,
        affine: bool = True,
        *,
        channels: int | None = None,
        eps: float | None = None,
        dispersion: bool = False,
        mean_steps: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"SPDBatchNorm: momentum is {momentum}, but must be from 0 to 1")
        if mean_steps is not None and mean_steps < 0:
            raise ValueError(f"SPDBatchNorm: mean_steps is {mean_steps}, but must be 0 or more")
        self.num_features, self.channels = num_features, channels
        self.eps, self.dispersion, self.mean_steps = eps, dispersion, mean_steps
        self.averaging: Averaging = Averaging(momentum, self.reset_running_stats)
        matrices = torch.empty(
            *channel_axis(channels), num_features, num_features, device=device, dtype=dtype
        )
        self.log_bias = nn.Parameter(torch.empty_like(matrices)) if affine else None
        self.register_buffer("running_mean", matrices)
        self.register_buffer("num_batches_tracked", matrices.new_empty((), dtype=torch.int64))
        if dispersion:
            # With no axis, a write to a float64 buffer is lost under `torch.compile`.
            numbers = matrices.new_empty(channel_axis(channels) or 1)
            self.log_scale = nn.Parameter(torch.empty_like(numbers)) if affine else None
            self.register_buffer("running_variance", numbers)
        self.reset_parameters()

    @property
    def momentum(self) -> float | None:
        return self.averaging.momentum

    @momentum.setter
    def momentum(self, value: float | None) -> None:
        self.averaging.momentum = value

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        """`update_bn` finds `averaging` among `modules()`. What replaces children must not."""
        return (child for child in super().named_children() if child[1] is not self.averaging)

    def train(self, mode: bool = True) -> Self:
        self.averaging.train(mode)
        super().train(mode)
        return self

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        if self.log_bias is not None:
            nn.init.zeros_(self.log_bias)
        if self.dispersion and self.log_scale is not None:
            nn.init.zeros_(self.log_scale)

    def reset_running_stats(self) -> None:
        """The next batch of training then sets the running statistics afresh."""
        self.running_mean.copy_(self.identity())
        self.num_batches_tracked.zero_()
        if self.dispersion:
            self.running_variance.fill_(1)

    def identity(self) -> Tensor:
        like = self.running_mean
        return torch.eye(self.num_features, device=like.device, dtype=like.dtype)

    @property
    def bias(self) -> Tensor:
        bias = self.identity() if self.log_bias is None else _spd.expm(self.log_bias)
        return ReadOnly.of(bias, self.ADVICE)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "bias":
            raise lost_write(self.ADVICE)
        super().__setattr__(name, value)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:] != self.running_mean.shape:
            raise wrong_shape("SPDBatchNorm", x, self.running_mean.shape)
        # A loop that freezes every batch norm reaches only `averaging`.
        training = self.training and self.averaging.training
        if training and x.shape[0] < 2:
            raise ValueError(
                f"SPDBatchNorm: x is {list(x.shape)}, but training needs a batch of 2 or more: one "
                "matrix is its own mean, so nothing of it would pass. Call eval(), or drop it"
            )
        if self.eps is not None:
            x = above_rounding(_spd.reeig(x, self.eps))
        # Training may change the running mean before this call's backward.
        mean = self.mean_of(x) if training else self.running_mean.clone()
        variance = None
        if self.dispersion:
            y, variance = self.rescaled(self.transported(x, mean, None, training), training)
            if self.log_bias is not None:
                y = _spd.bimap(y, exponential(self.log_bias, 0.5)[0])
        else:
            y = self.transported(x, mean, self.log_bias, training)
        if training:
            self.track(mean, variance)
        return y

    def transported(
        self, x: Tensor, mean: Tensor, log_bias: Tensor | None, training: bool
    ) -> Tensor:
        """x, carried from `mean` to expm(`log_bias`), or to the identity."""
        # `bimap` is cheaper. But a whitener in float32 would lose an ill-conditioned batch's
        # digits, and in evaluation no mean has tested x for NaN.
        if x.dtype != torch.float64 or not training:
            bias = self.identity() if log_bias is None else _spd.expm(log_bias)
            return _spd.spd_batch_norm(x, mean, bias)
        whitener = power(mean, -0.5)
        if log_bias is not None:
            whitener = product(exponential(log_bias, 0.5)[0], whitener)
        return _spd.bimap(x, whitener)

    def mean_of(self, x: Tensor) -> Tensor:
        if self.mean_steps is not None:
            return karcher_flow(x, self.mean_steps, Floors())
        # In float64, eps may lie so far under the data that rounding keeps the mean from settling.
        limit = None if self.eps is None else 100
        return _spd.karcher_mean(x.movedim(0, -3), max_iterations=limit)

    def rescaled(self, centred: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """The matrices at their new dispersion, and the variance that was taken off."""
        x = Centred(centred)
        variance = x.variance.view_as(self.running_variance) if training else self.running_variance
        exponent = (variance + self.LEAST_VARIANCE).rsqrt()
        if self.log_scale is not None:
            exponent = exponent * self.log_scale.exp()
        return x.power(exponent), variance

    def track(self, mean: Tensor, variance: Tensor | None) -> None:
        count, mean = self.num_batches_tracked, mean.detach()
        is_first = count == 0
        step = 1 / (count + 1).to(mean.dtype) if self.momentum is None else self.momentum
        self.running_mean.copy_(
            _spd.geodesic(torch.where(is_first, mean, self.running_mean), mean, step)
        )
        if variance is not None:
            variance = variance.detach()
            self.running_variance.copy_(
                torch.where(is_first, variance, self.running_variance).lerp(variance, step)
            )
        count.add_(1)

    def extra_repr(self) -> str:
        options = f"dispersion={self.dispersion}, mean_steps={self.mean_steps}"
        return f"{self.num_features}, eps={self.eps}, channels={self.channels}, {options}"


def above_rounding(x: Tensor) -> Tensor:
    """An `eps` far under the data is lost when float32 rounds the floored matrix. Where that leaves
    it barely definite or worse, this floors the eigenvalues of the correlation matrix, whose
    rounding has no units, at a few times that rounding."""
    if x.dtype != torch.float32:
        return x
    limits = torch.finfo(x.dtype)
    deviations = x.diagonal(dim1=-2, dim2=-1).double().clamp(min=limits.tiny).sqrt()
    scales = deviations.unsqueeze(-1) * deviations.unsqueeze(-2)
    correlations = x / scales
    values, _ = _spd.eigh(correlations.detach())
    definite = values[..., 0] > 2 * limits.eps * values[..., -1]
    floored = _spd.reeig(correlations, 4 * x.shape[-1] * limits.eps) * scales
    return torch.where(definite[..., None, None], x, floored.float())


def wrong_shape(layer: str, x: Tensor, each: Sequence[int]) -> ValueError:
    sizes = ", ".join(str(size) for size in each)
    return ValueError(f"{layer}: x is {list(x.shape)}, but must be [B, {sizes}]")


def channel_axis(channels: int | None) -> tuple[int, ...]:
    return () if channels is None else (channels,)
