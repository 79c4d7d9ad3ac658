"""Other people's networks, with random weights. Each imports its package only when it is built."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

WIDTHS = [32, 64, 128, 256, 320, 320]
CLASSES = 14
IMAGE_MODELS = ("resnet18", "mobilenetv3_large_100", "convnext_tiny")


@dataclass(frozen=True)
class Network:
    model: str
    build: Callable[[], nn.Module]
    #: Of the input.
    shape: tuple[int, ...]
    training: bool = True
    has_openvino_peer: bool = False

    @property
    def name(self) -> str:
        return f"{self.model} {'training' if self.training else 'inference'}"


def nnunet() -> Any:
    from dynamic_network_architectures.architectures.unet import PlainConvUNet

    return PlainConvUNet(
        input_channels=1,
        n_stages=5,
        features_per_stage=WIDTHS[:5],
        conv_op=nn.Conv3d,
        kernel_sizes=3,
        strides=[1, 2, 2, 2, 2],
        n_conv_per_stage=2,
        num_classes=CLASSES,
        n_conv_per_stage_decoder=2,
        conv_bias=True,
        norm_op=nn.InstanceNorm3d,
        norm_op_kwargs={"affine": True},
        nonlin=nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
    )


def from_monai(name: str, *args: Any, **kwargs: Any) -> Any:
    from monai.networks import nets

    return getattr(nets, name)(*args, **kwargs)


def dynunet(stages: int) -> Any:
    halves = [2] * (stages - 1)
    return from_monai("DynUNet", 3, 1, CLASSES, [3] * stages, [1, *halves], halves, WIDTHS[:stages])


def segresnet(filters: int) -> Any:
    return from_monai("SegResNet", init_filters=filters, in_channels=4, out_channels=3)


def mednext(kernel: int) -> Any:
    return from_monai("MedNeXt", init_filters=32, kernel_size=kernel)


def r3d_18() -> Any:
    from torchvision.models import video

    return video.r3d_18()


def from_timm(name: str) -> Any:
    import timm

    return timm.create_model(name)


def image_networks(batch: int, training: bool) -> list[Network]:
    shape = (batch, 3, 224, 224)
    return [Network(name, partial(from_timm, name), shape, training) for name in IMAGE_MODELS]


NETWORKS = {
    "cpu": [
        Network("nnU-Net", nnunet, (1, 1, 96, 96, 96), training=False, has_openvino_peer=True),
        Network("DynUNet", partial(dynunet, 5), (2, 1, 48, 48, 48)),
        Network("SegResNet", partial(segresnet, 16), (2, 4, 48, 48, 48)),
        Network("MedNeXt", partial(mednext, 3), (2, 1, 32, 32, 32)),
        Network("r3d_18", r3d_18, (2, 3, 8, 112, 112)),
        *image_networks(4, training=True),
        *image_networks(1, training=False),
    ],
    "cuda": [
        Network("DynUNet", partial(dynunet, 6), (2, 1, 128, 128, 128)),
        Network("SegResNet", partial(segresnet, 32), (1, 4, 128, 128, 128)),
        Network("MedNeXt", partial(mednext, 5), (2, 1, 96, 96, 96)),
        Network("r3d_18", r3d_18, (16, 3, 16, 112, 112)),
        *image_networks(64, training=True),
    ],
}
