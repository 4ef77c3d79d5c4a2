"""The descriptor `windows` and its metric, against NumPy and SciPy."""

import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from issnet_jax import registry
from issnet_jax.adaptation import moments, window_metric
from issnet_jax.adaptation.window_descriptors import WindowExtractor, WindowLayout
from issnet_jax.base.errors import UserError
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.backbone import Backbone
from tests.support import inputs

LAYOUT = WindowLayout((10, 5, 5, 5), 8)  # the first layer has roots of 4 channels
fit_metric = jax.jit(window_metric.fit_window_metric, static_argnums=(0, 3))
apply_metric = jax.jit(window_metric.apply_window_metric, static_argnums=0)


def create_backbone(module, image_size):
    variables = inputs.create_variables(module, np.zeros((1, image_size, image_size, 3)))
    return Backbone(variables, module, image_size, image_size)


def pack_matrices(matrices):
    rows, columns = np.triu_indices(matrices.shape[-1])
    return (matrices * np.sqrt(2 - np.eye(matrices.shape[-1])))[..., rows, columns]


def normalize_last_axis(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def sample_descriptors(count, *, is_homogeneous):
    """Returns random descriptors of `LAYOUT`, and their unpacked roots."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(count, 3, 4, 6)) * np.array([3, 1, 1, 0.3])[:, None]
    roots = factors @ factors.mT
    roots /= np.linalg.norm(roots, axis=(2, 3), keepdims=True)
    probes = rng.normal(size=(count, 1 if is_homogeneous else 2, 8)) * np.ones((2, 1))
    parts = pack_matrices(roots), rng.normal(size=(count, 9, 5)), probes
    return np.float32(np.hstack([normalize_last_axis(x).reshape(count, -1) for x in parts])), roots


def test_window_descriptor_two_views_matches_weighted_covariances_and_means(monkeypatch):
    monkeypatch.setattr(moments, "_SQRT_STEPS", 16)  # enough to reach the true root
    backbone, image = create_backbone(ResNet(2), 64), inputs.create_pixels(1, 64) / np.float32(255)
    extractor = WindowExtractor(backbone, 2)
    images = np.concatenate([image, np.zeros_like(image), np.ones_like(image)])
    descriptors = jax.jit(WindowExtractor.features)(extractor, images)
    assert np.isfinite(descriptors).all()
    layers, probes = extractor.get_layout().split_blocks(descriptors)

    views = np.concatenate([image, image[:, :, ::-1]])
    maps = [np.float64(x) for x in jax.jit(Backbone.features_and_maps)(backbone, views)[1]]

    def build_window(maps, std):
        side = maps.shape[1]
        squared_radii = np.square((np.indices((side, side)) + 0.5) / side - 0.5).sum(0)
        return np.tile(np.exp(-squared_radii / (2 * std**2)).ravel(), 2)

    for index, std in enumerate([0.11, 0.2, np.inf]):
        covariance = np.cov(maps[1].reshape(-1, 4).T, aweights=build_window(maps[1], std))
        expected = normalize_last_axis(pack_matrices(scipy.linalg.sqrtm(covariance).real))
        assert_allclose(layers[1][0, index], expected, atol=5e-3)
    assert_allclose(layers[3][0, 2], normalize_last_axis(maps[3].mean((0, 1, 2))), atol=1e-5)
    windows = [build_window(maps[0], 0.11), (1 - build_window(maps[0], 0.25)) ** 2]
    assert_allclose(probes[0], normalize(windows @ maps[0].reshape(-1, 2)), atol=1e-5)


def test_compute_homogeneity_matches_pairwise_distances():
    rng = np.random.default_rng(0)
    probes = np.float32(rng.normal(size=(6, 1, 8)) + rng.normal(size=(6, 2, 8)))
    distances = cdist(probes[:, 0], probes[:, 1], "sqeuclidean")
    expected = 1 - np.diag(distances).mean() / distances[~np.eye(6, dtype=bool)].mean()
    assert_allclose(jax.jit(window_metric.compute_homogeneity)(probes), expected, rtol=1e-4)


def test_window_metric_five_shots_weights_block_that_separates_classes():
    support, labels = sample_descriptors(15, is_homogeneous=True)[0], np.arange(15) % 3
    support[:, 35:40] = np.eye(5)[labels]  # the second layer, under the middle window
    actual = apply_metric(LAYOUT, fit_metric(LAYOUT, support, labels, 3), support)
    assert actual[:, 35:40].var(0).sum() > 0.9


@pytest.mark.parametrize(("is_homogeneous", "expected_window"), [(True, 2), (False, 0)])
def test_window_metric_one_shot_whitens_roots_and_selects_window(is_homogeneous, expected_window):
    support, roots = sample_descriptors(5, is_homogeneous=is_homogeneous)
    actual = np.asarray(apply_metric(LAYOUT, fit_metric(LAYOUT, support, np.arange(5), 5), support))
    blocks = actual[:, :30].reshape(5, 3, 10)
    assert blocks.var(0).sum(1).argmax() == expected_window
    assert actual.var(0).sum() == pytest.approx(1, abs=0.01)

    mean = roots[:, expected_window].mean(0)
    shrunk = mean + window_metric._SHRINKAGE * np.trace(mean) / 4 * np.eye(4)
    whitening = scipy.linalg.fractional_matrix_power(shrunk, -0.5)
    expected = pack_matrices(whitening @ roots[:, expected_window] @ whitening)
    assert_allclose(normalize(blocks[:, expected_window]), normalize(expected), atol=1e-3)


def test_window_metric_identical_examples_and_unequal_classes_stays_finite():
    support = sample_descriptors(1, is_homogeneous=True)[0].repeat(5, 0)
    for descriptors in (support, np.zeros_like(support)):
        state = fit_metric(LAYOUT, descriptors, np.array([0, 0, 0, 0, 1]), 2)
        assert np.isfinite(apply_metric(LAYOUT, state, descriptors)).all()


@pytest.mark.parametrize(
    ("module", "options", "expected"),
    [
        (ResNet(2), {}, {"views": 8, "descriptor": "windows"}),
        (ResNet(2), {"descriptor": "zooms"}, {"views": 16}),
        (ResNet(2, (2, 1, 1, 1)), {}, {"views": 16}),
    ],
)
def test_best_recorded_settings_name_only_windows_descriptor(module, options, expected):
    variables = jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 32, 32, 3)))
    method = registry.create_method("best", Backbone(variables, module, 32, 32), 2, options)
    assert method.recorded_settings() == expected


def test_window_layout_backbone_with_one_map_raises_user_error():
    module = ResNet(2, (1,))
    variables = jax.eval_shape(module.init, jax.random.key(0), np.zeros((1, 32, 32, 3)))
    with pytest.raises(UserError, match="4 feature maps, and this one has 1"):
        WindowExtractor(Backbone(variables, module, 32, 32), 1).get_layout()
