"""Stage 2: train the student M."""

import functools
import logging
import math

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from issnet_jax.augment import View
from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import derive_seed
from issnet_jax.config.schema import DataConfig
from issnet_jax.data.loaders import iterate_shuffled_batches
from issnet_jax.data.sources.downloads import get_published_name
from issnet_jax.losses import StudentOutputs
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.backbone import Backbone, compute_weights_digest
from issnet_jax.models.layers import Variables, init_variables
from issnet_jax.models.student import Student
from issnet_jax.registry import load_component
from issnet_jax.runtime import distributed
from issnet_jax.runtime.compilation import warm_up_async
from issnet_jax.stages.objective import build_added_losses, build_objective, uses_teacher
from issnet_jax.stages.run import Run
from issnet_jax.stages.student_batches import build_student_gather, count_copies_per_batch
from issnet_jax.stages.stylized import TeacherOutputs
from issnet_jax.stages.validation_episodes import ValidationEpisodes
from issnet_jax.steps.optimizers import OPTIMIZERS, build_schedule, wrap_with_muon
from issnet_jax.steps.state import TrainState
from issnet_jax.steps.student import StudentInputs, compute_outputs, run_student_step
from issnet_jax.storage.migrations import IMPORTS_PREFIX
from issnet_jax.storage.model_loading import (
    TrainedTeacher,
    needs_repair,
    open_backbone,
    remove_classifier,
)
from issnet_jax.storage.results import archive_results
from issnet_jax.storage.stage_record import INIT_WEIGHTS_KEY, Fingerprint
from issnet_jax.storage.stylized_images import StylizedImages
from issnet_jax.storage.workdir import RESULTS_FILE
from issnet_jax.training.loop import run_training
from issnet_jax.training.monitor import MetricValues
from issnet_jax.training.step_program import StepProgram, TrainingSpec

log = logging.getLogger(__name__)

# A teacher is near chance in this lowest fraction of the range from chance accuracy to 100%.
_WEAK_TEACHER_FRACTION = 0.1


def build_student_view(config: ConfigDict) -> View:
    """Returns the augmentation that `config` applies to the student's images."""
    if not config.student.augment:
        return View()
    return View("crop", jitter=True, flip=True, min_crop_area=config.student.min_crop_area)


