"""`issnet estimate` against the files that real runs write, and the host's memory limit."""

import re

import jax
import numpy as np
import pytest

from benchmarks.speed.requirements import compute_paper_requirements
from issnet_jax.api import load_config
from issnet_jax.base import machine
from issnet_jax.main import main
from issnet_jax.stages.jobs import Job, plan_jobs
from issnet_jax.stages.workloads import estimate_jobs
from issnet_jax.storage.checkpoints import load_variables
from tests.support import inputs
from tests.support.paths import DOCS_DIRECTORY, TINY_STUDY
from tests.support.runs import build_arguments


def load_tiny_config(path, root, overrides=None):
    input_paths = {"data.root": str(root), "teacher.vgg": f"{root}/vgg.safetensors"}
    return load_config(path, input_paths | (overrides or {}))


def test_scaling_docs_contain_computed_table():
    documentation = (DOCS_DIRECTORY / "scaling.md").read_text()
    assert compute_paper_requirements().format_table() in documentation


def test_estimate_equals_sizes_that_run_writes(tiny_root, finished, tmp_path, monkeypatch):
    monkeypatch.setenv("ISSNET_CACHE", str(tmp_path / "cache"))
    config = load_tiny_config(inputs.TINY_CONFIG, tiny_root)
    disk = estimate_jobs([Job(tmp_path / "run", config)], tmp_path).disk
    assert list(tmp_path.iterdir()) == []

    assert main(["prepare", *build_arguments(tiny_root, tmp_path / "run")]) == 0
    indices = [np.load(path) for path in (tmp_path / "cache/images").glob("*/*.npz")]
    decoded_count = sum((index["checksums"] >= 0).sum() for index in indices)
    assert (
        sum(size for name, size in disk.items() if "decoded" in name) == decoded_count * 40**2 * 3
    )
    assert disk["D_al"] == np.load(finished / "stylized/images-00000.npy").nbytes
    last_steps = (
        "teacher/checkpoints/4",
        "teacher/classifier/checkpoints/2",
        "student/checkpoints/5",
    )
    weights = jax.tree.leaves([load_variables(finished / name) for name in last_steps])
    assert disk["checkpoints"] == 3 * 3 * sum(array.nbytes for array in weights)


def test_study_counts_one_d_al_per_teacher(tiny_root, tmp_path):
    config = load_tiny_config(TINY_STUDY, tiny_root, {"study.seeds": (0, 1)})
    jobs = plan_jobs(config, tmp_path / "study")
    teacher_count = [job.trained_stage for job in jobs].count("teacher")
    assert teacher_count >= 2
    assert estimate_jobs(jobs, tmp_path).disk["D_al"] == teacher_count * 18 * 2 * 36**2 * 3


def test_estimate_of_one_job_includes_its_dependencies(tiny_root, tmp_path, capsys):
    command = ["estimate", *build_arguments(tiny_root, tmp_path, f"--config={TINY_STUDY}")]
    for job, has_targets in {0: False, 1: True}.items():
        assert main([*command, f"--job={job}"]) == 0
        table = capsys.readouterr().out
        assert ("D_al" in table, "images of near" in table) == (True, has_targets)
    assert main([*command, "--job=99"]) == 1


def test_command_checks_bucket_data_without_download(tiny_root, gcs_server, capsys):
    (gcs_server.root / "bucket/data").symlink_to(tiny_root)
    command = ["estimate", *build_arguments("gs://bucket/data", "gs://bucket/run")]
    assert main([*command, "--available-disk=3", "--available-memory=9"]) == 0
    assert "| 18 decoded images of source |" in capsys.readouterr().out
    assert {method for method, _ in gcs_server.requests} <= {"LIST", "STAT"}
    for flag, message in {
        "--available-disk=1.5": "needs 3 GiB of disk, and has 1.5 GiB",
        "--available-memory=4": "needs 9 GiB of memory, and has 4 GiB",
        "--available-disk=1TB": "must be a number of GiB",
        "--config.data.source=typo": "data.source: typo was not found at gs://bucket/data/typo",
        "--workdir=gs://typo/run": "Cannot use gs://typo/run",
    }.items():
        assert main([*command, flag]) == 1
        assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/job/step", {"job/memory.max": 5000, "job/step/memory.max": "max"}, 5000),
        ("0::/not/mounted", {"memory.max": 6000}, 6000),
        ("5:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 7000}, 7000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
    ],
)
def test_memory_follows_cgroup_limit(tmp_path, monkeypatch, membership, limits, expected):
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    physical_bytes = machine.get_memory_bytes()
    for name, content in {"cgroup": membership, **limits}.items():
        inputs.write_empty_files(tmp_path, [name])
        (tmp_path / name).write_text(f"{content}\n")
    assert machine.get_memory_bytes() == (expected or physical_bytes)
