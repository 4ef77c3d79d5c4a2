"""A teacher that outputs flat or saturated images stops the run."""

import jax
import numpy as np
import pytest

from issnet_jax.models.layers import init_variables
from issnet_jax.models.teacher import Decoder
from issnet_jax.stages import teacher as teacher_stage
from issnet_jax.steps.collapse import measure_collapse
from tests.support import inputs
from tests.support.runs import load_metrics

PHOTOS = inputs.create_pixels(4, 16) / 255
BINARY = np.round(PHOTOS)
FLAT = np.broadcast_to([0.2, 0.5, 0.7], PHOTOS.shape)


@pytest.mark.parametrize(
    ("stylized", "content", "styles", "expected"),
    [
        (PHOTOS, PHOTOS, PHOTOS, 0),
        (0.5 + PHOTOS / 20, PHOTOS, PHOTOS, 0),
        (FLAT, PHOTOS, PHOTOS, 1),
        (BINARY, PHOTOS, PHOTOS, 1),
        (np.concatenate([PHOTOS[:3], FLAT[:1]]), PHOTOS, PHOTOS, 0.25),
        (BINARY, BINARY, PHOTOS, 0),
        (BINARY, PHOTOS, BINARY, 0),
        (FLAT, PHOTOS, 0.5 + PHOTOS / 20, 0),
    ],
)
def test_measure_collapse_returns_flat_or_saturated_fraction(stylized, content, styles, expected):
    assert measure_collapse(stylized, content, styles) == expected


def test_initial_decoder_stays_in_the_linear_range_of_tanh():
    """The paper-size encoder gives features with a root mean square of about 3."""
    features = np.random.default_rng(0).normal(2, 3, (1, 8, 8, 256)).astype(np.float32)
    variables = init_variables(decoder := Decoder(64), 0, features)
    assert abs(jax.jit(decoder.apply)(variables, features) - 0.5).max() < 0.3


@pytest.fixture
def saturated_decoder(monkeypatch):
    def create_variables(*arguments):
        variables = init_variables(*arguments)
        variables["params"]["decoder"]["output"]["bias"] += 20
        return variables

    monkeypatch.setattr(teacher_stage, "init_variables", create_variables)


def test_collapse_stops_training_before_the_next_checkpoint(issnet, tmp_path, saturated_decoder):
    fields = "teacher.steps=200", "teacher.checkpoint_every=100"
    assert "The teacher has collapsed at step 26" in issnet(tmp_path, *fields, status=1)
    assert load_metrics(tmp_path / "teacher")[0]["collapsed"] == 1
    assert not list(tmp_path.glob("teacher/checkpoints/*"))


def test_collapse_after_a_short_training_writes_no_shard(issnet, tmp_path, saturated_decoder):
    assert f"The teacher in {tmp_path} has collapsed: 100%" in issnet(tmp_path, status=1)
    assert not list(tmp_path.glob("stylized/*.npy"))


def test_collapse_in_stored_shards_stops_run_before_student(issnet, workdir, tmp_path):
    for path in workdir.glob("stylized/images-*.npy"):
        np.save(path, np.full_like(np.load(path), 255))
    output = issnet(tmp_path / "student", f"student.teacher={workdir}", status=1)
    assert f"The teacher in {workdir} has collapsed" in output
    assert not (tmp_path / "student/student").exists()
