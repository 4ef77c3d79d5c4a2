"""The residual teacher, and the controls that replace it, through the command."""

import numpy as np

from issnet_jax.storage.model_loading import open_teacher
from tests.support.runs import load_metrics


def load_copies(workdir):
    return np.load(workdir / "stylized/images-00000.npy").astype(float)


def test_residual_teacher_is_restored_and_color_control_pairs_with_its_copies(
    issnet, finished, tmp_path
):
    teacher_workdir, control_workdir = tmp_path / "teacher", tmp_path / "control"
    fields = "teacher.residual=true", "teacher.min_contrast=0.5", "teacher.classifier_steps=0"
    output = issnet(teacher_workdir, "stages=teacher", *fields)
    assert "not measured, since the source has too few images" in output
    model = open_teacher(teacher_workdir).model
    assert (model.residual, model.min_contrast) == (True, 0.5)

    control_fields = f"student.teacher={teacher_workdir}", "stylized.method=color"
    issnet(control_workdir, "stages=student", *control_fields)
    assert len(load_metrics(control_workdir / "student")) == len(load_metrics(finished / "student"))
    # After four steps the residual is small, so both have the same content in the same styles.
    stylized, recolored = load_copies(teacher_workdir), load_copies(control_workdir)
    assert (
        0 < np.abs(stylized - recolored).mean() < 0.3 * np.abs(recolored - recolored[::-1]).mean()
    )
