"""Stage 1: train the teacher A."""

import functools
import logging
from collections.abc import Callable

import jax
import numpy as np
import optax

from issnet_jax.augment import center_crop
from issnet_jax.base.errors import UserError, round_to_multiple
from issnet_jax.base.files import remove_path, write_atomically
from issnet_jax.base.hashing import derive_rng, derive_seed
from issnet_jax.data.image_cache import Selection
from issnet_jax.data.loaders import Batch, iterate_shuffled_batches, sample_styles
from issnet_jax.losses import TeacherObjective, compute_accuracy
from issnet_jax.models.layers import Variables, init_variables
from issnet_jax.models.teacher import ARCHITECTURE_FIELDS, Teacher
from issnet_jax.reporting.grid import render_style_grid
from issnet_jax.runtime import distributed
from issnet_jax.stages.collapse import CollapseDetector
from issnet_jax.stages.frozen_teacher import FrozenTeacher
from issnet_jax.stages.label_retention import VggExtractor, measure_label_retention
from issnet_jax.stages.run import Run
from issnet_jax.steps.optimizers import build_schedule
from issnet_jax.steps.state import TrainState
from issnet_jax.steps.teacher import run_classifier_step, run_teacher_step
from issnet_jax.storage.model_loading import RANDOM_VGG, compute_vgg_digest, needs_repair, open_vgg
from issnet_jax.storage.stage_record import Fingerprint, describe_difference
from issnet_jax.storage.workdir import GRID_FILE
from issnet_jax.training.loop import run_training
from issnet_jax.training.monitor import MetricValues
from issnet_jax.training.step_program import StepProgram, TrainingSpec

log = logging.getLogger(__name__)

_GRID_ROW_COUNT = 6
# At the learning rate of `small`, a shorter warm-up can saturate the decoder's tanh.
_MIN_WARMUP_STEPS = 40


