from types import SimpleNamespace

import numpy as np

from issnet_jax.evaluation import evaluator
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.backbone import Backbone


def test_get_features_is_shared_only_by_extractors_with_equal_weights(monkeypatch):
    monkeypatch.setattr(evaluator, "embed_images", lambda extractor, images: object())
    backbone = Backbone({"params": np.ones(2)}, ResNet(), 16, 16)
    instance = evaluator.Evaluator(backbone, {}, None)

    def get_features(weight):
        method = SimpleNamespace(extractor=lambda backbone: (backbone, np.full(2, weight)))
        return instance.get_features(method)

    assert get_features(1) is get_features(1)
    assert get_features(1) is not get_features(2)
