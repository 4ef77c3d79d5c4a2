"""The layers that every model shares, with PyTorch's padding and BatchNorm conventions.

A layer computes in the dtype of its input, and keeps its weights and statistics in float32.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from issnet_jax.ops import Window, convolve, max_pool, reflect_pad

Variables = dict[str, Any]  # a module's collections, such as `params` and `batch_stats`
EPSILON = 1e-5
HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


class Conv(nn.Module):
    """A square convolution of `x`, padded symmetrically so that it divides each side by `stride`.

    The padding is zeros, or a reflection with `reflect`.
    """

    features: int
    kernel_size: int
    stride: int = 1
    dilation: int = 1
    reflect: bool = False
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = HE_NORMAL

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        padding = (self.kernel_size - 1) * self.dilation // 2
        if self.reflect:
            x, padding = reflect_pad(x, padding), 0
        x = convolve(x, kernel, Window(self.kernel_size, self.stride, padding, self.dilation))
        if self.use_bias:
            x += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return x


class UpConv(nn.Module):
    """A 4x4 transposed convolution of `x` with stride 2, as a 2x2 convolution per output phase."""

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        n, height, width, channels = x.shape
        # The phases start equal: unequal ones cause checkerboard artifacts that decay slowly.
        kernel = self.param(
            "kernel",
            lambda key: jnp.tile(HE_NORMAL(key, (2, 2, channels, self.features)), 4),
        )
        phases = convolve(x, kernel, Window(2, padding=1))
        phases = phases.reshape(n, height + 1, width + 1, 2, 2, self.features)
        x = phases.swapaxes(2, 3).reshape(n, 2 * height + 2, 2 * width + 2, self.features)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return x[:, 1:-1, 1:-1] + bias.astype(x.dtype)


class BatchNorm(nn.Module):
    """BatchNorm with an unbiased running variance, as in PyTorch; Flax's own is biased.

    With `train`, it normalizes `x` by the batch statistics and updates the running ones.

    Attributes:
        momentum: The weight of the old running statistics in each update.
        pool: If given, the output is max-pooled over this window.
    """

    momentum: float = 0.9
    pool: Window | None = None

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        channels = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, channels)
        bias = self.param("bias", nn.initializers.zeros, channels)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        running_var = self.variable("batch_stats", "var", jnp.ones, channels)
        if not train:
            gain = scale * jax.lax.rsqrt(running_var.value + EPSILON)
            return ((self._pool_input(x, scale) - running_mean.value) * gain + bias).astype(x.dtype)

        samples = x.reshape(-1, *channels).astype(jnp.float32)
        if len(samples) < 2:
            raise ValueError(f"Invalid x.shape={x.shape}: BatchNorm needs >= 2 values per channel.")
        # As in Flax's own, neither the forward nor the backward pass makes a centered copy.
        mean = samples.mean(0)
        variance = jnp.maximum(jnp.square(samples).mean(0) - jnp.square(mean), 0)
        gain = scale * jax.lax.rsqrt(variance + EPSILON)
        if not self.is_initializing():
            unbiased = variance * len(samples) / (len(samples) - 1)
            running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
            running_var.value += (1 - self.momentum) * (unbiased - running_var.value)
        return (self._pool_input(x, scale) * gain + (bias - mean * gain)).astype(x.dtype)

    def _pool_input(self, x: Array, scale: Array) -> Array:
        """Pools before the affine map, which then runs on fewer pixels.

        The map is monotonic: it takes its maximum at the minimum of `x` where `scale` < 0.
        """
        if self.pool is None:
            return x
        sign = jnp.where(scale < 0, -1, 1).astype(x.dtype)
        return sign * max_pool(sign * x, self.pool)


def standardize_images(images: Array, precision: str) -> Array:
    """Returns RGB `images` in [0, 1], normalized by ImageNet's statistics, as `precision`."""
    mean, std = jnp.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    return ((images - mean) / std).astype(precision)


def init_variables(module: nn.Module, seed: int, *inputs: Any) -> Variables:
    """Returns the initial variables of `module` for `seed` and the example `inputs`.

    The initialization is compiled, which eliminates the forward pass.
    """
    # The default generator takes a second or so to compile for each kernel.
    return dict(jax.jit(module.init)(jax.random.key(seed, impl="rbg"), *inputs))
