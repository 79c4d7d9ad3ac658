"""The keyword arguments of each family. One that is left out, or `None`, has its default."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from gradkern._call import Array, Params

#: One number for every spatial axis, or a number for each.
PerAxis = int | Sequence[int]
#: How a convolution is computed.
Algorithm = Literal["automatic", "direct", "winograd"]


class LayoutParams(Params, total=False):
    layout: Literal["channels_first", "channels_last"] | None


class Window(TypedDict, total=False):
    stride: PerAxis | None
    padding_end: PerAxis | None
    dilation: PerAxis | None


class ConvGeometry(Window, total=False):
    padding: PerAxis | Literal["same", "same_lower", "valid"] | None
    groups: int


class TransposeGeometry(ConvGeometry, total=False):
    output_padding: PerAxis | None


class BiasParams(Params, total=False):
    accumulate: bool


class PassParams(ConvGeometry, LayoutParams, total=False):
    accumulate: bool
    algorithm: Algorithm
    tf32: bool


class ConvParams(PassParams, total=False):
    clamp: tuple[float | None, float | None] | None


class TransposeParams(ConvParams, total=False):
    output_padding: PerAxis | None


class PoolGeometry(Window, total=False):
    padding: PerAxis | None
    ceil_mode: bool


class PoolParams(PoolGeometry, LayoutParams, total=False):
    pass


class AvgPoolGeometry(TypedDict, total=False):
    stride: PerAxis | None
    padding: PerAxis | None
    padding_end: PerAxis | None
    ceil_mode: bool


class AvgPoolParams(AvgPoolGeometry, LayoutParams, total=False):
    count_include_pad: bool
    divisor: int | None


#: One factor for every spatial axis, or a factor for each.
Factors = float | Sequence[float]


class ResampleParams(LayoutParams, total=False):
    scale: Factors | None
    mode: Literal["nearest", "nearest_exact", "linear"]
    align_corners: bool


Activation = (
    Literal["relu", "relu6", "leaky_relu", "silu", "gelu", "gelu_tanh", "elu", "hardswish"]
    | tuple[Literal["leaky_relu", "elu"], float]
    | tuple[Literal["clamp"], float | None, float | None]
)
#: The norm that moments are for. A number stands for that many groups.
Moments = Literal["instance", "batch"] | int


class Epilogue(LayoutParams, total=False):
    residual: Array | None
    activation: Activation | None


class NormParams(Epilogue, total=False):
    eps: float


class RunningParams(NormParams, total=False):
    running_mean: Array | None
    running_variance: Array | None
    momentum: float
    training: bool


class FusedParams(ConvGeometry, Epilogue, total=False):
    algorithm: Algorithm
    tf32: bool


class SoftmaxParams(LayoutParams, total=False):
    scale: float
    zero_masked_rows: bool


class StatusParams(Params, total=False):
    status: Array | None


class SymmetricParams(Params, total=False):
    symmetrize: bool


class SpdParams(StatusParams, total=False):
    symmetrize: bool
    eps: float | None


class MeanParams(SpdParams, total=False):
    max_iterations: int | None
    tolerance: float
    initial: Array | None


Metric = Literal["riemann", "logeuclid", "logchol", "wasserstein", "euclid"]
DistanceMetric = Metric | Literal["logdet"]


class MetricParams(SpdParams, total=False):
    metric: Metric


class DistanceParams(SpdParams, total=False):
    metric: DistanceMetric


class MetricMeanParams(MeanParams, total=False):
    metric: Metric


Shrinkage = float | Literal["ledoit_wolf", "oas"]
ShrinkageTarget = Literal["identity", "diagonal"]


class CovarianceParams(StatusParams, total=False):
    shrinkage: Shrinkage
    target: ShrinkageTarget
    assume_centered: bool
    unbiased: bool


class ShrinkParams(StatusParams, total=False):
    target: ShrinkageTarget
    symmetrize: bool
