"""ReLU, with the gradient that needs the least memory traffic."""

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Returns max(`x`, 0).

    Its gradient is masked by the output, which the next layer saves anyway. `jax.nn.relu` masks by
    the input, which XLA then recomputes from every tensor that was summed into it.
    """
    return jnp.maximum(x, 0)


relu.defjvps(lambda tangent, y, _: jnp.where(y > 0, tangent, 0))
