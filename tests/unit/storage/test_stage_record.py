import pytest

from issnet_jax.base.errors import UserError
from issnet_jax.storage.migrations import IMPORTS_PREFIX
from issnet_jax.storage.model_loading import open_backbone, open_teacher
from issnet_jax.storage.stage_record import StageRecord
from tests.support.corruption import replace_text


def test_begin_record_without_imports_digest_adopts_it_and_detects_later_edits(tmp_path):
    stage, key = StageRecord(tmp_path, "student"), f"{IMPORTS_PREFIX}mine"
    stage.begin({"seed": 0})
    stage.finish()
    assert not stage.begin({"seed": 0, key: "first"})
    with pytest.raises(UserError, match=f'{key} is "second", but .* started with "first"'):
        stage.begin({"seed": 0, key: "second"})


@pytest.mark.parametrize(
    ("stage", "old", "new"),
    [
        ("student", '"done"', '"dome"'),
        ("student", '"fingerprint": {', '"fingerprint": 1, "x": {'),
        ("student", '"outcome"', '"outcoma"'),
        ("student", '"architecture"', '"architectura"'),
        ("student", '"width": 2', '"width": 3'),
        ("student", '"image_size": 36', '"image_size": 26'),
        ("teacher", '"seed"', '"sead"'),
        ("teacher", '"classes"', '"clasaes"'),
        ("teacher", '"width": 2', '"width": 3'),
    ],
)
def test_open_model_corrupt_stage_record_names_file_and_restart_flag(workdir, stage, old, new):
    replace_text(workdir / stage / "stage.json", old, new)
    with pytest.raises(UserError, match=f"{stage}/stage.json is corrupt.*--restart={stage}"):
        open_teacher(workdir) if stage == "teacher" else open_backbone(workdir, 0, 0)
