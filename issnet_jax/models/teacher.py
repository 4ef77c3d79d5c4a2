"""The teacher A of section 2.1: the encoder E_A, the decoder D_A and the classifier C_A.

The encoder and decoder have the shape of EdgeConnect's generator (Nazeri et al., 2019), with
CrossNorm instead of its instance norm. The decoder has no norm: one would erase the style. A
residual teacher also applies CrossNorm to the pixels, and its decoder predicts only a residual.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from issnet_jax.models.layers import EPSILON, BatchNorm, Conv, UpConv, standardize_images
from issnet_jax.ops import compute_moments, mean_pool, relu
from issnet_jax.shapes import FeatureMaps, Images, Logits

# Without a style the residual blocks are not normalized, so they start near the identity.
_SMALL_INIT = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
# The decoder's input is not normalized. With a larger last kernel the first images are noise, and
# the quickest way for Adam to remove that is to saturate the tanh, whose gradient then vanishes.
_OUTPUT_INIT = nn.initializers.variance_scaling(0.001, "fan_in", "normal")
_MAX_BASE_MAGNITUDE = 0.98  # of the tanh's output, where its gradient is still 0.04
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_RGB_TO_LUMA_CHROMA = np.float32([_LUMA, [0, 0, 1] - _LUMA, [1, 0, 0] - _LUMA])

# The fields of the config section `teacher` that `Teacher` takes.
ARCHITECTURE_FIELDS = ("width", "blocks", "classifier_width", "residual", "min_contrast")


class Moments(NamedTuple):
    """The mean and standard deviation of each image and channel, [n, 1, 1, channels]."""

    mean: Array
    std: Array


# One for each of the encoder's convolutions and then, in a residual teacher, one for the pixels.
Style = tuple[Moments, ...]


class Encoding(NamedTuple):
    """The encoder's `features`, the `style` of its input, and its maps at half and full size."""

    features: FeatureMaps
    style: Style
    skip_maps: tuple[FeatureMaps, FeatureMaps]


def compute_style_moments(features: FeatureMaps) -> Moments:
    """Returns the spatial moments of `features`, [n, height, width, channels]."""
    mean, variance = (x[:, None, None] for x in compute_moments(features))
    return Moments(mean, jnp.sqrt(variance + EPSILON))


def cross_norm(content: FeatureMaps, style: Moments) -> FeatureMaps:
    """Returns `content` with the mean and standard deviation of `style` (eq. 1)."""
    moments = compute_style_moments(content)
    return ((content - moments.mean) * (style.std / moments.std) + style.mean).astype(content.dtype)


def compute_color_moments(images: Images) -> Moments:
    """Returns the moments of the luma and the two chroma channels of RGB `images`."""
    return compute_style_moments(_mix_channels(images, _RGB_TO_LUMA_CHROMA))


def transfer_colors(content: Images, style: Moments, min_contrast: float = 0.0) -> Images:
    """Returns CrossNorm of the pixels of `content` to `style`, as RGB clipped to [0, 1].

    `style` is from `compute_color_moments`: in luma and chroma, a gray style gives a gray result
    (Reinhard et al., 2001). The luma keeps at least the fraction `min_contrast` of its standard
    deviation.
    """
    x = _mix_channels(content, _RGB_TO_LUMA_CHROMA)
    min_std = np.array([min_contrast, 0, 0], np.float32) * compute_style_moments(x).std
    x = cross_norm(x, Moments(style.mean, jnp.maximum(style.std, min_std)))
    return _mix_channels(x, np.linalg.inv(_RGB_TO_LUMA_CHROMA)).clip(0, 1)


def _mix_channels(images: Images, matrix: np.ndarray) -> Images:
    return jnp.matmul(images, matrix.T, precision="highest")


class Encoder(nn.Module):
    """E_A: `width` channels in the stem, two downsamplings, and `blocks` residual blocks."""

    width: int
    blocks: int
    precision: str = "float32"

    @nn.compact
    def __call__(self, images: Images, style: Style | None = None) -> Encoding:
        """Returns the features of `images` in `style`, and each layer's moments before CrossNorm.

        If `style` is None, CrossNorm is the identity, and the moments are the style of `images`.
        """
        layer_moments: list[Moments] = []

        def apply_layer(conv: Conv, x: Array) -> Array:
            x = conv(x)
            layer_moments.append(compute_style_moments(x))
            return x if style is None else cross_norm(x, style[len(layer_moments) - 1])

        block_width, x = 4 * self.width, standardize_images(images, self.precision)
        full_map = relu(apply_layer(Conv(self.width, 7, reflect=True, name="stem"), x))
        half_map = relu(apply_layer(Conv(2 * self.width, 4, stride=2, name="down1"), full_map))
        x = relu(apply_layer(Conv(block_width, 4, stride=2, name="down2"), half_map))
        for block in range(1, self.blocks + 1):
            first = Conv(block_width, 3, dilation=2, reflect=True, name=f"block{block}_conv1")
            second = Conv(
                block_width, 3, reflect=True, kernel_init=_SMALL_INIT, name=f"block{block}_conv2"
            )
            x += apply_layer(second, relu(apply_layer(first, x)))
        return Encoding(x, tuple(layer_moments), (half_map, full_map))


