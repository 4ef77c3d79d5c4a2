import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from sklearn.preprocessing import normalize

from issnet_jax.adaptation import descriptors, moments
from issnet_jax.adaptation.descriptors import (
    DescriptorExtractor,
    select_view_count,
)
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.architectures.vit import ViT
from issnet_jax.models.backbone import Backbone
from tests.support import inputs

KEY = jax.random.key(0)


def create_backbone(module, image_size=36):
    return Backbone(
        inputs.create_variables(module, np.zeros((1, image_size, image_size, 3))),
        module,
        image_size,
        image_size,
    )


def compute_descriptors(extractor, images):
    return np.asarray(jax.jit(DescriptorExtractor.features)(extractor, images))


def test_descriptor_single_view_contains_features_and_covariance_roots(monkeypatch):
    monkeypatch.setattr(moments, "_SQRT_STEPS", 16)  # enough to reach the true root
    model, images = create_backbone(ResNet(2), 64), inputs.create_pixels(2, 64) / 255
    features, maps = model.features_and_maps(images)
    actual = np.split(DescriptorExtractor(model, 1).features(images)[1], [16, 19, 22, 32, 42])
    assert_allclose(actual[0], 6**0.5 * normalize(features)[1], atol=1e-5)

    pixels = np.asarray(maps[1][1], np.float64).reshape(64, 4)
    squared_radii = np.square((np.indices((8, 8)) - 3.5) / 8).sum(0).ravel()
    for block, weights, prior in [(3, None, 1), (4, np.exp(-squared_radii / (2 * 0.18**2)), 2)]:
        root = scipy.linalg.sqrtm(np.cov(pixels.T, aweights=weights)).real
        expected = (root * np.sqrt(2 - np.eye(4)))[np.triu_indices(4)] / np.linalg.norm(root)
        assert_allclose(actual[block], prior**0.5 * expected, atol=5e-3)


def test_descriptor_all_views_is_invariant_to_flip():
    image = inputs.create_pixels(1, 16) / np.float32(255)
    assert (
        len({np.asarray(transform(image)).tobytes() for transform in descriptors._VIEW_TRANSFORMS})
        == 16
    )

    images = np.concatenate([image, image[:, :, ::-1]]).repeat(2, 1).repeat(2, 2)
    model = create_backbone(ResNet(2), 32)
    assert_allclose(*compute_descriptors(DescriptorExtractor(model, 16), images), atol=1e-3)
    assert not np.allclose(*compute_descriptors(DescriptorExtractor(model, 1), images), atol=1e-3)


@pytest.mark.parametrize("module", [ResNet(10), ViT(128, 2, 6, 6)], ids=["resnet", "vit"])
def test_descriptor_flat_images_and_wide_maps_gives_finite_blocks_of_declared_sizes(module):
    extractor = DescriptorExtractor(create_backbone(module), 3)
    images = np.stack(
        [np.zeros((36, 36, 3)), np.ones((36, 36, 3)), inputs.create_pixels(1, 36)[0] / 255]
    )
    actual, blocks = compute_descriptors(extractor, images), extractor.list_blocks()
    assert np.isfinite(actual).all()
    assert blocks[-1].size == 64 * 65 // 2
    parts = np.split(actual[2], np.cumsum([size for size, _ in blocks])[:-1])
    assert_allclose([part @ part for part in parts], [prior for _, prior in blocks], rtol=1e-4)


@pytest.mark.parametrize(
    ("module", "image_size", "views"),
    [(ResNet(), 64, 16), (ResNet(), 224, 4), (ResNet(depths=(2,) * 4), 224, 2), (ViT(), 224, 1)],
)
def test_select_view_count_costlier_backbone_returns_fewer_views(module, image_size, views):
    variables = jax.eval_shape(module.init, KEY, np.zeros((1, image_size, image_size, 3)))
    assert select_view_count(Backbone(variables, module, image_size, image_size)) == views
