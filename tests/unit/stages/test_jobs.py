"""The jobs that `plan_jobs` creates for a study."""

import functools
import types

import numpy as np
import pytest

from issnet_jax.api import load_config
from issnet_jax.config.loading import apply_overrides
from issnet_jax.reporting.claims import VARIANTS
from issnet_jax.stages.jobs import plan_jobs
from issnet_jax.stages.student_batches import build_student_gather, count_copies_per_batch
from tests.support.paths import PROJECT_DIRECTORY

BASELINES = {"finetune", "protonet", "matchingnet", "relationnet"}


def plan_study_jobs(name, overrides=None, **variants):
    config = load_config(name, overrides)
    config.study.variants.update(variants)
    return {job.location.as_posix().removeprefix("s/"): job for job in plan_jobs(config, "s")}


@pytest.mark.parametrize("name", ["study", "study:small", "study:demo"])
def test_plan_jobs_trains_one_teacher_and_each_student_once_per_seed(name):
    jobs = plan_study_jobs(name, {"study.seeds": (0, 7)})
    locations = list(jobs)
    for seed in (0, 7):
        seed_jobs = {
            location.split("/")[1]: job
            for location, job in jobs.items()
            if f"seed-{seed}/" in location
        }
        students = {name for name, job in seed_jobs.items() if job.trained_stage == "student"}
        assert [name for name, job in seed_jobs.items() if job.trained_stage == "teacher"] == [
            "teacher"
        ]
        assert len(students) == 10 and BASELINES < students < set(VARIANTS)
        for student in students:
            expected_index = (
                None if student in BASELINES else locations.index(f"seed-{seed}/teacher")
            )
            assert seed_jobs[student].dependency_index == expected_index
        assert locations[seed_jobs["without-da"].dependency_index] == f"seed-{seed}/kl+bsr"
        assert {
            (job.config.seed, job.config.finetune.episode_seed) for job in seed_jobs.values()
        } == {(seed, 0)}


@pytest.mark.parametrize("epochs", [6, 1])
def test_plan_jobs_small_study_gives_students_equal_steps_and_images(epochs):
    jobs = plan_study_jobs("study:small", {"student.epochs": epochs}).values()
    students = [job.config.student for job in jobs if job.trained_stage == "student"]
    budgets = {
        (student.epochs / student.batch_size, student.batch_size + count_copies_per_batch(student))
        for student in students
    }
    assert budgets == {(epochs / 128, 160)}


def test_plan_jobs_adds_distinct_teacher_and_evaluates_pretrained_model_once():
    jobs = plan_study_jobs(
        "study:small",
        {"study.seeds": (0, 1)},
        wide=lambda c: c.teacher.update(width=32),
        dino=lambda c: c.finetune.update(model="dinov2-small"),
    )
    assert jobs["seed-1/wide"].config.student.teacher == "s/seed-1/teacher-of-wide"
    assert [location for location in jobs if "dino" in location] == ["seed-0/dino"]


def test_plan_jobs_ablation_baseline_equals_best_config():
    jobs = plan_study_jobs(str(PROJECT_DIRECTORY / "benchmarks/accuracy/recipe.py"))
    student = load_config("best:small", {"student.epochs": 4}).student
    student.teacher = "s/seed-0/teacher"
    assert jobs["seed-0/best"].config.student.to_dict() == student.to_dict()


def test_plan_jobs_benchmark_study_gives_variants_equal_budgets_and_episodes():
    jobs = plan_study_jobs("benchmark:study").values()
    configs = [job.config for job in jobs if job.trained_stage == "student"]
    budgets = {
        (c.student.epochs, count_copies_per_batch(c.student), c.finetune.episode_seed)
        for c in configs
    }
    assert (len(configs), len(budgets)) == (18, 1)
    assert {config.seed for config in configs} == {0, 1, 2}


def test_student_gather_without_stylization_uses_source_images_as_copies():
    class Source(np.ndarray):
        dataset = types.SimpleNamespace(labels=np.arange(20) % 2)

    student = plan_study_jobs("study:small")["seed-0/no-stylization"].config.student
    gather = build_student_gather(student, np.arange(100, 120).view(Source), None, episodic=False)
    batch = gather(np.arange(8)[::-1], np.random.default_rng(0))
    assert batch["stylized"][:].tolist() == [107, 103]


def plan_option_variants(field, values):
    """Returns the jobs of a study with the loss `offset`, and a variant per value of `field`."""
    overrides = {
        "study.seeds": (0,),
        "student.objective": "ce+offset",
        "finetune.methods": ("constant", "finetune"),
    }
    config = load_config("study:small", overrides)
    config.study.variants = {
        f"value-{value}": functools.partial(apply_overrides, overrides={field: value})
        for value in values
    }
    return plan_jobs(config, "study")


def test_plan_jobs_different_loss_options_train_separate_students(plugin_directory):
    jobs = plan_option_variants("extensions.offset.value", (1.0, 2.0))
    assert [job.trained_stage for job in jobs] == ["teacher", "student", "student"]
    assert [job.config.extensions.offset.value for job in jobs[1:]] == [1.0, 2.0]


@pytest.mark.parametrize("field", ["extensions.constant.label", "finetune.epochs"])
def test_plan_jobs_different_method_options_share_one_student(plugin_directory, field):
    jobs = plan_option_variants(field, (1, 2))
    assert [job.trained_stage for job in jobs] == ["teacher", "student", ""]
    assert [job.config[field] for job in jobs[1:]] == [1, 2]
    assert (jobs[2].dependency_index, jobs[2].config.finetune.model) == (1, str(jobs[1].location))
