import functools

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from issnet_jax.augment import View
from issnet_jax.config import defaults
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.student import Student
from issnet_jax.models.teacher import Teacher
from issnet_jax.stages.objective import build_objective
from issnet_jax.stages.student import build_student_view
from issnet_jax.steps.state import TrainState
from issnet_jax.steps.student import StudentInputs, run_student_step
from issnet_jax.steps.teacher import run_classifier_step
from tests.support import formulas, inputs

IMAGE_SIZE = 36
BATCH = {
    "images": inputs.create_pixels(4, IMAGE_SIZE),
    "stylized": inputs.create_pixels(4, IMAGE_SIZE, seed=1),
    "labels": np.array([0, 1, 2, 0]),
    "teacher_logits": np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32),
}
IMAGES = BATCH["images"] / np.float32(255)
STUDENT, TEACHER, OPTIMIZER = Student(3, ResNet(2)), Teacher(3, 2, 1, 2), optax.sgd(0.1)


def build_student_step(**options):
    settings = {"model": STUDENT, "objective": build_objective(defaults()), "optimizer": OPTIMIZER}
    step = jax.jit(functools.partial(run_student_step, **settings | options, image_size=IMAGE_SIZE))
    return step, TrainState.create(inputs.create_variables(STUDENT, IMAGES), OPTIMIZER)


@pytest.mark.parametrize(("teacher_on_crop", "group_size"), [(False, 1), (True, 2)])
def test_student_step_metrics_match_reference_formulas(teacher_on_crop, group_size):
    teacher_variables = inputs.create_variables(TEACHER, IMAGES, IMAGES)
    step, state = build_student_step(view=View(), teacher=TEACHER if teacher_on_crop else None)
    batch = {**BATCH, "stylized": BATCH["stylized"][::group_size]}
    _, metrics = step(state, batch, StudentInputs(jax.random.key(0), teacher_variables))

    all_images = np.concatenate([batch["images"], batch["stylized"]]) / 255
    forward = jax.jit(functools.partial(STUDENT.apply, train=True, mutable=["batch_stats"]))
    (features, logits), _ = jax.device_get(forward(state.variables, all_images))
    teacher_logits = BATCH["teacher_logits"]
    if teacher_on_crop:
        classify = jax.jit(functools.partial(TEACHER.apply, method="classify"))
        teacher_logits = classify(teacher_variables, IMAGES)
    kl = formulas.kl_divergence(formulas.softmax(teacher_logits), formulas.softmax(logits[:4]))
    labels = np.concatenate([BATCH["labels"], BATCH["labels"][::group_size]])
    ce = formulas.cross_entropy(logits, labels) * len(labels) / 4
    actual = [metrics[name] for name in ("kl", "ce", "spectral")]
    assert_allclose(actual, [kl, ce, (features**2).sum()], rtol=1e-3)


def test_student_step_augmentation_depends_on_step_count():
    step, state = build_student_step(view=build_student_view(defaults()))
    constants = StudentInputs(jax.random.key(0))
    losses = [step(state.replace(step=np.int32(n)), BATCH, constants)[1]["loss"] for n in (0, 0, 1)]
    assert losses[0] == losses[1] != losses[2]


def test_classifier_step_updates_only_classifier():
    optimizer = optax.adam(0.01)
    before = TrainState.create(inputs.create_variables(TEACHER, IMAGES, IMAGES), optimizer)
    step = functools.partial(
        run_classifier_step, model=TEACHER, optimizer=optimizer, image_size=IMAGE_SIZE
    )
    after, _ = jax.jit(step)(before, BATCH)
    is_equal = jax.tree.map(np.array_equal, before.variables["params"], after.variables["params"])
    unchanged = {part: jax.tree.all(leaves) for part, leaves in is_equal.items()}
    assert unchanged == {"encoder": True, "decoder": True, "classifier": False}
