"""Times BSR's penalty with its gradient, by the SVD and in closed form.

python -m benchmarks.speed.spectral
"""

import functools

import jax
import numpy as np

from benchmarks.speed.timing import time_repetitions
from issnet_jax.losses import spectral_penalty


def time_penalty(features: jax.Array, closed_form: bool) -> float:
    """Returns the median milliseconds on `features`, in `closed_form` or else by the SVD."""
    penalty = functools.partial(spectral_penalty, closed_form=closed_form)
    value_and_grad = jax.jit(jax.value_and_grad(penalty))
    jax.block_until_ready(value_and_grad(features))
    return 1000 * np.median(
        time_repetitions([(lambda: jax.block_until_ready(value_and_grad(features)), 1)])
    )


if __name__ == "__main__":
    print("| features | SVD, ms | closed form, ms |\n|---|---|---|")
    for batch_size in (16, 128, 1024):
        features = jax.device_put(np.random.default_rng(0).random((batch_size, 512), np.float32))
        svd_time, closed_form_time = time_penalty(features, False), time_penalty(features, True)
        print(f"| {batch_size} x 512 | {svd_time:.2f} | {closed_form_time:.2f} |")
