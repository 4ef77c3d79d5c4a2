"""Smaller programs for the tests' tiny networks, which otherwise take most of the suite's time."""

from issnet_jax import tuning
from issnet_jax.ops.cpu import convolution
from issnet_jax.ops.window import convolve_with_xla

_MAX_NARROW_CHANNELS = 16
_MAX_BATCH_SIZE = 16

convolve_cpu_forms = convolution._convolve_float32
_select_unpatched_batch_size = tuning.select_image_batch_size


def shrink_programs():
    """Selects XLA's own convolution for narrow layers, and pads inference batches less.

    `ops.cpu` still runs in tests that use the `cpu_forms` fixture, at the real layer widths, on 16
    devices and in the demo.
    """

    def convolve(x, kernel, window):
        is_narrow = max(kernel.shape[2:]) <= _MAX_NARROW_CHANNELS
        return (convolve_with_xla if is_narrow else convolve_cpu_forms)(x, kernel, window)

    convolution._convolve_float32 = convolve
    tuning.select_image_batch_size = lambda size: min(
        _select_unpatched_batch_size(size), _MAX_BATCH_SIZE
    )
