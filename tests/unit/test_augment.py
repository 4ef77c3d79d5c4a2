import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance

from issnet_jax import augment, ops
from issnet_jax.augment import View
from tests.support import inputs

KEY = jax.random.key(0)
PIXELS = inputs.create_pixels(1, 32)[0]
PILLOW_IMAGE = Image.fromarray(PIXELS)


def apply_transform(transform, *arguments):
    """Returns `transform` applied to `PIXELS`, as [height, width, 3] in 0..255."""
    return 255 * transform(PIXELS.transpose(2, 0, 1) / 255, *arguments).transpose(1, 2, 0)


def test_view_default_matches_benchmark_center_crop():
    images = np.random.default_rng(0).integers(256, size=(1, 257, 257, 3), dtype=np.uint8)
    assert_array_equal(
        augment.convert_to_uint8(View()(images, KEY, 224)), images[:, 16:240, 16:240]
    )


def test_view_whole_matches_pillow_resize():
    expected = PILLOW_IMAGE.resize((24, 24), Image.Resampling.BILINEAR)
    assert_allclose(255 * View("whole")(PIXELS[None], KEY, 24)[0], expected, atol=1.1)


@pytest.mark.parametrize("image_size", [12, 40])
def test_resize_boxes_matches_pillow_resize(image_size):
    box = np.array([[4, 8], [24, 16]]) / 32
    expected = PILLOW_IMAGE.resize(
        (image_size, image_size), Image.Resampling.BILINEAR, box=(8, 4, 24, 28)
    )
    resized = ops.resize_boxes(PIXELS.transpose(2, 0, 1)[None] / 255, box[None], image_size)
    assert_allclose(255 * resized[0].transpose(1, 2, 0), expected, atol=1.1)


@pytest.mark.parametrize("factors", [(1.4, 0.6, 1.3), (0.7, 1.4, 0.6)])
def test_jitter_colors_matches_pillow_enhance(factors):
    expected = PILLOW_IMAGE
    enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
    for enhancer, factor in zip(enhancers, factors, strict=True):
        expected = enhancer(expected).enhance(factor)
    # Pillow rounds down after each enhancer.
    assert_allclose(apply_transform(augment.jitter_colors, np.array(factors)), expected, atol=3.5)


def test_rotate_image_matches_pillow_rotate():
    actual = apply_transform(augment.rotate_image, 30.0)
    expected = np.array(PILLOW_IMAGE.rotate(30, Image.Resampling.BILINEAR))
    assert_allclose(actual[6:-6, 6:-6], expected[6:-6, 6:-6], atol=1.1)
    assert not actual[0, 0].any()


def test_sample_crop_box_stays_inside_image_and_spans_area_and_aspect_ranges():
    boxes = np.array(
        jax.vmap(augment.sample_crop_box, (0, None))(jax.random.split(KEY, 2000), 0.08)
    )
    corner, extent = boxes[:, 0], boxes[:, 1]
    area, aspect = extent.prod(1), extent[:, 1] / extent[:, 0]
    assert corner.min() >= 0
    assert (corner + extent).max() <= 1 + 1e-6
    assert_allclose([area.min(), area.max()], [0.08, 1], atol=0.03)
    assert_allclose([aspect.min(), aspect.max()], [3 / 4, 4 / 3], atol=0.01)


def test_view_flip_is_independent_per_image():
    views = np.array(augment.convert_to_uint8(View(flip=True)(np.stack([PIXELS] * 200), KEY, 32)))
    is_unchanged, is_flipped = (
        (views == image).all((1, 2, 3)) for image in (PIXELS, PIXELS[:, ::-1])
    )
    assert (is_unchanged | is_flipped).all()
    assert 70 < is_flipped.sum() < 130