class StudentStage:
    """Trains the student of `run`."""

    def __init__(self, run: Run) -> None:
        self._run, self._config = run, run.config.student
        self._record = run.get_record("student")
        self._objective = build_objective(run.config)
        self._source, self._added_losses = run.data.request_source(), build_added_losses(run.config)
        class_count = len(self._source.dataset.classes)
        if self._added_losses.episodic and class_count < self._added_losses.n_way:
            raise UserError(
                f"Invalid student.n_way={self._added_losses.n_way}: data.source has only "
                f"{class_count} classes."
            )
        validation = run.data.open_validation()
        self._validation = ValidationEpisodes(run, validation) if validation else None
        self._module, self._pretrained_variables = ResNet(self._config.width), {}
        self._program: StepProgram | None = None
        if self._config.init:
            backbone = open_backbone(
                self._config.init, run.image_size, run.stored_size, "student.init"
            )
            if not isinstance(backbone.module, ResNet):
                raise UserError(f"Invalid student.init={self._config.init}: it must be a ResNet.")
            self._module, self._pretrained_variables = backbone.module, backbone.variables

    @property
    def _fingerprint(self) -> Fingerprint:
        run = self._run
        variables = self._pretrained_variables
        weights_digest = compute_weights_digest(variables) if variables else None
        fingerprint = {**run.shared_fingerprint, INIT_WEIGHTS_KEY: weights_digest}
        for name in self._added_losses.losses:
            fingerprint[f"the code of {name}"] = load_component(name).code_version
            if imports_digest := load_component(name).imports_digest:
                fingerprint[f"{IMPORTS_PREFIX}{name}"] = imports_digest
        return fingerprint | run.get_fields("student") | run.data.source_fingerprint

    def validate_workdir(self) -> None:
        """Raises a `UserError` if the workdir's student was started with another config."""
        self._record.validate_fingerprint(self._fingerprint)

    def is_up_to_date(self) -> bool:
        """Returns whether training is finished. Raises a `UserError` on a config mismatch."""
        return self._record.is_up_to_date(self._fingerprint)

    def precompile(self) -> None:
        """Starts compiling the student's programs, unless it is trained already."""
        if self._record.is_finished or (self._objective.kl and self._config.teacher_on_crop):
            return
        sizes = len(self._source), self._run.image_size, len(self._source.dataset.classes)
        stylized_images = (
            StylizedImages.create_placeholder(*sizes) if uses_teacher(self._run.config) else None
        )
        training = self.build_training(stylized_images)
        self._program = StepProgram(training)
        warm_up_async(training.create_initial_state)
        if self._validation:
            variables = jax.eval_shape(training.create_initial_state).variables
            self._validation.precompile(self._build_backbone(variables))

    def execute(self, teacher_outputs: TeacherOutputs | None) -> None:
        """Trains or resumes the student. `teacher_outputs` is None if it uses no teacher."""
        inputs = {"the teacher with D_al": teacher_outputs.digest if teacher_outputs else None}
        fingerprint = {**self._fingerprint, **inputs}
        self._record.validate_fingerprint(fingerprint)
        if epochs := self._record.get_exceeded_length(fingerprint):
            self._archive_results(epochs)
        if not self._record.begin(fingerprint, force=needs_repair(self._record)):
            return
        if teacher_outputs and self._objective.kl:
            _warn_if_teacher_is_weak(teacher_outputs.teacher)
        training = (
            self.build_training(teacher_outputs.stylized, teacher_outputs.teacher)
            if teacher_outputs
            else self.build_training()
        )
        run_training(training, self._program)
        self._record.finish(
            checkpoint=str(training.last_checkpoint.relative_to(self._record.directory)),
            backbone=self._build_backbone({}).describe(),
            classes=self._source.dataset.classes,
            papers_source=self._uses_paper_source(),
            papers_data=self._uses_paper_source() and self._uses_paper_styles(),
        )

    def _uses_paper_source(self) -> bool:
        return get_published_name(self._source.dataset) == DataConfig.source

    def _uses_paper_styles(self) -> bool:
        """Returns whether the style domains are the paper's, or the student uses none."""
        if not self._config.stylized:
            return True
        names = {get_published_name(domain.dataset) for domain in self._run.data.request_styles()}
        return names == set(DataConfig.styles)

    @distributed.run_on_primary
    def _archive_results(self, epochs: float) -> None:
        archive_path = self._record.directory / f"results-at-{epochs:.15g}-epochs.json"
        if archive_results(
            self._run.workdir / RESULTS_FILE,
            lambda result: result["model"] == "student",
            archive_path,
        ):
            log.info(f"student: its previous results are archived in {archive_path}.")

    def _build_backbone(self, variables: Variables) -> Backbone:
        sizes = self._run.image_size, self._run.stored_size
        return Backbone(remove_classifier(variables), self._module, *sizes).with_precision(
            self._run.precision
        )

    def _evaluate_validation(self, step: int, variables: Variables) -> MetricValues:
        if not self._validation:
            return {}
        return self._validation.measure_accuracy(self._build_backbone(variables))

    def _create_initial_variables(self, model: Student, seed: int) -> Variables:
        shape = self._run.image_size, self._run.image_size, 3
        variables = init_variables(model, seed, np.zeros((1, *shape), np.float32))
        for collection in variables.keys() & self._pretrained_variables.keys():
            variables[collection]["backbone"] = self._pretrained_variables[collection]
        if not self._added_losses.losses:
            return variables

        def compute_batch_outputs(batch_size: int) -> StudentOutputs:
            images, labels = jnp.zeros((batch_size, *shape)), jnp.zeros(batch_size, "int32")
            return compute_outputs(model, variables, images, labels)[0]

        batch_sizes = filter(None, (self._config.batch_size, count_copies_per_batch(self._config)))
        template = jax.eval_shape(lambda: [compute_batch_outputs(n) for n in batch_sizes])
        return self._added_losses.add_initial_variables(variables, template, seed)

    def build_training(
        self, stylized_images: StylizedImages | None = None, teacher: TrainedTeacher | None = None
    ) -> TrainingSpec:
        """Returns the specification of the student's training.

        `stylized_images` is D_al, if it is used. Only `student.teacher_on_crop` needs `teacher`.
        """
        config, source, image_size = self._config, self._source, self._run.image_size
        seed = derive_seed(self._run.config.seed, "student")
        copy_count = count_copies_per_batch(config)
        step_count = math.ceil(round(config.epochs * len(source) / config.batch_size, 6))
        model = Student(
            len(source.dataset.classes), self._module.clone(precision=self._run.precision)
        )
        schedule = build_schedule(config.schedule, config.learning_rate, step_count)
        optimizer = OPTIMIZERS[config.optimizer](schedule, config.momentum, config.weight_decay)
        if config.muon_rate:
            schedule = build_schedule(config.schedule, config.muon_rate, step_count)
            optimizer = wrap_with_muon(optimizer, schedule, config.momentum)
        teacher = teacher if self._objective.kl and config.teacher_on_crop else None
        gather = build_student_gather(config, source, stylized_images, self._added_losses.episodic)

        def create_initial_state() -> TrainState:
            return TrainState.create(self._create_initial_variables(model, seed), optimizer)

        return TrainingSpec(
            name="student",
            directory=self._record.directory,
            create_initial_state=create_initial_state,
            step=functools.partial(
                run_student_step,
                model=model,
                objective=self._objective,
                optimizer=optimizer,
                view=build_student_view(self._run.config),
                image_size=image_size,
                teacher=teacher.model if teacher else None,
                added=self._added_losses,
                mix_style=config.mix_style,
            ),
            constants=StudentInputs(jax.random.key(seed), teacher.variables if teacher else None),
            iterate_batches=functools.partial(
                iterate_shuffled_batches, np.arange(len(source)), gather, config.batch_size, seed
            ),
            batch_size=copy_count or config.batch_size,
            steps=step_count,
            checkpoint_every=config.checkpoint_every,
            evaluate=self._evaluate_validation,
        )


def _warn_if_teacher_is_weak(teacher: TrainedTeacher) -> None:
    chance_accuracy = 100 / len(teacher.classes)
    if teacher.accuracy < chance_accuracy + _WEAK_TEACHER_FRACTION * (100 - chance_accuracy):
        log.warning(
            f"Warning: the teacher is near chance ({teacher.accuracy:.1f}% on held-out images, "
            f"where chance is {chance_accuracy:.1f}%), and the KL term will degrade the student. "
            "Raise teacher.classifier_steps, or set student.objective=bsr."
        )
