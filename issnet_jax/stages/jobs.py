"""Plans a config's jobs: one for a run; for a study, each distinct stage is trained once."""

import copy
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from issnet_jax.base.buckets import is_url
from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import compute_digest
from issnet_jax.config.validation import validate_config
from issnet_jax.config.values import get_episode_seed, select_fingerprinted
from issnet_jax.stages.dependencies import get_input_stage
from issnet_jax.stages.objective import select_loss_options
from issnet_jax.storage.workdir import SEED_DIRECTORY_PREFIX

_VARIANT_NAME = re.compile(r"(?!teacher$|teacher-of-)\w[\w.+-]{0,99}")


class Job(NamedTuple):
    """One run, in a workdir of its own.

    Attributes:
        location: The path or URL of the workdir.
        config: Its config, which is not a study.
        trained_stage: In a study, "teacher" or "student" if other jobs may depend on that stage.
        dependency_index: The index of the job that trains its input.
        model_name: Replaces the path `finetune.model` in the results.
    """

    location: str | Path
    config: ConfigDict
    trained_stage: str = ""
    dependency_index: int | None = None
    model_name: str = ""


def resolve_workdir(config: ConfigDict, workdir: str | Path | None) -> str | Path:
    """Returns `workdir` as a path or a gs:// URL; if it is None, the default one of `config`."""
    if is_url(workdir):
        return str(workdir).rstrip("/")
    if "://" in str(workdir):
        raise UserError(f"Invalid workdir {workdir}: expected a local path, or gs://BUCKET/PATH.")
    return Path(workdir).expanduser() if workdir else Path("runs", config.name)


def plan_jobs(config: ConfigDict, location: str | Path) -> list[Job]:
    """Validates `config`, and returns its jobs in `location`, each after the one that it needs."""
    validate_config(config)
    if "study" not in config:
        return [Job(location, config)]
    plan, seeds = _StudyPlan(location), list(dict.fromkeys(config.study.seeds))
    for seed in seeds:
        for variant in build_variant_configs(config, seed):
            if not variant.finetune.model:
                plan.add_trained_variant(variant, seed)
            elif seed == seeds[0]:  # it trains nothing, so other seeds would repeat it
                plan.jobs.append(Job(get_job_location(location, seed, variant.name), variant))
    return plan.jobs


def list_required_jobs(jobs: list[Job], index: int) -> list[int]:
    """Returns `index`, after the indices of the `jobs` that it needs, directly or not."""
    if not 0 <= index < len(jobs):
        raise UserError(
            f"Invalid --job={index}: expected 0 to {len(jobs) - 1}. List them with --jobs."
        )
    dependency_index = jobs[index].dependency_index
    if dependency_index is None:
        return [index]
    return [*list_required_jobs(jobs, dependency_index), index]


def build_variant_configs(study: ConfigDict, seed: int) -> Iterator[ConfigDict]:
    """Yields a validated config for each variant of `study`, which trains with `seed`."""
    if not study.study.variants:
        raise UserError("Invalid study.variants={}: expected at least one variant.")
    for name, apply_variant in study.study.variants.items():
        if not (isinstance(name, str) and _VARIANT_NAME.fullmatch(name)):
            raise UserError(
                f"Invalid name {name!r} in study.variants: it names a directory, so use letters, "
                "digits and . + - _, and neither teacher nor teacher-of-NAME."
            )
        config = ConfigDict(copy.deepcopy({k: v for k, v in study.items() if k != "study"}))
        config.name, config.seed, config.finetune.episode_seed = name, seed, get_episode_seed(study)
        try:
            apply_variant(config)
            validate_config(config)
        except Exception as error:  # it may be the user's own code
            reason = error if isinstance(error, UserError) else repr(error)
            raise UserError(f"Invalid variant {name}: {reason}") from error
        yield config


def get_job_location(study_location: str | Path, seed: int, name: str) -> str | Path:
    """Returns the workdir of the job `name` with `seed`, in the study at `study_location`."""
    location = f"{study_location}/{SEED_DIRECTORY_PREFIX}{seed}/{name}"
    return location if is_url(study_location) else Path(location)


@dataclasses.dataclass
class _StudyPlan:
    location: str | Path
    jobs: list[Job] = dataclasses.field(default_factory=list)
    # The index of the job that trains each teacher and student, by seed and identity.
    trainer_indices: dict[tuple[int, str], int] = dataclasses.field(default_factory=dict)

    def add_trained_variant(self, config: ConfigDict, seed: int) -> None:
        """Adds the jobs for `config`, and points it at the inputs that other jobs train."""
        location, teacher_index = get_job_location(self.location, seed, config.name), None
        teacher_identity, student_identity = _compute_identities(config)
        if (trainer_index := self.trainer_indices.get((seed, student_identity))) is not None:
            if "finetune" in config.stages:
                trainer = self.jobs[trainer_index]
                config.stages, config.finetune.model = ("finetune",), str(trainer.location)
                model_name = f"../{trainer.config.name}"
                self.jobs.append(Job(location, config, "", trainer_index, model_name))
            return
        if get_input_stage(config, "student"):
            if (seed, teacher_identity) not in self.trainer_indices:
                self._add_teacher(config, seed, teacher_identity)
            teacher_index = self.trainer_indices[seed, teacher_identity]
            config.student.teacher = str(self.jobs[teacher_index].location)
        if later_stages := set(config.stages) - {"teacher"}:
            config.stages = ("student", *later_stages - {"student"})
            self.trainer_indices[seed, student_identity] = len(self.jobs)
            self.jobs.append(Job(location, config, "student", teacher_index))

    def _add_teacher(self, config: ConfigDict, seed: int, identity: str) -> None:
        stages = [
            self.jobs[index].trained_stage
            for (job_seed, _), index in self.trainer_indices.items()
            if job_seed == seed
        ]
        name = f"teacher-of-{config.name}" if "teacher" in stages else "teacher"
        config = copy.deepcopy(config)  # with every stage, so that all inputs are checked first
        config.stages = ("teacher", *(stage for stage in config.stages if stage != "teacher"))
        self.trainer_indices[seed, identity] = len(self.jobs)
        self.jobs.append(Job(get_job_location(self.location, seed, name), config, "teacher"))


def _compute_identities(config: ConfigDict) -> tuple[str, str]:
    """Returns digests that are equal for configs with the same teacher, and the same student."""
    data = select_fingerprinted(config, "data")
    teacher_identity = compute_digest(config.seed, config.precision, data, config.teacher.to_dict())
    sections = config.stylized.to_dict(), config.student.to_dict(), select_loss_options(config)
    return teacher_identity, compute_digest(teacher_identity, *sections)