class Decoder(nn.Module):
    """D_A: maps the encoder's `features` to RGB images in [0, 1], with sides 4 times as long."""

    width: int

    @nn.compact
    def __call__(
        self,
        features: FeatureMaps,
        skip_maps: tuple[FeatureMaps, ...] = (),
        base_images: Images | None = None,
    ) -> Images:
        """Returns the images for `features`.

        Each of `skip_maps` is added to the output of one upsampling. If `base_images` is given, the
        last convolution computes a residual to them.
        """
        x = features
        for index, width in enumerate([2 * self.width, self.width]):
            x = relu(UpConv(width, name=f"up{index + 1}")(x))
            x = x + skip_maps[index] if skip_maps else x
        x = Conv(3, 7, reflect=True, kernel_init=_OUTPUT_INIT, name="output")(x).astype("float32")
        if base_images is not None:
            x += jnp.arctanh((2 * base_images - 1).clip(-_MAX_BASE_MAGNITUDE, _MAX_BASE_MAGNITUDE))
        return (jnp.tanh(x) + 1) / 2


class Classifier(nn.Module):
    """C_A: maps the encoder's features `x` to logits. With `train`, it uses batch statistics.

    Convolutions precede the pooling, since pooled CrossNorm output is only the style's mean.
    """

    n_classes: int
    width: int

    @nn.compact
    def __call__(self, x: FeatureMaps, *, train: bool) -> Logits:
        for index, (multiplier, stride) in enumerate([(1, 2), (1, 1), (2, 2), (2, 1)], 1):
            x = Conv(multiplier * self.width, 3, stride, use_bias=False, name=f"conv{index}")(x)
            x = relu(BatchNorm(name=f"norm{index}")(x, train=train))
        return nn.Dense(self.n_classes, name="output")(mean_pool(x))


def _interleave_batches(first: Array, second: Array) -> Array:
    """Returns one batch that alternates the two, so that each pair stays on its device."""
    return jax.lax.collapse(jnp.stack([first, second], 1), 0, 2)


def _split_interleaved(interleaved: Array) -> tuple[Array, Array]:
    pairs = interleaved.reshape(-1, 2, *interleaved.shape[1:])
    return pairs[:, 0], pairs[:, 1]


class Teacher(nn.Module):
    """Takes and returns RGB images in [0, 1] whose sides are multiples of 4.

    With `residual`, the decoder has skip connections, and adds to `transfer_colors` of the content
    with `min_contrast`.
    """

    n_classes: int
    width: int
    blocks: int
    classifier_width: int
    precision: str = "float32"
    residual: bool = False
    min_contrast: float = 0.0

    def setup(self) -> None:
        self.encoder = Encoder(self.width, self.blocks, self.precision)
        self.decoder = Decoder(self.width)
        self.classifier = Classifier(self.n_classes, self.classifier_width)

    def __call__(
        self, content: Images, style_images: Images, *, train: bool = False
    ) -> tuple[Images, Logits, Logits]:
        """Returns `content` in the style of `style_images`, and C_A's stylized and plain logits.

        With `train`, C_A uses batch statistics.
        """
        plain = self._encode_unstylized(_interleave_batches(content, style_images))
        style = jax.tree.map(lambda x: _split_interleaved(x)[1], plain.style)
        stylized = self.encoder(content, style)
        logits = self.classifier(
            _interleave_batches(stylized.features, _split_interleaved(plain.features)[0]),
            train=train,
        )
        return self._decode_images(stylized, content, style), *_split_interleaved(logits)

    def encode_style(self, images: Images) -> Style:
        """Returns the moments of `images` at each CrossNorm layer."""
        return self._encode_unstylized(images).style

    def stylize(self, content: Images, style: Style) -> Images:
        """Returns the images `content` in `style`."""
        return self._decode_images(self.encoder(content, style), content, style)

    def classify(
        self, images: Images, style: Style | None = None, *, train: bool = False
    ) -> Logits:
        """Returns C_A's logits for `images` in `style`; those of P_A if `style` is None.

        With `train`, C_A uses batch statistics.
        """
        return self.classifier(self.encoder(images, style).features, train=train)

    def _encode_unstylized(self, images: Images) -> Encoding:
        encoding = self.encoder(images)
        pixel_moments = (compute_color_moments(images),) if self.residual else ()
        return encoding._replace(style=encoding.style + pixel_moments)

    def _decode_images(self, encoding: Encoding, content: Images, style: Style) -> Images:
        if not self.residual:
            return self.decoder(encoding.features)
        base_images = transfer_colors(content, style[-1], self.min_contrast)
        return self.decoder(encoding.features, encoding.skip_maps, base_images)
