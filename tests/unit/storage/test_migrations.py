"""Format versions, and the upgrade of older records."""

import json

import pytest

from issnet_jax import UserError
from issnet_jax.api import load_config
from issnet_jax.config.values import get_field_defaults
from issnet_jax.stages.run import Run
from issnet_jax.storage.migrations import Format, fill_fingerprint
from issnet_jax.storage.records import read_record, write_record
from issnet_jax.storage.stage_record import StageRecord

THIRD_VERSION = Format(
    upgrades=(lambda r: {"count": r["n"]}, lambda r: {"count": 2 * r["count"]}),
    fill_missing=lambda r: {"unit": "images"} | r,
)


@pytest.mark.parametrize(
    "stored",
    [
        {"format_version": 1, "n": 3},
        {"format_version": 2, "count": 3},
        {"format_version": 3, "count": 6},
    ],
)
def test_read_record_any_earlier_version_is_upgraded(tmp_path, stored):
    (path := tmp_path / "record.json").write_text(json.dumps(stored))
    assert read_record(path, THIRD_VERSION) == {"format_version": 3, "count": 6, "unit": "images"}


def test_read_record_later_version_raises(tmp_path):
    write_record(path := tmp_path / "record.json", THIRD_VERSION, {"count": 6})
    with pytest.raises(UserError, match="format version 3, and this issnet reads up to 1"):
        read_record(path, Format())


def test_fill_fingerprint_unrecorded_fields_have_their_original_values():
    expected = {
        "precision": "float32",
        "finetune.query_concentration": 0.0,
        "student.plain_copies": False,
        "student.n_way": 5,
        "student.n_shot": 5,
        "student.optimizer": "sgd",
        "student.muon_rate": 0.0,
        "seed": 7,
    }
    assert fill_fingerprint({"seed": 7}, get_field_defaults()).items() >= expected.items()


def test_run_on_earlier_small_workdir_keeps_its_teacher_unless_restarted(tmp_path):
    config = load_config("small")
    earlier_fields = {"teacher.steps": 800, "teacher.style_weight": 250.0}
    sizes = {"data.image_size": 64, "data.stored_size": 64}
    StageRecord(tmp_path, "teacher").begin({"seed": 0, **sizes, **earlier_fields})
    resumed, restarted = Run(config, tmp_path), Run(config, tmp_path)
    restarted.discarded_stages = ("teacher",)
    for run in (resumed, restarted):
        run.keep_earlier_teacher()
    expected = earlier_fields | {"teacher.residual": False, "teacher.min_contrast": 0.0}
    assert expected.items() <= resumed.get_fields("teacher").items()
    assert restarted.config.teacher.residual and config.teacher.residual
