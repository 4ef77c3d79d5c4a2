"""The cases of stages 1 and 2, through the stages' own data paths and steps."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.speed.cases import Case
from benchmarks.speed.ours.compile_time import measure_compile_time
from benchmarks.speed.ours.inputs import VGG19, create_pixels, create_random_variables, save_inputs
from benchmarks.speed.synthetic_images import create_jpegs, write_dataset
from benchmarks.speed.timing import PreparedCase
from issnet_jax import tuning
from issnet_jax.augment import center_crop
from issnet_jax.models.teacher import Teacher
from issnet_jax.runtime.mesh import replicate_tree
from issnet_jax.stages.frozen_teacher import FrozenTeacher
from issnet_jax.stages.run import Run
from issnet_jax.stages.student import StudentStage, build_student_view
from issnet_jax.stages.teacher import TeacherStage
from issnet_jax.steps.state import TrainState
from issnet_jax.steps.student import sample_views
from issnet_jax.storage.stylized_images import StylizedImages, write_shard
from issnet_jax.training.input_pipeline import iterate_stacks
from issnet_jax.training.step_program import StepProgram, TrainingSpec

_CLASS_COUNT, _IMAGE_COUNT = 64, 256
_MAX_STEPS, _TIMED_DISPATCHES = 10**6, 6
_LOSS_TERMS = ("ce", "kl", "spectral", "perceptual", "style", "loss")


def _create_run(case: Case, config: ConfigDict, directory: Path, image_count: int) -> Run:
    """Returns a run on synthetic images. At 224 px the source has ImageNet's usual size."""
    source = (
        create_jpegs(500, 375)
        if case.image_size == 224
        else create_jpegs(case.image_size, case.image_size)
    )
    write_dataset(directory / "source", image_count, min(image_count, _CLASS_COUNT), source)
    write_dataset(directory / "styles", 16, 1, create_jpegs(case.image_size, case.image_size))
    config.data.update(root=str(directory), source="source", styles=("styles",))
    return Run(config, directory / "run")


def _create_blank_image(case: Case) -> np.ndarray:
    return np.zeros((1, case.image_size, case.image_size, 3), np.float32)


class _StepRunner:
    """Runs steps as the training loop does, reading each dispatch's metrics one dispatch late."""

    def __init__(self, training: TrainingSpec, *inputs: np.ndarray) -> None:
        """Compiles `training`, and runs its first step. `inputs` shape the model's weights."""
        training = dataclasses.replace(training, steps=_MAX_STEPS, checkpoint_every=_MAX_STEPS)
        model, optimizer = (training.step.keywords[name] for name in ("model", "optimizer"))
        self.first_variables = create_random_variables(model, *inputs)
        self.first_batch = {
            name: selection[:] for name, selection in training.sample_batch().items()
        }
        with measure_compile_time() as self._metrics:
            self._program = StepProgram(training)
            self._run_steps = self._program.compiled
        state = TrainState.create(self.first_variables, optimizer)
        self.state, self._constants = replicate_tree(
            (state, training.constants), self._program.mesh
        )
        self._stacks = iterate_stacks(training, self._program, 0)
        self._first_stack = next(self._stacks)
        step_metrics = jax.device_get(self._dispatch(1, self._first_stack[1]))
        self._losses = {name: step_metrics[name][0] for name in _LOSS_TERMS if name in step_metrics}

    def _dispatch(self, step_count: int, batches: dict) -> dict:
        self.state, step_metrics = self._run_steps(
            self.state, batches, self._constants, np.int32(step_count)
        )
        return step_metrics

    def create_prepared_case(self, stem_gradient: jax.Array, batch_size: int) -> PreparedCase:
        """Returns the case, timed per image of `batch_size`.

        Its outputs are the first step's losses and `stem_gradient`.
        """
        stack_size = self._program.steps_per_dispatch
        dispatch_count = 1 if tuning.is_cpu_backend() else _TIMED_DISPATCHES

        def run_dispatches(stacks: Iterator[tuple[int, dict]]) -> None:
            pending_metrics = None
            for stack in itertools.islice(stacks, dispatch_count):
                pending_metrics, _ = self._dispatch(*stack), jax.device_get(pending_metrics)
            jax.block_until_ready(self.state)

        def create_timed_calls(stacks: Iterator[tuple[int, dict]]) -> list:
            return [
                (lambda: run_dispatches(stacks), 1 / (dispatch_count * stack_size * batch_size))
            ]

        outputs = self._losses | {"stem": np.array(stem_gradient)}
        prepared = PreparedCase(outputs, create_timed_calls(self._stacks), self._metrics)
        if not tuning.is_cpu_backend():  # where the loader and the step do not share their cores
            prepared.calls_without_input = create_timed_calls(itertools.repeat(self._first_stack))
        return prepared


