"""Scaled dot-product attention, on every platform."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from issnet_jax import tuning


def _compute_attention_with_matmuls(query: Array, key: Array, value: Array) -> Array:
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    scores = jnp.matmul(query / query.shape[-1] ** 0.5, key.mT, preferred_element_type="float32")
    return (jax.nn.softmax(scores).astype(value.dtype) @ value).swapaxes(1, 2)


@jax.custom_jvp
def _compute_fused_attention(query: Array, key: Array, value: Array) -> Array:
    """Uses cuDNN's kernel on CUDA, which never writes the scores to memory.

    This cannot be an `Operation`, since JAX must see its custom partitioning before lowering.
    """
    attend_with_cudnn = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
    return lax.platform_dependent(
        query, key, value, cuda=attend_with_cudnn, default=_compute_attention_with_matmuls
    )


_compute_fused_attention.defjvp(
    lambda inputs, tangents: jax.jvp(_compute_attention_with_matmuls, inputs, tangents)
)


def attend(query: Array, key: Array, value: Array) -> Array:
    """Computes attention with a float32 softmax. In bfloat16 on a GPU, inference is fused.

    Args:
        query: [n, query_count, heads, head_width]. The result has this shape and dtype.
        key: [n, key_count, heads, head_width].
        value: The same shape as `key`.
    """
    can_fuse = query.dtype == jnp.bfloat16 and query.shape[1] > 1 and tuning.has_bfloat16_gpu()
    return (_compute_fused_attention if can_fuse else _compute_attention_with_matmuls)(
        query, key, value
    )
