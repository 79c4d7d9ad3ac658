"""gradkern's operations for PyTorch, with autograd, on the CPU and on NVIDIA GPUs.

`convert(model)` moves a model's layers onto them. The rest are functions, and SPDNet's layers.
"""

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("gradkern.torch needs PyTorch 2.10 or newer", name="torch") from error
if torch.__version__ < "2.10.dev0":  # a TorchVersion, which compares as a version
    raise ImportError(
        f"gradkern.torch needs PyTorch 2.10 or newer, but this is {torch.__version__}"
    )

from gradkern._fused import Prologue
from gradkern.torch import _backend
from gradkern.torch._activation import activate, elu, gelu, hardswish, leaky_relu, relu, relu6, silu
from gradkern.torch._conv import conv, conv_transpose
from gradkern.torch._convert import convert, revert, unconverted
from gradkern.torch._estimators import shared_subspace, shrink, weighted_covariance
from gradkern.torch._fused import fused_conv
from gradkern.torch._kernel import empty_cache
from gradkern.torch._layers import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    LogSoftmax,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    Softmax,
    Softmax2d,
)
from gradkern.torch._norm import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from gradkern.torch._pool import max_pool
from gradkern.torch._report import report
from gradkern.torch._resample import adaptive_avg_pool, avg_pool, interpolate
from gradkern.torch._softmax import log_softmax, softmax
from gradkern.torch._spd import (
    bimap,
    covariance,
    eigh,
    exp_map,
    expm,
    generalized_eigh,
    geodesic,
    invsqrtm,
    karcher_mean,
    log_euclidean_distance,
    log_euclidean_mean,
    log_map,
    logeig,
    logm,
    parallel_transport,
    powm,
    reeig,
    spd_batch_norm,
    spd_distance,
    spd_mean,
    spd_pairwise_distance,
    spd_pairwise_squared_distance,
    spd_squared_distance,
    sqrtm,
    stiefel_project,
    stiefel_retract,
    tangent_space,
    untangent_space,
)
from gradkern.torch._spdnet import BiMap, Covariance, LogEig, ReEig, SPDBatchNorm, TraceNorm

_backend.register()

__all__ = [
    "BiMap",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Covariance",
    "LogEig",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Prologue",
    "ReEig",
    "SPDBatchNorm",
    "Softmax",
    "Softmax2d",
    "TraceNorm",
    "activate",
    "adaptive_avg_pool",
    "avg_pool",
    "batch_norm",
    "bimap",
    "conv",
    "conv_transpose",
    "convert",
    "covariance",
    "eigh",
    "elu",
    "empty_cache",
    "exp_map",
    "expm",
    "fused_conv",
    "gelu",
    "generalized_eigh",
    "geodesic",
    "group_norm",
    "hardswish",
    "instance_norm",
    "interpolate",
    "invsqrtm",
    "karcher_mean",
    "layer_norm",
    "leaky_relu",
    "log_euclidean_distance",
    "log_euclidean_mean",
    "log_map",
    "log_softmax",
    "logeig",
    "logm",
    "max_pool",
    "parallel_transport",
    "powm",
    "reeig",
    "relu",
    "relu6",
    "report",
    "revert",
    "rms_norm",
    "shared_subspace",
    "shrink",
    "silu",
    "softmax",
    "spd_batch_norm",
    "spd_distance",
    "spd_mean",
    "spd_pairwise_distance",
    "spd_pairwise_squared_distance",
    "spd_squared_distance",
    "sqrtm",
    "stiefel_project",
    "stiefel_retract",
    "tangent_space",
    "unconverted",
    "untangent_space",
    "weighted_covariance",
]
