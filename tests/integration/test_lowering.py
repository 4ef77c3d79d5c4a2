"""Lowering for a GPU or TPU gives that platform's program, whatever the process's backend."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from issnet_jax.adaptation.descriptors import DescriptorExtractor
from issnet_jax.adaptation.linear import Linear
from issnet_jax.config import defaults
from issnet_jax.evaluation.episode_runner import _predict_from_table
from issnet_jax.evaluation.image_episodes import fit_and_score, fit_stack
from issnet_jax.losses import TeacherObjective, spectral_penalty
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.architectures.vit import ViT
from issnet_jax.models.student import Student
from issnet_jax.models.teacher import Teacher
from issnet_jax.models.vgg import VGG
from issnet_jax.ops.dispatch import Operation
from issnet_jax.stages.objective import build_objective
from issnet_jax.stages.student import build_student_view
from issnet_jax.steps.state import TrainState
from issnet_jax.steps.student import StudentInputs, run_student_step
from issnet_jax.steps.teacher import run_teacher_step
from tests.support import inputs
from tests.support.tiny_episodes import (
    BATCH,
    EPISODES,
    HALF,
    IMAGES,
    SIZE,
    SUPPORTS,
    create_finetune,
)


def trace_training_step(step, model, model_inputs, batch, constants, **settings):
    state = TrainState.create(
        inputs.create_variables(model, *model_inputs), optimizer := optax.sgd(0.1)
    )
    step = functools.partial(step, model=model, optimizer=optimizer, image_size=SIZE, **settings)
    return jax.jit(step).trace(state, batch, constants)


def trace_student_step():
    batch, config = {**BATCH, "teacher_logits": np.zeros((6, 2), np.float32)}, defaults()
    model, constants = Student(2, ResNet(2, precision=HALF)), StudentInputs(jax.random.key(0))
    settings = {"objective": build_objective(config), "view": build_student_view(config)}
    return trace_training_step(run_student_step, model, [IMAGES], batch, constants, **settings)


def trace_teacher_step():
    vgg, model = VGG(((2,), (2,)), HALF), Teacher(2, 2, 1, 2, HALF)
    settings = {"vgg": vgg, "objective": TeacherObjective(("relu1_1",), ("relu2_1",), 1, 10)}
    constants = inputs.create_variables(vgg, IMAGES)
    return trace_training_step(
        run_teacher_step, model, [IMAGES, IMAGES], BATCH, constants, **settings
    )


def trace_stacked_episodes():
    return fit_and_score.trace(create_finetune(ResNet(2, precision=HALF)), *EPISODES, SUPPORTS)


def trace_descriptors():
    backbone = create_finetune(ResNet(2, precision=HALF)).backbone
    return jax.jit(DescriptorExtractor.features).trace(DescriptorExtractor(backbone, 3), IMAGES)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(
    "trace", [trace_student_step, trace_teacher_step, trace_stacked_episodes, trace_descriptors]
)
def test_each_program_lowers_with_every_convolution_in_bfloat16(trace, platform):
    traced = trace()
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert set(re.findall(r"stablehlo\.convolution.*x(\w+)>$", program, re.MULTILINE)) == {"bf16"}
    assert set(re.findall(r"_group_count = (\d+)", program)) == {"1"}
    assert "select_and_scatter" not in program
    assert HALF not in {str(leaf.dtype) for leaf in jax.tree.leaves(traced.out_info)}


@pytest.mark.parametrize("module", [ResNet(2), ResNet(2, (1, 2), bottleneck=True)])
def test_stacked_fit_lowers_to_matmuls_only(module):
    method = create_finetune(module, augment=False, protocol="paper")
    traced = jax.jit(fit_stack).trace(method, *EPISODES)
    assert "stablehlo.convolution" not in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_stacked_pretrained_fit_has_no_grouped_convolution():
    """Its prototypes come from weights that all episodes share, by ordinary convolutions."""
    method = create_finetune(ResNet(2), augment=False, protocol="pretrained")
    traced = jax.jit(fit_stack).trace(method, *EPISODES)
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert set(re.findall(r"_group_count = (\d+)", program)) == {"1"}


@pytest.mark.parametrize(
    ("platform", "top_k", "has_svd"), [("cpu", 0, True), ("cuda", 0, False), ("cuda", 2, True)]
)
def test_spectral_penalty_lowers_to_svd_only_on_cpu_or_with_top_k(platform, top_k, has_svd):
    traced = jax.jit(jax.grad(spectral_penalty), static_argnums=1).trace(np.ones((4, 6)), top_k)
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert bool(re.search(r"custom_call @\w+ges[vd]d", program)) == has_svd


@pytest.mark.parametrize(
    ("platform", "expected"), [("cpu", "sine"), ("cuda", "cosine"), ("tpu", "tan")]
)
def test_operation_lowers_the_implementation_of_the_target_platform(platform, expected):
    operation = Operation(jnp.tan, cpu=jnp.sin, cuda=jnp.cos)
    program = jax.jit(operation).trace(1.0).lower(lowering_platforms=(platform,)).as_text()
    assert re.findall(r"hlo\.(sine|cosine|tan) ", program) == [expected]


@pytest.mark.parametrize(("platform", "is_fused"), [("cuda", True), ("cpu", False)])
def test_vit_lowers_to_fused_attention_on_a_gpu(platform, is_fused, monkeypatch):
    """JAX asks the local device for these while it traces."""
    cudnn = "jax._src.cudnn.fused_attention_stablehlo"
    monkeypatch.setattr(f"{cudnn}.check_cudnn_version", lambda: 91500)
    monkeypatch.setattr(f"{cudnn}.check_compute_capability", lambda capability: True)
    monkeypatch.setattr("issnet_jax.tuning.has_bfloat16_gpu", lambda: True)
    module = ViT(64, 3, 4, 5, HALF)
    traced = jax.jit(module.apply).trace(inputs.create_variables(module, IMAGES), IMAGES)
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("__cudnn$fmha" in program) == is_fused


@pytest.mark.parametrize(("platform", "solver"), [("cuda", "cusolver"), ("tpu", "cholesky")])
def test_feature_episodes_lower_to_platform_solver(platform, solver):
    indices = np.zeros((8, 4), np.int32)
    episodes = [indices, indices, indices, indices, np.arange(8)]
    traced = _predict_from_table.trace(Linear(2), np.zeros((9, 16), np.float32), episodes, 4)
    assert solver in traced.lower(lowering_platforms=(platform,)).as_text()
