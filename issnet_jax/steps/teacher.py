"""Stage 1: inter-source style transfer learning (section 2.1)."""

from typing import Any

import jax
import optax

from issnet_jax.augment import preprocess_images
from issnet_jax.losses import Metrics, TeacherObjective, compute_accuracy, cross_entropy
from issnet_jax.models.layers import Variables
from issnet_jax.models.teacher import Teacher
from issnet_jax.models.vgg import VGG
from issnet_jax.steps.collapse import measure_collapse
from issnet_jax.steps.state import Batch, ForwardResult, TrainState, apply_gradient_step


def run_teacher_step(
    state: TrainState,
    batch: Batch,
    vgg_variables: Variables,
    *,
    model: Teacher,
    vgg: VGG,
    objective: TeacherObjective,
    optimizer: optax.GradientTransformation,
    image_size: int,
) -> tuple[TrainState, Metrics]:
    """Takes one gradient step on eq. 4, and returns the new state and the metrics.

    C_A also trains on the unstylized images, which are its inputs in stage 2.

    Args:
        state: The teacher's training state.
        batch: The uint8 content "images", their "labels", and the uint8 "styles".
        vgg_variables: The frozen weights of `vgg`.
        model: The teacher network.
        vgg: The network whose activations the perceptual and style losses compare.
        objective: The loss function.
        optimizer: The optimizer that initialized `state`.
        image_size: The height and width of the center crop.
    """
    content, style, labels = (
        preprocess_images(batch["images"], image_size),
        preprocess_images(batch["styles"], image_size),
        batch["labels"],
    )

    def compute_loss(variables: Variables) -> ForwardResult:
        (stylized, stylized_logits, content_logits), updated = model.apply(
            variables, content, style, train=True, mutable=["batch_stats"]
        )
        ce = (cross_entropy(stylized_logits, labels) + cross_entropy(content_logits, labels)) / 2
        activations: list[Any] = [vgg.apply(vgg_variables, x) for x in (content, style, stylized)]
        return {
            **objective(ce, *activations),
            "collapsed": measure_collapse(stylized, content, style),
            "accuracy": compute_accuracy(content_logits, labels),
            "stylized_accuracy": compute_accuracy(stylized_logits, labels),
        }, updated

    return apply_gradient_step(state, compute_loss, optimizer)


def run_classifier_step(
    state: TrainState,
    batch: Batch,
    constants: None = None,
    *,
    model: Teacher,
    optimizer: optax.GradientTransformation,
    image_size: int,
) -> tuple[TrainState, Metrics]:
    """Takes one gradient step on C_A alone, and returns the new state and the metrics.

    The stylizer is frozen, and no VGG is needed.

    Args:
        state: The teacher's training state.
        batch: The unstylized uint8 "images" and their "labels".
        constants: Unused; the training loop passes it to every step.
        model: The teacher network.
        optimizer: The optimizer that initialized `state`.
        image_size: The height and width of the center crop.
    """

    def compute_loss(variables: Variables) -> ForwardResult:
        params = variables["params"]
        params = {**jax.lax.stop_gradient(params), "classifier": params["classifier"]}
        logits, updated = model.apply(
            {**variables, "params": params},
            preprocess_images(batch["images"], image_size),
            train=True,
            mutable=["batch_stats"],
            method=Teacher.classify,
        )
        labels = batch["labels"]
        return {
            "loss": cross_entropy(logits, labels),
            "accuracy": compute_accuracy(logits, labels),
        }, updated

    return apply_gradient_step(state, compute_loss, optimizer)
