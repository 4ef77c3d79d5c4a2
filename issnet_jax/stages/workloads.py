"""Estimates the requirements of a run's or a study's jobs, by listing their datasets."""

import collections
from collections.abc import Sequence
from pathlib import Path

from issnet_jax.base.buckets import Mirror, is_local_copy, is_url
from issnet_jax.base.hashing import compute_digest
from issnet_jax.config.values import get_episode_seed
from issnet_jax.data.image_cache import CachedImages
from issnet_jax.stages.dependencies import select_stages
from issnet_jax.stages.finetune import FinetuneStage
from issnet_jax.stages.jobs import Job
from issnet_jax.stages.objective import uses_teacher
from issnet_jax.stages.requirements import (
    Requirements,
    Workload,
    compute_requirements,
    count_image_bytes,
)
from issnet_jax.stages.run import Run
from issnet_jax.stages.validation_episodes import ValidationEpisodes
from issnet_jax.storage.workdir import STAGE_FILE


def estimate_jobs(
    jobs: Sequence[Job], temporary_directory: Path, job_stages: Sequence[set[str]] = ()
) -> Requirements:
    """Returns the requirements of `jobs`, and raises a `UserError` where their data is missing.

    It decodes no image and changes no workdir: synthetic images go into `temporary_directory`.
    `job_stages` has the stages that each job executes, if the caller has already selected them.
    """
    workloads, runs = [], dict[str, Run]()
    job_stages = job_stages or [select_job_stages(job, open_job_records(job)) for job in jobs]
    for job, stages in zip(jobs, job_stages, strict=True):
        config = job.config
        writes_stylized = "teacher" in stages or (
            "student" in stages and uses_teacher(config) and job.dependency_index is None
        )
        # Most jobs of a study read the same data, which is slow to list.
        key = compute_digest(
            [config.data.to_dict(), get_episode_seed(config), config.student.validation_episodes],
            [config.finetune.to_dict() | ({} if job.dependency_index is None else {"model": ""})],
            [sorted(stages), writes_stylized],
        )
        is_new, counts = key not in runs, []
        run = runs.setdefault(key, Run(config, temporary_directory))
        if stages & {"teacher", "student"}:
            source = run.data.request_source()
            counts = [len(source), len(source.dataset.classes)]
        if writes_stylized:
            domain_count = len(run.data.request_styles())
            counts.append(config.stylized.copies or domain_count)
        if is_new:
            _request_episode_images(run, stages, is_independent=job.dependency_index is None)
        workloads.append(Workload(config, stages, *counts))
    images = [images for run in runs.values() for images in run.data.requested_images]
    return compute_requirements(workloads, _measure_datasets(images))


def open_job_records(job: Job) -> Run:
    """Returns a run that can read the stage records of `job`, without locking its workdir."""
    if not is_url(job.location):
        return Run(job.config, Path(job.location))
    mirror = Mirror(str(job.location), "estimate")
    mirror.pull((f"*/{STAGE_FILE}",))
    return Run(job.config, mirror.directory)


def select_job_stages(job: Job, run: Run) -> set[str]:
    """Returns the stages that `job` executes, given the records of `run`."""
    return {"teacher"} if job.trained_stage == "teacher" else select_stages(run)


def _request_episode_images(run: Run, stages: set[str], *, is_independent: bool) -> None:
    """Requests the validation and target images that `stages` of `run` read.

    `is_independent` is false where `finetune.model` is a student that another job trains.
    """
    if "student" in stages and (validation := run.data.open_validation()):
        ValidationEpisodes(run, validation)
    if "finetune" in stages:
        FinetuneStage(run, is_model_ready=bool(run.config.finetune.model) and is_independent)


def _measure_datasets(requested_images: Sequence[CachedImages]) -> dict[str, int]:
    """Returns the bytes in the cache by description, with each image counted once per size."""
    files: dict[tuple[str, Path, int], set[str]] = collections.defaultdict(set)
    for images in requested_images:
        files[images.dataset.name, images.dataset.origin, images.image_size].update(
            images.dataset.files
        )
    sizes = collections.Counter[str]()
    for (name, _, image_size), names in files.items():
        sizes[f"{len(names):,} decoded images of {name}"] += count_image_bytes(
            len(names), image_size
        )
    for name, origin in {key[:2] for key in files if is_local_copy(key[1])}:
        sizes[f"the records of {name}"] += sum(path.stat().st_size for path in origin.iterdir())
    return dict(sizes)
