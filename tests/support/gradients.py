"""Comparing functions together with their gradients."""

import jax
import jax.numpy as jnp


def evaluate_with_gradients(function, *inputs):
    """Returns the output of `function`, and the gradients of `inputs` for a fixed cotangent."""

    def evaluate(*inputs):
        output, pull_back = jax.vjp(function, *inputs)
        return output, *pull_back(jnp.cos(jnp.arange(output.size)).reshape(output.shape))

    return jax.jit(evaluate)(*inputs)
