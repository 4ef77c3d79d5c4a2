"""The image sizes that a config applies to a backbone."""

import pytest

from issnet_jax.api import load_config
from issnet_jax.base.errors import UserError
from issnet_jax.config.image_size import get_requested_image_size
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.backbone import Backbone
from issnet_jax.stages.input_size import apply_requested_sizes
from issnet_jax.stages.jobs import build_variant_configs


def resolve_sizes(config, model="resnet18", model_sizes=(224, 224)):
    requested_sizes = get_requested_image_size(config), config.data.stored_size
    backbone = apply_requested_sizes(Backbone({}, ResNet(), *model_sizes), model, *requested_sizes)
    return backbone.image_size, backbone.stored_size


@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        *((name, {}, (224, 224)) for name in ("paper", "small", "demo", "best:small")),
        ("finetune", {"data.image_size": 224}, (224, 224)),
        ("finetune", {"data.image_size": 112}, (112, 112)),
        ("small", {"data.image_size": 64}, (64, 64)),
        ("finetune", {"data.stored_size": 256}, (224, 256)),
    ],
)
def test_apply_requested_sizes_resizes_pretrained_backbone(name, overrides, expected):
    assert resolve_sizes(load_config(name, overrides)) == expected


def test_apply_requested_sizes_uses_size_of_study_variant():
    study = load_config("study:small")
    study.study.variants = {"preset": lambda c: None, "set": lambda c: c.data.update(image_size=64)}
    assert [resolve_sizes(config) for config in build_variant_configs(study, 0)] == [
        (224, 224),
        (64, 64),
    ]


@pytest.mark.parametrize(
    ("model", "field", "value"),
    [
        ("runs/mine", "data.image_size", 48),
        ("runs/mine", "data.stored_size", 72),
        ("resnet18", "data.stored_size", 72),
    ],
)
def test_apply_requested_sizes_rejects_incompatible_size(model, field, value):
    assert resolve_sizes(load_config("small"), model, (96, 100))[0] == 96
    with pytest.raises(UserError, match=f"Invalid {field}={value}"):
        resolve_sizes(load_config("small", {field: value}), model, (96, 100))
