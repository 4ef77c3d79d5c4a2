"""The 2D convolution, and its gradients, on every platform."""

from jax import Array

from issnet_jax.ops.accelerator import convolution as accelerator
from issnet_jax.ops.accelerator import matmul_convolution
from issnet_jax.ops.cpu import convolution as cpu
from issnet_jax.ops.dispatch import Operation
from issnet_jax.ops.window import Window

_convolve = Operation(accelerator.convolve, cpu=cpu.convolve, stacked=matmul_convolution.convolve)


def convolve(x: Array, kernel: Array, window: Window) -> Array:
    """Convolves feature maps with a kernel, in the dtype of `x`.

    On an accelerator, `vmap` over `kernel` gives batched matmuls and no grouped convolution.

    Args:
        x: [n, height, width, in_channels].
        kernel: [size, size, in_channels, out_channels], float32.
        window: The size, stride, zero padding and dilation.
    """
    return _convolve.apply_with_vjp(x, kernel, window=window)