def prepare_student(case: Case, config: ConfigDict, directory: Path) -> PreparedCase:
    """Prepares the student `case` with `config`, and saves its inputs in `directory`."""
    if tuning.is_cpu_backend() and case.image_size == 224:
        config.student.batch_size = 16
    run = _create_run(case, config, directory, _IMAGE_COUNT)
    stage = StudentStage(run)
    run.data.decode_images()
    logits = np.random.default_rng(0).standard_normal((_IMAGE_COUNT, _CLASS_COUNT), np.float32)
    write_shard(directory, 0, create_pixels(_IMAGE_COUNT, case.image_size)[:, None], logits)
    training = stage.build_training(StylizedImages.load(directory, _IMAGE_COUNT))
    runner = _StepRunner(training, _create_blank_image(case))

    batch = runner.first_batch
    views = jax.jit(sample_views, static_argnums=(3, 4), compiler_options=tuning.COMPILER_OPTIONS)(
        batch, training.constants.key, 0, build_student_view(config), case.image_size
    )
    save_inputs(
        directory, student=runner.first_variables, **batch | {"images": np.concatenate(views)}
    )
    momentum = runner.state.opt_state[1]["buffer"]
    return runner.create_prepared_case(
        momentum["backbone"]["stem"]["kernel"], config.student.batch_size
    )


def prepare_teacher(case: Case, config: ConfigDict, directory: Path) -> PreparedCase:
    """Prepares the teacher `case` with `config`, and saves its inputs in `directory`."""
    if tuning.is_cpu_backend() and case.image_size == 224:
        config.teacher.batch_size = 1
    config.teacher.schedule = "constant"
    run = _create_run(case, config, directory, _CLASS_COUNT)
    stage = TeacherStage(run)
    run.data.decode_images()
    blank_image = _create_blank_image(case)
    vgg_variables = create_random_variables(VGG19, blank_image)
    stage.open_vgg = lambda: (VGG19, vgg_variables)
    training = stage.build_joint_training()
    runner = _StepRunner(training, blank_image, blank_image)

    batch = runner.first_batch
    views = {name: center_crop(batch[name], case.image_size) for name in ("images", "styles")}
    objective = vars(training.step.keywords["objective"])
    save_inputs(
        directory, teacher=runner.first_variables, vgg=vgg_variables, **batch | views, **objective
    )
    momentum = runner.state.opt_state[0].mu
    return runner.create_prepared_case(
        momentum["encoder"]["stem"]["kernel"], config.teacher.batch_size
    )


def prepare_stylize(case: Case, config: ConfigDict, directory: Path) -> PreparedCase:
    """Prepares the stylization `case` with `config`, and saves its inputs in `directory`.

    It reads source images and writes their copies. Every side is given the styles' statistics.
    """
    devices, batch_size = tuning.plan_image_workers(case.image_size)
    image_count = batch_size * len(devices) * (1 if tuning.is_cpu_backend() else 2)
    run = _create_run(case, config, directory, max(image_count, 16))
    source, teacher_config = run.data.request_source(), config.teacher
    run.data.decode_images()
    model = Teacher(
        _CLASS_COUNT,
        teacher_config.width,
        teacher_config.blocks,
        teacher_config.classifier_width,
        run.precision,
    )
    blank_image = _create_blank_image(case)
    variables, rng = (
        create_random_variables(model, blank_image, blank_image),
        np.random.default_rng(0),
    )
    template = jax.eval_shape(
        lambda: model.apply(variables, blank_image, method=Teacher.encode_style)
    )
    styles = jax.tree.map(lambda x: rng.random((image_count, *x.shape[1:]), np.float32), template)
    frozen, indices = (
        FrozenTeacher(model, jax.device_put(variables), case.image_size),
        np.arange(image_count),
    )
    save_inputs(
        directory,
        teacher=variables,
        images=center_crop(source[indices], case.image_size),
        styles={str(layer): np.stack(moments) for layer, moments in enumerate(styles)},
        batch_size=batch_size,
    )

    def call() -> np.ndarray:
        copies = frozen.stylize(source[indices], styles)
        write_shard(
            directory, 0, copies[:, None], np.zeros((image_count, _CLASS_COUNT), np.float32)
        )
        return copies

    with measure_compile_time() as metrics:
        return PreparedCase({"copies": call() - 127.5}, [(call, 1 / image_count)], metrics)
