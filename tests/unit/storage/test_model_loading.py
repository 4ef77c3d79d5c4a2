"""A checkpoint's path as a model."""

import json
import shutil

import jax
import numpy as np
import pytest

from issnet_jax.base.errors import UserError
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.backbone import ADDED_KEY, compute_weights_digest
from issnet_jax.models.student import Student
from issnet_jax.steps.state import TrainState
from issnet_jax.storage.checkpoints import Checkpoints
from issnet_jax.storage.model_loading import open_backbone
from tests.support import inputs
from tests.support.line_fit import OPTIMIZER, list_saved_steps

TRAINED_SIZES, GIVEN_SIZES = (36, 40), (64, 72)


def identify_backbone(model):
    backbone = open_backbone(model, *GIVEN_SIZES)
    sizes = backbone.image_size, backbone.stored_size
    return backbone.module, compute_weights_digest(backbone.variables), sizes


def mark_unfinished(workdir):
    path = workdir / "student/stage.json"
    record = json.loads(path.read_text())
    del record["outcome"]
    path.write_text(json.dumps(record | {"done": False}))


@pytest.fixture(scope="module")
def expected(finished):
    return identify_backbone(finished)


@pytest.fixture(scope="module")
def steps(finished):
    return list_saved_steps(finished / "student")


@pytest.fixture(params=["local", "bucket"])
def root(request, workdir):
    """The directory that contains `workdir`, as a user names it, and its local path."""
    if request.param == "local":
        return str(workdir.parent), workdir.parent
    bucket = request.getfixturevalue("gcs_server").root / "bucket"
    shutil.move(workdir, bucket)
    return "gs://bucket", bucket


def test_open_backbone_checkpoint_path_matches_workdir(root, expected, steps):
    location, directory = root
    assert identify_backbone(f"{location}/copy/student") == expected
    mark_unfinished(directory / "copy")
    for name in ("student", "student/checkpoints/", f"student/checkpoints/{steps[-1]}"):
        assert identify_backbone(f"{location}/copy/{name}") == expected
    module, digest, sizes = identify_backbone(f"{location}/copy/student/checkpoints/{steps[0]}")
    assert (module, sizes) == (expected[0], TRAINED_SIZES)
    assert digest != expected[1]


def test_open_backbone_copied_checkpoint_takes_given_sizes(root, expected, steps):
    location, directory = root
    shutil.copytree(directory / "copy/student/checkpoints", directory / "steps")
    shutil.copytree(directory / f"steps/{steps[-1]}", directory / "best")
    for name in ("best", "steps", f"steps/{steps[-1]}"):
        assert identify_backbone(f"{location}/{name}") == (*expected[:2], GIVEN_SIZES)


def test_open_backbone_deleted_step_lists_available_steps(root, steps):
    location, directory = root
    model = f"{location}/copy/student/checkpoints/{steps[0]}"
    open_backbone(model, 0, 0)  # for a bucket, this caches the step
    shutil.rmtree(directory / f"copy/student/checkpoints/{steps[0]}")
    message = f"Invalid student.init={model}: .* available steps are {steps[1]}\\."
    with pytest.raises(UserError, match=message):
        open_backbone(model, 0, 0, "student.init")


def test_open_backbone_teacher_checkpoint_raises(root):
    for name in ("teacher", "teacher/checkpoints/4", "teacher/classifier/checkpoints"):
        with pytest.raises(UserError, match=f"{name}: this is a teacher's checkpoint"):
            open_backbone(f"{root[0]}/copy/{name}", 0, 0)


def test_open_backbone_before_first_checkpoint_raises(workdir):
    shutil.rmtree(workdir / "student/checkpoints")
    for name in ("student", "student/checkpoints", "student/checkpoints/2"):
        with pytest.raises(UserError, match="no checkpoint has been saved"):
            open_backbone(workdir / name, 0, 0)


def test_open_backbone_corrupt_step_falls_back_only_for_newest(workdir, steps, caplog):
    older, newest = (workdir / f"student/checkpoints/{step}" for step in steps)
    shutil.rmtree(newest / "variables")
    assert identify_backbone(workdir / "student") == identify_backbone(older)
    assert "Falling back to the previous checkpoint" in caplog.text
    with pytest.raises(UserError, match="is missing or corrupt"):
        open_backbone(newest, 0, 0)


def test_open_backbone_relative_or_linked_checkpoint_keeps_trained_sizes(
    workdir, expected, steps, tmp_path, monkeypatch
):
    (tmp_path / "link").symlink_to(workdir / f"student/checkpoints/{steps[-1]}")
    monkeypatch.chdir(workdir / "student/checkpoints")
    for model in (tmp_path / "link", ".", str(steps[-1])):
        assert identify_backbone(model) == expected


def test_open_backbone_workdir_named_student_is_a_workdir(workdir, expected):
    assert identify_backbone(workdir.rename(workdir.with_name("student"))) == expected


def test_open_backbone_checkpoint_restores_other_resnet_and_added_weights(workdir):
    module, images = ResNet(3, (2, 1, 3, 1), bottleneck=True), inputs.create_pixels(1, 36) / 255
    variables = inputs.create_variables(Student(2, module), images)
    variables["params"][ADDED_KEY] = {"relation": {"bias": np.ones(1, np.float32)}}
    state = TrainState.create(variables, OPTIMIZER).replace(step=np.int32(99))
    mark_unfinished(workdir)
    Checkpoints(workdir / "student/checkpoints").save(jax.device_get(state))
    backbone = open_backbone(workdir / "student", 0, 0)
    assert backbone.module == module
    assert backbone.added == {"relation": {"params": {"bias": 1}}}
    assert jax.eval_shape(backbone.features, images).shape == (1, 96)
