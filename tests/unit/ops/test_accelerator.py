"""The accelerator implementations in `ops`, against XLA's layers and NumPy."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax import ops
from issnet_jax.ops import resampling
from issnet_jax.ops.window import Window, convolve_with_xla
from tests.support import formulas, inputs
from tests.support.gradients import evaluate_with_gradients

pytestmark = pytest.mark.usefixtures("accelerator_path")


def sample_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_outputs_and_gradients_close(actual, expected, *inputs, atol=3e-4):
    results = (evaluate_with_gradients(function, *inputs) for function in (actual, expected))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5, atol=atol), *results)


def sample_convolution(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation = (int(rng.choice(x)) for x in ([1, 2, 3, 5], [1, 2], [1, 1, 2]))
    window = Window(size, stride, int(rng.integers(size)), dilation)
    spatial_shape = (window.max_tap_offset + rng.integers(1, 12, 2)).tolist()
    return window, (*spatial_shape, int(rng.choice([3, 9]))), int(rng.choice([3, 33]))


CONVOLUTIONS = [
    (Window(7, 2, 3), (21, 18, 3), 4),  # the stem
    (Window(3, 1, 1), (6, 7, 8), 4),  # by rows
    (Window(3, 1, 1), (2, 2, 8), 16),  # by patches
    (Window(3, 2, 1), (7, 8, 8), 4),
    (Window(1, 2), (5, 6, 8), 4),
    (Window(3, dilation=2), (9, 10, 8), 4),
    (Window(7), (9, 17, 8), 3),  # the decoder's output
    *map(sample_convolution, range(6)),
]


@pytest.mark.parametrize(("window", "shape", "out_channels"), CONVOLUTIONS, ids=str)
@pytest.mark.parametrize("kernel_axis", [None, 0], ids=["shared", "stacked"])
def test_convolve_matches_xla(window, shape, out_channels, kernel_axis):
    x = sample_normal(3, 2, *shape)
    kernels = sample_normal(3, window.size, window.size, shape[-1], out_channels)
    actual, expected = (
        jax.vmap(lambda x, kernel, f=f: f(x, kernel, window), (0, kernel_axis))
        for f in (ops.convolve, convolve_with_xla)
    )
    assert_outputs_and_gradients_close(
        actual, expected, x, kernels if kernel_axis == 0 else kernels[0]
    )


def test_convolve_second_derivatives_match_xla():
    def build_kernel_gradient(convolve):
        return jax.grad(lambda k, x: jnp.sin(convolve(x, k, Window(3, 1, 1))).sum())

    inputs = 0.1 * sample_normal(3, 3, 2, 2), sample_normal(1, 4, 4, 2)
    assert_outputs_and_gradients_close(
        build_kernel_gradient(ops.convolve), build_kernel_gradient(convolve_with_xla), *inputs
    )


@pytest.mark.parametrize("window", [Window(3, 2, 1), Window(2, 2), Window(3, 1, 1)], ids=str)
@pytest.mark.parametrize("shape", [(2, 8, 8, 3), (1, 9, 11, 2)])
def test_max_pool_with_ties_matches_xla(window, shape):
    size, stride, padding, _ = window
    assert_outputs_and_gradients_close(
        lambda x: ops.max_pool(x, window),
        lambda x: nn.max_pool(x, (size, size), (stride, stride), [(padding, padding)] * 2),
        np.round(sample_normal(*shape)) - 3,
        atol=1e-6,
    )


@pytest.mark.parametrize(("height", "padding"), [(5, 1), (4, 3), (2, 3)])
def test_reflect_pad_matches_numpy(height, padding):
    assert_outputs_and_gradients_close(
        lambda x: ops.reflect_pad(x, padding),
        lambda x: jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)], "reflect"),
        sample_normal(2, height, 6, 3),
        atol=1e-6,
    )


def test_compute_moments_matches_mean_and_variance():
    assert_outputs_and_gradients_close(
        lambda x: jnp.stack(ops.compute_moments(x)),
        lambda x: jnp.stack([x.mean((1, 2)), x.var((1, 2))]),
        3 + sample_normal(2, 5, 6, 3),
        atol=1e-5,
    )


def test_relu_matches_jax():
    assert_outputs_and_gradients_close(ops.relu, jax.nn.relu, np.round(sample_normal(50)), atol=0)


@pytest.mark.parametrize(("dtype", "atol"), [("float32", 1e-5), ("bfloat16", 0.03)])
@pytest.mark.parametrize("query_count", [1, 17])
def test_attend_matches_numpy(query_count, dtype, atol):
    query, key, value = jnp.asarray(sample_normal(3, 2, 17, 3, 64), dtype)
    actual = jax.jit(ops.attend)(query[:, :query_count], key, value)
    query, key, value = (np.asarray(x, np.float64) for x in (query[:, :query_count], key, value))
    weights = formulas.softmax(np.einsum("nqhd,nkhd->nhqk", query, key) / 8)
    assert_allclose(
        np.asarray(actual, float), np.einsum("nhqk,nkhd->nqhd", weights, value), atol=atol
    )


def test_resize_boxes_float16_error_is_below_half_gray_level():
    images = inputs.create_pixels(2, 64).transpose(0, 3, 1, 2) / np.float32(255)
    boxes = np.array([[[0.1, 0.2], [0.3, 0.45]], [[0, 0], [1, 1]]])
    rounded, exact = (
        resampling._resize_boxes(images, boxes, 56, dtype) for dtype in ("float16", "float32")
    )
    assert 0 < abs(rounded - exact).max() < 0.5 / 255
