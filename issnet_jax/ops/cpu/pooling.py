"""Max-pooling that saves the argmax, so that its gradient does not recompute it."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from issnet_jax.ops import sliding
from issnet_jax.ops.window import Window


def compute_max_and_argmax(x: Array, window: Window) -> tuple[Array, Array]:
    """Returns the maximum of `x` in each `window`, and the uint8 index of its first tap."""
    x = sliding.pad_spatial(x, window.padding, -np.inf)
    x = lax.optimization_barrier(x)  # otherwise XLA recomputes the previous layer for every tap
    window = window._replace(padding=0)
    maximum = sliding.compute_max(x, window)
    argmax = jnp.zeros(maximum.shape, jnp.uint8)
    for index, tap in reversed(list(enumerate(sliding.extract_taps(x, window, -np.inf)))):
        argmax = jnp.where(tap == maximum, index, argmax)
    return lax.optimization_barrier((maximum, argmax))


def route_gradient(argmax: Array, grad: Array, shape: tuple[int, ...], window: Window) -> Array:
    """Returns the gradient of the input, which has `shape` and was pooled over `window`.

    `grad` is the gradient of the maxima, and `argmax` their tap indices.
    """
    grad = lax.optimization_barrier(grad)  # otherwise XLA recomputes it for each stride phase
    taps = [jnp.where(argmax == index, grad, 0) for index in range(window.size**2)]
    return sliding.scatter_taps(taps, shape, window)