class TeacherStage:
    """Trains the teacher of `run`: first all its networks jointly, then only the classifier C_A."""

    def __init__(self, run: Run) -> None:
        self._run, self._config = run, run.config.teacher
        self._record = run.get_record("teacher")
        if run.image_size % 4:
            nearest_size = round_to_multiple(run.image_size, 4)
            raise UserError(
                f"Invalid data.image_size={run.image_size}: the teacher needs a multiple of 4. "
                f"Try {nearest_size}."
            )
        self.open_vgg = functools.cache(functools.partial(open_vgg, self._config.vgg))
        self._source = run.data.request_source()
        self._labels = self._source.dataset.labels
        self._style_domains = run.data.request_styles()
        self._architecture = {key: self._config[key] for key in ARCHITECTURE_FIELDS}
        permutation = derive_rng(run.config.seed, "held out").permutation(len(self._source))
        held_out_count = max(int(self._config.held_out * len(permutation)), 1)
        self._held_out_indices, self._training_indices = (
            permutation[:held_out_count],
            permutation[held_out_count:],
        )
        self._programs: dict[str, StepProgram] = {}

    @functools.cached_property
    def _model(self) -> Teacher:
        classes = self._source.dataset.classes
        return Teacher(len(classes), **self._architecture, precision=self._run.precision)

    @functools.cached_property
    def _fingerprint(self) -> Fingerprint:
        run, vgg_digest = self._run, compute_vgg_digest(self._config.vgg)
        fingerprint = {**run.shared_fingerprint, "the VGG": vgg_digest} | run.get_fields("teacher")
        if vgg_digest:  # the digest identifies the file, so its path may differ between machines
            fingerprint["teacher.vgg"] = self._record.fingerprint.get(
                "teacher.vgg", self._config.vgg
            )
        return fingerprint | run.data.source_fingerprint | run.data.styles_fingerprint

    def validate_workdir(self, *, keeps_stylized: bool) -> None:
        """Raises a `UserError` if the workdir's teacher was started with another config.

        With `keeps_stylized`, an existing D_al is kept, so `teacher.steps` cannot increase.
        """
        self._record.validate_fingerprint(self._fingerprint)
        stylized_record = self._run.get_record("stylized")
        recorded_steps = self._record.get_exceeded_length(self._fingerprint)
        if recorded_steps and keeps_stylized and stylized_record.fingerprint:
            raise stylized_record.create_mismatch_error(
                describe_difference("teacher.steps", self._config.steps, recorded_steps)
            )

    def is_up_to_date(self) -> bool:
        """Returns whether training is finished. Raises a `UserError` on a config mismatch."""
        return self._record.is_up_to_date(self._fingerprint)

    def precompile(self) -> None:
        """Starts compiling the teacher's programs, unless it is trained already."""
        if self._record.is_finished:
            return
        joint_training = self.build_joint_training()
        self._programs[joint_training.name] = StepProgram(joint_training)
        variables = jax.eval_shape(joint_training.create_initial_state).variables
        frozen_teacher = FrozenTeacher(self._model, variables, self._run.image_size)
        frozen_teacher.precompile(self._run.stored_size)
        if self._config.classifier_steps:
            classifier_training = self._build_classifier_training(
                lambda: joint_training.create_initial_state().variables
            )
            self._programs[classifier_training.name] = StepProgram(classifier_training)

    def execute(self) -> None:
        """Trains or resumes the teacher, unless it is finished."""
        if self._record.get_exceeded_length(self._fingerprint):
            # C_A's separate training starts from the last joint step, so it must be repeated.
            distributed.run_on_primary(remove_path)(self._record.directory / "classifier")
        if not self._record.begin(self._fingerprint, force=needs_repair(self._record)):
            return
        config, (vgg, _) = self._config, self.open_vgg()
        if config.vgg == RANDOM_VGG:
            log.info("teacher: eq. 2 and 3 use seeded random features here, not a pretrained VGG.")
        for name in (*config.perceptual_layers, *config.style_layers):
            if vgg.find_nearest_layer(name) != name:
                log.info(f"teacher: this VGG has no {name}; using {vgg.find_nearest_layer(name)}.")
        training = self.build_joint_training()
        variables = run_training(training, self._programs.get(training.name))
        if self._config.classifier_steps:
            training = self._build_classifier_training(lambda: variables)
            variables = run_training(training, self._programs.get(training.name))
        self._record.finish(
            checkpoint=str(training.last_checkpoint.relative_to(self._record.directory)),
            model=self._architecture,
            classes=self._source.dataset.classes,
            **self._measure_accuracy(variables),
            **self._measure_label_retention(variables),
        )

    def build_joint_training(self) -> TrainingSpec:
        """Returns the specification of the joint training of all the teacher's networks."""
        config, (vgg, vgg_variables) = self._config, self.open_vgg()
        objective = TeacherObjective(
            tuple(map(vgg.find_nearest_layer, config.perceptual_layers)),
            tuple(map(vgg.find_nearest_layer, config.style_layers)),
            config.perceptual_weight,
            config.style_weight,
        )
        optimizer = optax.adam(
            build_schedule(config.schedule, config.learning_rate, config.steps, _MIN_WARMUP_STEPS)
        )
        seed, image_size = derive_seed(self._run.config.seed, "teacher"), self._run.image_size
        blank_image = np.zeros((1, image_size, image_size, 3), np.float32)

        def gather_batch(indices: np.ndarray, rng: np.random.Generator) -> Batch:
            return {
                **self._gather_labeled_batch(indices, rng),
                "styles": sample_styles(self._style_domains, len(indices), rng),
            }

        def evaluate_checkpoint(step: int, variables: Variables) -> MetricValues:
            self._write_grid(step, variables)
            return self._measure_accuracy(variables)

        return TrainingSpec(
            name="teacher",
            directory=self._record.directory,
            create_initial_state=lambda: TrainState.create(
                init_variables(self._model, seed, blank_image, blank_image), optimizer
            ),
            step=functools.partial(
                run_teacher_step,
                model=self._model,
                vgg=vgg.clone(precision=self._run.precision),
                objective=objective,
                optimizer=optimizer,
                image_size=image_size,
            ),
            constants=vgg_variables,
            iterate_batches=functools.partial(
                iterate_shuffled_batches,
                self._training_indices,
                gather_batch,
                config.batch_size,
                seed,
            ),
            batch_size=config.batch_size,
            steps=config.steps,
            checkpoint_every=config.checkpoint_every,
            evaluate=evaluate_checkpoint,
            validate_metrics=CollapseDetector().update,
        )

    def _build_classifier_training(self, get_variables: Callable[[], Variables]) -> TrainingSpec:
        config = self._config
        steps, batch_size = config.classifier_steps, config.classifier_batch_size
        optimizer = optax.adam(build_schedule("cosine", config.classifier_learning_rate, steps))
        seed = derive_seed(self._run.config.seed, "classifier")
        return TrainingSpec(
            name="teacher's classifier",
            directory=self._record.directory / "classifier",
            create_initial_state=lambda: TrainState.create(get_variables(), optimizer),
            step=functools.partial(
                run_classifier_step,
                model=self._model,
                optimizer=optimizer,
                image_size=self._run.image_size,
            ),
            constants=None,
            iterate_batches=functools.partial(
                iterate_shuffled_batches,
                self._training_indices,
                self._gather_labeled_batch,
                batch_size,
                seed,
            ),
            batch_size=batch_size,
            steps=steps,
            checkpoint_every=config.checkpoint_every,
            evaluate=lambda step, variables: self._measure_accuracy(variables),
        )

    def _gather_labeled_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        return {
            "images": Selection(self._source, indices),
            "labels": Selection(self._labels, indices),
        }

    def _measure_accuracy(self, variables: Variables) -> MetricValues:
        """Returns C_A's accuracy on the original and on the stylized held-out images."""
        teacher = FrozenTeacher(self._model, variables, self._run.image_size)
        images, labels = (
            Selection(self._source, self._held_out_indices),
            self._labels[self._held_out_indices],
        )
        styles = sample_styles(self._style_domains, len(images), derive_rng(0, "held-out styles"))
        logits = {
            "held_out_accuracy": teacher.classify(images),
            "held_out_stylized_accuracy": teacher.classify(images, teacher.encode_styles(styles)),
        }
        return {name: float(compute_accuracy(scores, labels)) for name, scores in logits.items()}

    def _measure_label_retention(self, variables: Variables) -> MetricValues:
        if self._config.vgg == RANDOM_VGG:  # its features follow the colors, and not the content
            return {}
        (vgg, vgg_variables), image_size = self.open_vgg(), self._run.image_size
        return measure_label_retention(
            FrozenTeacher(self._model, variables, image_size),
            VggExtractor(vgg_variables, vgg, image_size),
            self._source,
            self._labels,
            self._style_domains,
        )

    def _write_grid(self, step: int, variables: Variables) -> None:
        teacher = FrozenTeacher(self._model, variables, self._run.image_size)
        rng = derive_rng(self._run.config.seed, "grid")
        content = self._source[self._held_out_indices[:_GRID_ROW_COUNT]]
        styles = np.stack([domain[rng.integers(len(domain))] for domain in self._style_domains])
        grid = render_style_grid(
            center_crop(content, self._run.image_size),
            center_crop(styles, self._run.image_size),
            teacher.stylize_grid(content, styles),
        )
        history_path = self._record.directory / "grids" / f"{step:06}.png"
        for path in (
            (history_path, self._run.workdir / GRID_FILE) if distributed.is_primary() else ()
        ):
            with write_atomically(path) as temporary_path:
                grid.save(temporary_path)
