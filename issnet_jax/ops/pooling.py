"""Max-pooling, and means and variances over the pixels, on every platform."""

import jax
import jax.numpy as jnp
from jax import Array

from issnet_jax.ops import sliding
from issnet_jax.ops.accelerator import pooling as accelerator
from issnet_jax.ops.cpu import pooling as cpu
from issnet_jax.ops.dispatch import Operation, insert_cpu_barrier
from issnet_jax.ops.window import Window

_compute_max_and_argmax = Operation(accelerator.compute_max_and_argmax, cpu.compute_max_and_argmax)
_route_gradient = Operation(accelerator.route_gradient, cpu.route_gradient)


def max_pool(x: Array, window: Window) -> Array:
    """Returns the maximum of each `window` of `x`, [n, height, width, channels].

    Of equal values, the first gets the gradient. `window` must not be dilated.
    """
    shape = x.shape
    pool = jax.custom_vjp(lambda x: sliding.compute_max(x, window))
    pool.defvjp(
        lambda x: _compute_max_and_argmax(x, window=window),
        lambda argmax, grad: (_route_gradient(argmax, grad, shape=shape, window=window),),
    )
    return pool(x)


def mean_pool(x: Array) -> Array:
    """Averages `x`, [n, height, width, channels], to [n, channels] in float32."""
    # On a CPU, the preceding layers run far slower if XLA fuses them into the sum.
    return insert_cpu_barrier(x).mean((1, 2), "float32")


def _compute_moments_in_two_passes(x: Array) -> tuple[Array, Array]:
    """Centers `x` before squaring it.

    A CPU sums sequentially, with errors too large to subtract the squared mean afterwards.
    """
    mean = mean_pool(x)
    return mean, mean_pool(jnp.square(x - mean[:, None, None]))


def _compute_moments_in_one_pass(x: Array) -> tuple[Array, Array]:
    mean = mean_pool(x)
    return mean, jnp.maximum(mean_pool(jnp.square(x.astype("float32"))) - jnp.square(mean), 0)


_compute_moments = Operation(_compute_moments_in_one_pass, _compute_moments_in_two_passes)


@jax.custom_vjp
def compute_moments(x: Array) -> tuple[Array, Array]:
    """Returns the mean and biased variance over the pixels of `x`, each float32 [n, channels]."""
    return _compute_moments(x)


def _compute_moments_forward(x: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    mean, variance = compute_moments(x)
    return (mean, variance), (x, mean)


def _compute_moments_backward(
    residuals: tuple[Array, Array], grads: tuple[Array, Array]
) -> tuple[Array]:
    x, mean = residuals
    mean_grad, variance_grad = (grad[:, None, None] / (x.shape[1] * x.shape[2]) for grad in grads)
    return ((mean_grad + 2 * variance_grad * (x - mean[:, None, None])).astype(x.dtype),)


compute_moments.defvjp(_compute_moments_forward, _compute_moments_backward)
