"""The geometry of a convolution or pooling window, and XLA's convolution for such a window."""

from typing import NamedTuple

from jax import Array, lax

LAYOUT = ("NHWC", "HWIO", "NHWC")


class Window(NamedTuple):
    """A square sliding window. The fields are in pixels, and have PyTorch's meanings."""

    size: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def max_tap_offset(self) -> int:
        """The distance in pixels from the first tap to the last, along one axis."""
        return (self.size - 1) * self.dilation

    def count_positions(self, length: int) -> int:
        """Returns the output length along an axis whose input has `length` pixels."""
        return (length + 2 * self.padding - self.max_tap_offset - 1) // self.stride + 1

    def get_transposed(self) -> "Window":
        """Returns the window of the transposed convolution. Requires a stride of 1."""
        return self._replace(padding=self.max_tap_offset - self.padding)


def convolve_with_xla(x: Array, kernel: Array, window: Window) -> Array:
    """Returns XLA's convolution of `x` (NHWC) with `kernel` (HWIO) over `window`."""
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(window.stride,) * 2,
        padding=[(window.padding,) * 2] * 2,
        rhs_dilation=(window.dilation,) * 2,
        dimension_numbers=LAYOUT,
    )
