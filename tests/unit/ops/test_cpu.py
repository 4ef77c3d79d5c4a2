"""The CPU implementations in `ops`, against XLA's layers and NumPy."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax import ops
from issnet_jax.ops.cpu import convolution
from issnet_jax.ops.window import Window, convolve_with_xla
from tests.support import formulas
from tests.support.gradients import evaluate_with_gradients

pytestmark = pytest.mark.usefixtures("cpu_forms")

WINDOWS = [
    Window(3, 1, 1),
    Window(3, 2, 1),
    Window(1, 2, 0),
    Window(7, 2, 3),
    Window(7, 1, 0),
    Window(4, 2, 1),
    Window(2, 1, 1),
    Window(3, 1, 0, dilation=2),
    Window(3, 2, 2, dilation=2),
    Window(5, 1, 2),
]


def assert_convolve_matches_xla(shape, window, out_channels=4):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype(np.float32)
    kernel = rng.normal(size=(window.size, window.size, shape[-1], out_channels)).astype(np.float32)

    actual = evaluate_with_gradients(lambda x, k: ops.convolve(x, k, window), x, kernel)
    expected = evaluate_with_gradients(lambda x, k: convolve_with_xla(x, k, window), x, kernel)

    assert_allclose(actual[0], formulas.convolve(x, kernel, *window[1:]), atol=2e-4)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_allclose(actual_array, expected_array, atol=3e-4)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("shape", [(2, 7, 7, 16), (4, 19, 22, 5)], ids=["small", "large"])
def test_convolve_matches_xla(window, shape, monkeypatch):
    monkeypatch.setattr(convolution, "_MAX_PATCH_BYTES", 40_000)  # splits large maps into groups
    assert_convolve_matches_xla(shape, window)


@pytest.mark.parametrize("seed", range(8))
def test_convolve_random_shape_matches_xla(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation = (int(rng.choice(x)) for x in ([1, 2, 3, 5], [1, 1, 2], [1, 1, 3]))
    window = Window(size, stride, int(rng.integers(size)), dilation)
    spatial_shape = (window.max_tap_offset + rng.integers(1, 14, 2)).tolist()
    shape = (int(rng.integers(1, 4)), *spatial_shape, int(rng.choice([3, 17])))
    assert_convolve_matches_xla(shape, window, out_channels=int(rng.choice([3, 9, 33])))


@pytest.mark.parametrize(("spatial_shape", "stride"), [((2, 2), 1), ((1, 3), 1), ((4, 5), 2)])
def test_convolve_small_map_large_batch_matches_xla(spatial_shape, stride):
    assert_convolve_matches_xla(
        (convolution._MIN_TINY_MAP_BATCH_SIZE, *spatial_shape, 5), Window(3, stride, 1)
    )


def test_convolve_bfloat16_rounds_operands_and_result():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(1, 9, 9, 3)), rng.normal(size=(3, 3, 3, 4)).astype(np.float32)

    def round_to_bfloat16(values):
        return values.astype(jnp.bfloat16).astype(np.float64)

    actual = jax.jit(ops.convolve, static_argnums=2)(x.astype(jnp.bfloat16), kernel, Window(3))
    expected = round_to_bfloat16(formulas.convolve(round_to_bfloat16(x), round_to_bfloat16(kernel)))
    assert (np.asarray(actual, np.float64) == expected).mean() > 0.98


@pytest.mark.parametrize(("spatial_shape", "padding"), [((4, 8), 1), ((9, 14), 1), ((7, 10), 0)])
def test_winograd_whole_and_partial_tiles_match_xla(spatial_shape, padding, monkeypatch):
    monkeypatch.setattr(convolution, "_MIN_WINOGRAD_CHANNELS", 1)
    monkeypatch.setattr(convolution, "_MIN_WINOGRAD_TILES", 1)
    shape, window = (2, *spatial_shape, 3), Window(3, 1, padding)
    assert convolution._should_use_winograd(np.empty(shape), 4, window)
    assert_convolve_matches_xla(shape, window)


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (2, 2, 0)])
@pytest.mark.parametrize("shape", [(2, 8, 8, 3), (1, 9, 11, 2)])
def test_max_pool_with_ties_matches_xla(size, stride, padding, shape):
    x = np.random.default_rng(0).integers(-4, 1, shape).astype(np.float32)
    actual = evaluate_with_gradients(lambda x: ops.max_pool(x, Window(size, stride, padding)), x)
    expected = evaluate_with_gradients(
        lambda x: nn.max_pool(x, (size, size), (stride, stride), [(padding, padding)] * 2), x
    )
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_allclose(actual_array, expected_array, atol=1e-6)
