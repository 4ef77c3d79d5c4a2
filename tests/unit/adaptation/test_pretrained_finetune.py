import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.models.backbone import Backbone
from tests.support import inputs
from tests.support.resnet_finetune import create_resnet_finetune

KEY = jax.random.key(0)


def test_pretrained_finetune_starts_as_prototypes_and_freezes_batch_norm():
    method = create_resnet_finetune(protocol="pretrained", epochs=1, augment=False, propagate=False)
    support, labels = inputs.create_pixels(4, 40), np.array([0, 0, 0, 1])
    images = support[:, 2:-2, 2:-2] / np.float32(255)
    features = jax.jit(Backbone.features)(method.backbone, images)
    logits = jax.jit(method.create_head)(images, labels, KEY)(features)
    scores = Prototypes(2).score(Prototypes(2).fit(features, labels, KEY), features)
    ratios = np.diff(logits) / np.diff(scores)
    assert ratios.min() > 0 and ratios.min() == pytest.approx(ratios.max(), rel=0.01)

    before, after = (
        method.backbone.variables,
        jax.jit(method.fit)(support, labels, KEY)["variables"],
    )
    jax.tree.map(assert_allclose, before["batch_stats"], after["batch_stats"])
    step = abs(after["params"]["stem"]["kernel"] - before["params"]["stem"]["kernel"])
    expected = method.options.learning_rate * method.options.backbone_rate  # Adam's first step
    assert np.median(step) == pytest.approx(expected, rel=0.05)


def test_sample_epoch_any_class_sizes_samples_classes_equally():
    method = create_resnet_finetune(protocol="pretrained")
    assert sorted(method.sample_epoch(np.arange(12) % 2, KEY)) == list(range(12))
    labels = np.repeat([1, 0], [10, 2])
    assert np.bincount(labels[method.sample_epoch(labels, KEY)]).tolist() == [6, 6]
