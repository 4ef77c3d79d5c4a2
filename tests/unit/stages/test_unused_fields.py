"""Detection of config fields that have no effect on a run."""

import pytest

from issnet_jax.api import load_config
from issnet_jax.stages.unused_fields import explain_unused_field


@pytest.mark.parametrize(
    ("field", "overrides", "stages", "reason"),
    [
        ("data.root", {"data.drawn": True}, ["teacher"], "data.drawn"),
        ("data.source", {}, ["finetune"], "trains neither"),
        ("student.epochs", {"finetune.model": "resnet18"}, ["finetune"], "finetune.model"),
        ("teacher.steps", {"student.teacher": "other"}, ["student"], "student.teacher"),
        ("student.width", {"student.init": "resnet18"}, ["student"], "student.init"),
        ("finetune.n_way", {"finetune.episodes_file": "e.json"}, ["finetune"], "episodes_file"),
        ("finetune.epochs", {"finetune.methods": "linear"}, ["finetune"], "lacks finetune"),
    ],
)
def test_explain_unused_field_returns_reason_only_if_unused(field, overrides, stages, reason):
    assert reason in explain_unused_field(field, load_config("paper", overrides), stages)
    assert explain_unused_field(field, load_config("paper"), ["student", "finetune"]) is None
