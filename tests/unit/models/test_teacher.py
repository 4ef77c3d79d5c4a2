import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from issnet_jax.models.layers import init_variables
from issnet_jax.models.teacher import (
    Encoder,
    Teacher,
    compute_color_moments,
    compute_style_moments,
    cross_norm,
    transfer_colors,
)
from tests.support import formulas, inputs


def compute_reference_cross_norm(content, style):
    def compute_std(x):
        return np.sqrt(x.var((1, 2), keepdims=True) + 1e-5)

    centered = content - content.mean((1, 2), keepdims=True)
    return compute_std(style) * centered / compute_std(content) + style.mean((1, 2), keepdims=True)


@pytest.mark.parametrize("content_std", [0, 1])
def test_cross_norm_constant_or_random_content_matches_equation_1(content_std):
    rng = np.random.default_rng(0)
    content, style = rng.normal(1, content_std, (2, 4, 4, 3)), rng.normal(5, 3, (2, 6, 6, 3))
    actual = cross_norm(content.astype(np.float32), compute_style_moments(style.astype(np.float32)))
    assert_allclose(actual, compute_reference_cross_norm(content, style), atol=1e-5)


def test_encoder_with_style_applies_cross_norm_after_every_convolution():
    content, style = inputs.create_pixels(2, 16) / 255, inputs.create_pixels(2, 16, seed=1) / 255
    encoder = Encoder(width=2, blocks=1)
    variables = inputs.create_variables(encoder, content)

    def apply_layer(name, pair, **window):
        weights = variables["params"][name]
        x, s = (formulas.convolve(a, weights["kernel"], **window) + weights["bias"] for a in pair)
        return np.stack([compute_reference_cross_norm(x, s), s])

    pair = formulas.standardize(np.stack([content, style]))
    pair = apply_layer("stem", pair, padding=3, mode="reflect").clip(0)
    for name in ("down1", "down2"):
        pair = apply_layer(name, pair, stride=2, padding=1).clip(0)
    hidden = apply_layer("block1_conv1", pair, padding=2, dilation=2, mode="reflect").clip(0)
    pair += apply_layer("block1_conv2", hidden, padding=1, mode="reflect")

    apply = jax.jit(encoder.apply)
    style_features, style_moments, _ = apply(variables, style)
    assert_allclose(apply(variables, content, style_moments)[0], pair[0], atol=1e-4)
    assert_allclose(style_features, pair[1], atol=1e-4)
    # Passing no style is equivalent to passing the image's own.
    assert_allclose(apply(variables, style, style_moments)[0], style_features, atol=1e-4)


def test_teacher_paper_config_has_edgeconnect_shapes():
    images = jax.ShapeDtypeStruct((1, 224, 224, 3), np.float32)
    (stylized, _, logits), variables = jax.eval_shape(
        Teacher(64, 64, 8, 256).init_with_output, jax.random.key(0), images, images
    )
    kernels = [layer["kernel"].shape for layer in variables["params"]["encoder"].values()]
    expected = [(7, 7, 3, 64), (4, 4, 64, 128), (4, 4, 128, 256)] + 16 * [(3, 3, 256, 256)]
    assert sorted(kernels) == sorted(expected)
    assert (stylized.shape, logits.shape) == (images.shape, (1, 64))


def convert_to_ycbcr(image):
    pixels = np.uint8(np.round(255 * np.asarray(image)))
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"), float).reshape(-1, 3)


def test_transfer_colors_result_has_ycbcr_moments_of_style():
    content, style = inputs.create_pixels(2, 16)[:, None] / np.float32(255)
    style = style * np.float32([0.3, 0.1, 0.2]) + np.float32([0.3, 0.5, 0.4])
    actual = convert_to_ycbcr(transfer_colors(content, compute_color_moments(style))[0])
    expected = convert_to_ycbcr(style[0])
    assert_allclose([actual.mean(0), actual.std(0)], [expected.mean(0), expected.std(0)], atol=0.3)


def test_transfer_colors_flat_gray_style_gives_gray_image_with_min_contrast():
    content = inputs.create_pixels(1, 16) / np.float32(255)
    style = compute_color_moments(np.full_like(content, 0.5))
    actual = convert_to_ycbcr(transfer_colors(content, style, 0.6)[0])
    luma = convert_to_ycbcr(content[0])[:, 0]
    assert_allclose(actual[:, 0], 127.5 + 0.6 * (luma - luma.mean()), atol=2)
    assert_allclose(actual[:, 1:], 127.5, atol=3.5)


def test_teacher_residual_initial_output_is_near_color_transfer():
    content, style = inputs.create_pixels(4, 16).reshape(2, 2, 16, 16, 3) / np.float32(255)
    style = 0.1 + 0.3 * style
    teacher = Teacher(2, 4, 1, 2, residual=True, min_contrast=0.5)
    variables = init_variables(teacher, 0, content, style)

    def stylize_separately(teacher):
        return teacher.stylize(content, teacher.encode_style(style))

    actual = jax.jit(teacher.apply)(variables, content, style)[0]
    expected = transfer_colors(content, compute_color_moments(style), 0.5)
    assert np.abs(actual - expected).mean() < 0.3 * expected.std()
    separate = jax.jit(lambda v: teacher.apply(v, method=stylize_separately))(variables)
    assert_allclose(separate, actual, atol=1e-5)
