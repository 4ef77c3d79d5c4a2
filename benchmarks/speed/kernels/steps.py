"""The package's own steps at the paper's sizes in bfloat16, with abstract arguments."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax

from benchmarks.speed.ours.inputs import VGG19
from issnet_jax.adaptation.finetune import Head, create_finetune_state, finetune_step
from issnet_jax.adaptation.finetune_protocols import resolve_options
from issnet_jax.adaptation.options import FineTuneOptions
from issnet_jax.config import defaults
from issnet_jax.config.values import get_stored_size
from issnet_jax.losses import TeacherObjective
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.backbone import Backbone
from issnet_jax.models.student import Student
from issnet_jax.models.teacher import Teacher
from issnet_jax.stages.objective import build_objective
from issnet_jax.stages.student import build_student_view
from issnet_jax.steps.optimizers import sgd
from issnet_jax.steps.state import TrainState
from issnet_jax.steps.student import StudentInputs, run_student_step
from issnet_jax.steps.teacher import run_teacher_step

_CONFIG, _PRECISION, _CLASS_COUNT, _EPISODE_COUNT = defaults(), "bfloat16", 64, 32
_IMAGE_SIZE = _CONFIG.data.image_size


class Step(NamedTuple):
    """`function(*arguments)` does `unit_count` units of work, each described by `unit`."""

    function: Callable
    arguments: tuple
    unit: str
    unit_count: float


def _describe_array(dtype: str, *shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.dtype(dtype))


def _describe_images(dtype: str, count: int, image_size: int = _IMAGE_SIZE) -> jax.ShapeDtypeStruct:
    return _describe_array(dtype, count, image_size, image_size, 3)


def _describe_variables(module: nn.Module, input_count: int = 1) -> Any:
    images = [_describe_images("float32", 1)] * input_count
    return jax.eval_shape(module.init, jax.random.key(0), *images)


def _describe_state(variables: Any, optimizer: optax.GradientTransformation) -> TrainState:
    return jax.eval_shape(lambda v: TrainState.create(v, optimizer), variables)


def build_finetune_step(image_size: int) -> Step:
    """Returns the step of a stack of episodes at `image_size`, each with its own weights."""
    module, config = ResNet(precision=_PRECISION), _CONFIG.finetune
    backbone = Backbone(_describe_variables(module), module, image_size, image_size)
    options = resolve_options(FineTuneOptions(), backbone)
    head = Head(_describe_array("float32", 512, 5), _describe_array("float32", 5))
    episode = (
        jax.eval_shape(lambda b, h: create_finetune_state(b, h, options), backbone, head),
        _describe_images("float32", config.batch_size, image_size),
        _describe_array("int32", config.batch_size),
    )
    stack = jax.tree.map(lambda x: _describe_array(x.dtype, _EPISODE_COUNT, *x.shape), episode)
    step = jax.vmap(functools.partial(finetune_step, module=module, options=options))
    return Step(step, stack, "one step of one episode", _EPISODE_COUNT)


def build_student_step(*, augment: bool) -> Step:
    """Returns the student's step. Without `augment`, its uint8 images have the network's size."""
    config = defaults()
    config.student.augment, count = augment, config.student.batch_size
    model = Student(_CLASS_COUNT, ResNet(precision=_PRECISION))
    optimizer = sgd(1e-3, config.student.momentum, config.student.weight_decay)
    step = functools.partial(
        run_student_step,
        model=model,
        objective=build_objective(config),
        optimizer=optimizer,
        view=build_student_view(config),
        image_size=_IMAGE_SIZE,
    )
    batch = {
        "images": _describe_images(
            "uint8", count, get_stored_size(config) if augment else _IMAGE_SIZE
        ),
        "stylized": _describe_images("uint8", count),
        "labels": _describe_array("int32", count),
        "teacher_logits": _describe_array("float32", count, _CLASS_COUNT),
    }
    state = _describe_state(_describe_variables(model), optimizer)
    return Step(step, (state, batch, StudentInputs(jax.random.key(0))), "4 images", 2 * count / 4)


def build_teacher_step() -> Step:
    """Returns the teacher's step, with VGG-19."""
    config, optimizer = _CONFIG.teacher, optax.adam(1e-4)
    model = Teacher(_CLASS_COUNT, config.width, config.blocks, config.classifier_width, _PRECISION)
    layers = config.perceptual_layers, config.style_layers
    step = functools.partial(
        run_teacher_step,
        model=model,
        vgg=VGG19.clone(precision=_PRECISION),
        objective=TeacherObjective(*layers, config.perceptual_weight, config.style_weight),
        optimizer=optimizer,
        image_size=_IMAGE_SIZE,
    )
    images = _describe_images("uint8", config.batch_size, get_stored_size(_CONFIG))
    batch = {"images": images, "styles": images, "labels": _describe_array("int32", len(images))}
    state = _describe_state(_describe_variables(model, input_count=2), optimizer)
    return Step(step, (state, batch, _describe_variables(VGG19)), f"a batch of {len(images)}", 1)


STEP_BUILDERS: dict[str, Callable[[], Step]] = {
    "finetune-224": functools.partial(build_finetune_step, 224),
    "finetune-64": functools.partial(build_finetune_step, 64),
    "student-224": functools.partial(build_student_step, augment=False),
    "student-224-augmented": functools.partial(build_student_step, augment=True),
    "teacher-224": build_teacher_step,
}
