import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax.adaptation.finetune import build_optimizer
from issnet_jax.adaptation.method import predict_labels
from issnet_jax.models.backbone import Backbone
from tests.support import inputs
from tests.support.resnet_finetune import create_resnet_finetune

KEY = jax.random.key(0)


def create_red_blue_images(count, seed):
    labels = np.arange(count) % 2
    colors = np.array([[190, 0, 0], [0, 0, 190]], np.uint8)[labels]
    return inputs.create_pixels(count, 40, seed) // 4 + colors[:, None, None], labels


def test_finetune_with_da_and_lp_classifies_in_both_variants_from_one_fit():
    method = create_resnet_finetune(epochs=10)
    assert [variant.transductive for variant in method.variants()] == [False, True]
    state = jax.jit(method.fit)(*create_red_blue_images(2, 0), KEY)
    queries, labels = create_red_blue_images(30, 1)
    assert jax.jit(predict_labels)(method, state, queries).tolist() == [labels.tolist()] * 2


def test_finetune_head_from_prototypes_starts_at_class_means_and_is_inductive():
    method = create_resnet_finetune(
        epochs=1, augment=False, propagate=False, head_from_prototypes=True
    )
    method = method.replace(options=dataclasses.replace(method.options, learning_rate=0.0))
    (support, labels), (queries, _) = create_red_blue_images(4, 0), create_red_blue_images(6, 1)
    state = jax.jit(method.fit)(support, labels, KEY)

    features = np.array(jax.jit(Backbone.features)(method.backbone, support[:, 2:-2, 2:-2] / 255))
    means = np.array([features[labels == label].mean(0) for label in range(2)])
    assert_allclose(
        state["head"]["kernel"].T, means / np.linalg.norm(means, axis=1)[:, None], atol=1e-5
    )
    score = jax.jit(method.score)
    assert_allclose(score(state, queries[:1]), score(state, queries)[:1], atol=1e-5)


@pytest.mark.parametrize(("backbone_momentum", "expected"), [(False, -0.01), (True, -0.01001)])
def test_build_optimizer_decays_backbone_only_with_backbone_momentum(backbone_momentum, expected):
    options = create_resnet_finetune(backbone_momentum=backbone_momentum).options
    ones, optimizer = {"backbone": np.ones(1), "head": np.ones(1)}, build_optimizer(options)
    updates, _ = optimizer.update(ones, optimizer.init(ones), ones)
    assert_allclose([updates["backbone"], updates["head"]], [[expected], [-0.01001]], rtol=1e-5)
