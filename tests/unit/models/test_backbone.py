import jax
import numpy as np
from numpy.testing import assert_allclose

from tests.support import inputs
from tests.support.resnet_finetune import create_resnet_finetune


def test_compute_features_in_batches_partial_last_batch_matches_features(monkeypatch):
    monkeypatch.setattr("issnet_jax.models.backbone.select_image_batch_size", lambda size: 3)
    backbone, images = (
        create_resnet_finetune().backbone,
        inputs.create_pixels(7, 36) / np.float32(255),
    )
    expected, actual = (
        jax.jit(f)(images) for f in (backbone.features, backbone.compute_features_in_batches)
    )
    assert_allclose(actual, expected, atol=1e-5)
