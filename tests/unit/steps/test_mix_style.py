import jax
import numpy as np
from numpy.testing import assert_allclose

from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.steps.mix_style import mix_block_styles, mix_statistics
from tests.support import inputs

RNG = np.random.default_rng(0)
MAPS = np.float32(RNG.normal(RNG.normal(0, 3, (16, 1, 1, 3)), RNG.uniform(1, 3, 3), (16, 4, 4, 3)))


def standardize_maps(maps):
    return (maps - maps.mean((1, 2), keepdims=True)) / maps.std((1, 2), keepdims=True)


def test_mix_statistics_keeps_content_and_interpolates_moments_toward_one_partner():
    mixed = np.asarray(jax.jit(mix_statistics)(MAPS, jax.random.key(0), 1.0))
    assert_allclose(standardize_maps(mixed), standardize_maps(MAPS), atol=1e-3)
    before, after = (np.hstack([x.mean((1, 2)), x.std((1, 2))]) for x in (MAPS, mixed))
    assert np.abs(after - before).max() > 1
    for own, shift in zip(before, after - before, strict=True):
        offsets = before - own
        weights = (offsets @ shift / (np.square(offsets).sum(1) + 1e-9)).clip(0, 1)
        assert np.abs(weights[:, None] * offsets - shift).max(1).min() < 1e-3


def test_mix_statistics_zero_probability_returns_input():
    assert_allclose(jax.jit(mix_statistics)(MAPS, jax.random.key(0), 0.0), MAPS, atol=1e-5)


def test_mix_block_styles_changes_resnet_only_inside_context():
    images, model = inputs.create_pixels(8, 16) / np.float32(255), ResNet(2)
    variables = inputs.create_variables(model, images)

    @jax.jit
    def compute_features(variables):
        before = model.apply(variables, images)
        with mix_block_styles(jax.random.key(0), 1.0):
            mixed = model.apply(variables, images)
        return before, mixed, model.apply(variables, images)

    before, mixed, after = compute_features(variables)
    assert_allclose(after, before)
    assert not np.allclose(mixed, before, atol=1e-3)
