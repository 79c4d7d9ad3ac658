"""PyTorch's layers on our kernels, for those who build a model rather than convert one."""

from torch import nn

from gradkern.torch import _methods


class Layer:
    def _get_name(self) -> str:
        """What `print(model)` shows."""
        return f"gradkern.{type(self).__name__}"


class Conv1d(Layer, nn.Conv1d):
    """`torch.nn.Conv1d` on gradkern."""

    _conv_forward = _methods.convolution("conv1d")


class Conv2d(Layer, nn.Conv2d):
    """`torch.nn.Conv2d` on gradkern."""

    _conv_forward = _methods.convolution("conv2d")


class Conv3d(Layer, nn.Conv3d):
    """`torch.nn.Conv3d` on gradkern."""

    _conv_forward = _methods.convolution("conv3d")


class ConvTranspose1d(Layer, nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d` on gradkern."""

    forward = _methods.transposed_convolution(1)


class ConvTranspose2d(Layer, nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d` on gradkern."""

    forward = _methods.transposed_convolution(2)


class ConvTranspose3d(Layer, nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d` on gradkern."""

    forward = _methods.transposed_convolution(3)


class MaxPool1d(Layer, nn.MaxPool1d):
    """`torch.nn.MaxPool1d` on gradkern."""

    forward = _methods.max_pooling("max_pool1d")


class MaxPool2d(Layer, nn.MaxPool2d):
    """`torch.nn.MaxPool2d` on gradkern."""

    forward = _methods.max_pooling("max_pool2d")


class MaxPool3d(Layer, nn.MaxPool3d):
    """`torch.nn.MaxPool3d` on gradkern."""

    forward = _methods.max_pooling("max_pool3d")


class Softmax(Layer, nn.Softmax):
    """`torch.nn.Softmax` on gradkern."""

    forward = _methods.normalization("softmax")


class LogSoftmax(Layer, nn.LogSoftmax):
    """`torch.nn.LogSoftmax` on gradkern."""

    forward = _methods.normalization("log_softmax")


class Softmax2d(Layer, nn.Softmax2d):
    """`torch.nn.Softmax2d` on gradkern."""

    forward = _methods.softmax2d
