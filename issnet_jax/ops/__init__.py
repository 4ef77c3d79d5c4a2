"""The array operations whose fastest implementation depends on the platform.

Each function has one meaning everywhere. Its implementation, from `cpu/` or `accelerator/`, is
selected when the program is lowered, by the platform that it is lowered for.
"""

from issnet_jax.ops.activation import relu
from issnet_jax.ops.attention import attend
from issnet_jax.ops.convolution import convolve
from issnet_jax.ops.dispatch import insert_cpu_barrier
from issnet_jax.ops.linalg import solve
from issnet_jax.ops.padding import reflect_pad
from issnet_jax.ops.pooling import compute_moments, max_pool, mean_pool
from issnet_jax.ops.resampling import resize_boxes
from issnet_jax.ops.window import Window

__all__ = [
    "Window",
    "attend",
    "compute_moments",
    "convolve",
    "insert_cpu_barrier",
    "max_pool",
    "mean_pool",
    "reflect_pad",
    "relu",
    "resize_boxes",
    "solve",
]
