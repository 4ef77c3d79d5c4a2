"""Stage 2: cross-domain distilled consistency learning (section 2.2)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from issnet_jax.augment import View
from issnet_jax.losses import Metrics, StudentObjective, StudentOutputs
from issnet_jax.models.layers import Variables
from issnet_jax.models.student import Student
from issnet_jax.models.teacher import Teacher
from issnet_jax.steps.added_losses import NO_ADDED_LOSSES, AddedLosses
from issnet_jax.steps.mix_style import mix_block_styles
from issnet_jax.steps.state import Batch, ForwardResult, TrainState, apply_gradient_step


class StudentInputs(NamedTuple):
    """The constants of a step: the augmentation's base key and the teacher's weights."""

    key: Array
    teacher_variables: Variables | None = None


def sample_views(
    batch: Batch, key: Array, step: Array | int, view: View, image_size: int
) -> list[Array]:
    """Returns `view` applied to "images" in `batch` and, if present, to "stylized".

    The randomness derives from `key` and `step`. The results are squares of `image_size`.
    """
    keys = jax.random.split(jax.random.fold_in(key, step))
    pairs = zip(("images", "stylized"), keys, strict=True)
    return [view(batch[name], key, image_size) for name, key in pairs if name in batch]


def run_student_step(
    state: TrainState,
    batch: Batch,
    constants: StudentInputs,
    *,
    model: Student,
    objective: StudentObjective,
    optimizer: optax.GradientTransformation,
    view: View,
    image_size: int,
    teacher: Teacher | None = None,
    added: AddedLosses = NO_ADDED_LOSSES,
    mix_style: float = 0.0,
) -> tuple[TrainState, Metrics]:
    """Takes one gradient step on eq. 5, and returns the new state and the metrics.

    Args:
        state: The student's training state.
        batch: "images" and "labels" from D_sl. Optionally "teacher_logits", and "stylized" from
            D_al: one copy of the first image in each equal group of consecutive images.
        constants: The base key, and the variables of `teacher`.
        model: The student network.
        objective: The loss function.
        optimizer: The optimizer that initialized `state`.
        view: The augmentation.
        image_size: The height and width of the network's input.
        teacher: If given, P_A is its prediction on the student's view, not "teacher_logits".
        added: The loss terms that extensions add.
        mix_style: The probability of MixStyle at each of its layers.
    """
    # Each stylized copy is concatenated to its own group of images, and so stays on their device.
    group_count = len(batch.get("stylized", batch["images"]))
    group_size = len(batch["images"]) // group_count
    views = sample_views(batch, constants.key, state.step, view, image_size)
    teacher_logits: Any = batch.get("teacher_logits")
    if teacher is not None and constants.teacher_variables is not None:
        teacher_logits = teacher.apply(
            constants.teacher_variables, views[0], method=Teacher.classify
        )
    images = jnp.concatenate(
        [x.reshape(group_count, -1, image_size, image_size, 3) for x in views], 1
    )
    labels = batch["labels"].reshape(group_count, group_size)
    labels = jnp.concatenate([labels, labels[:, :1]][: len(views)], 1).ravel()
    images = jax.lax.collapse(images, 0, 2)
    # `sample_views` uses the keys at indices 0 and 1.
    added_key, mix_key = jax.random.split(jax.random.fold_in(constants.key, state.step), 4)[2:]

    def compute_loss(variables: Variables) -> ForwardResult:
        with mix_block_styles(mix_key, mix_style):
            outputs, updated = compute_outputs(model, variables, images, labels)
        grouped = jax.tree.map(lambda x: x.reshape(group_count, -1, *x.shape[1:]), outputs)
        parts = [jax.tree.map(lambda x: jax.lax.collapse(x[:, :group_size], 0, 2), grouped)]
        if "stylized" in batch:
            parts.append(jax.tree.map(lambda x: x[:, -1], grouped))
        metrics = objective(parts, teacher_logits)
        added_metrics, batch_stats = added({**variables, **updated}, parts, added_key)
        loss = sum(added_metrics.values(), metrics["loss"])
        return {**added_metrics, **metrics, "loss": loss}, {"batch_stats": batch_stats}

    return apply_gradient_step(state, compute_loss, optimizer)


def compute_outputs(
    model: Student, variables: Variables, images: Array, labels: Array
) -> tuple[StudentOutputs, Variables]:
    """Applies `model` with `variables` to `images` in training mode.

    Returns the outputs, which include `labels`, and the updated `batch_stats` collection.
    """
    (features, logits), updated = model.apply(
        variables, images, train=True, mutable=["batch_stats", "intermediates"]
    )
    maps = tuple(jax.tree.leaves(updated.pop("intermediates")))
    return StudentOutputs(features, logits, labels, maps), dict(updated)
