"""Workdirs, data and models on gs://, through gcsfs and a fake server."""

import shutil
from pathlib import Path

import pytest
from gcsfs import retry

from issnet_jax import load_backbone
from issnet_jax.base import gcs
from issnet_jax.base.buckets import Mirror, fetch_local_copy
from issnet_jax.base.errors import TransientError, UserError
from issnet_jax.main import main
from issnet_jax.models.backbone import compute_weights_digest
from tests.support.runs import build_arguments, compute_student_digest, load_results


@pytest.fixture
def bucket(tiny_root, gcs_server):
    shutil.copytree(tiny_root, gcs_server.root / "bucket/data")
    return gcs_server.root / "bucket"


@pytest.fixture
def fake_clock(monkeypatch):
    """Retries, both gcsfs's and ours, advance this clock and do not wait."""

    class Clock:
        seconds = 0.0

        def monotonic(self):
            return self.seconds

        def sleep(self, seconds):
            self.seconds += seconds

    class Asyncio:
        async def sleep(self, seconds):
            clock.sleep(seconds)

    monkeypatch.setattr(gcs, "time", clock := Clock())
    monkeypatch.setattr(retry, "asyncio", Asyncio())
    yield clock
    gcs._outage.record_success()


def build_flags(*overrides):
    return build_arguments("gs://bucket/data", "gs://bucket/run/", *overrides)


def list_nonempty_entries(directory):
    return sorted(
        {path.relative_to(directory).parts[0] for path in directory.rglob("*") if path.is_file()}
    )


def test_two_minute_outage_ends_in_finished_run(bucket, finished, gcs_server, fake_clock, capsys):
    gcs_server.inject_outage("student/checkpoints/2/", 120, fake_clock.monotonic)
    assert main(build_flags()) == 0
    assert fake_clock.seconds >= 120
    output = capsys.readouterr().err
    assert "is unavailable" in output
    assert "Traceback" not in output
    assert load_results(bucket / "run") == load_results(finished)


def test_longer_outage_exits_75_and_another_host_resumes(
    bucket, finished, tmp_path, gcs_server, fake_clock, capsys
):
    gcs_server.inject_outage("student/checkpoints/4/variables", 1e6, fake_clock.monotonic)
    assert main(build_flags()) == 75
    assert "issnet: Cannot use gs://bucket/run/" in capsys.readouterr().err

    gcs_server.reset(tmp_path)
    shutil.rmtree(tmp_path / "cache")
    assert main(build_flags()) == 0
    output = "".join(capsys.readouterr())
    assert "student: resuming after step 2" in output
    assert "Results:  gs://bucket/run/results.json" in output
    assert load_results(bucket / "run") == load_results(finished)
    assert list_nonempty_entries(bucket / "run/student/checkpoints") == ["4", "5"]
    assert "5/5 steps" in (bucket / "run/log.txt").read_text()
    assert compute_weights_digest(
        load_backbone("gs://bucket/run").variables
    ) == compute_student_digest(finished)


def test_restart_deletes_stages_from_bucket(bucket, finished):
    shutil.copytree(finished, bucket / "run")
    assert main(build_flags("--restart=student", "stages=teacher")) == 0
    assert not {"student", "finetune", "results.json"} & set(list_nonempty_entries(bucket / "run"))
    assert {"teacher", "stylized"} < set(list_nonempty_entries(bucket / "run"))


def test_local_run_with_teacher_in_bucket_gives_same_results(bucket, finished, issnet, tmp_path):
    shutil.copytree(finished, bucket / "run")
    issnet(
        tmp_path / "own",
        "student.teacher=gs://bucket/run",
        "data.targets=gs://bucket/data/targets/*",
    )
    assert load_results(tmp_path / "own") == load_results(finished)


def test_stylized_images_are_downloaded_only_when_read(bucket, finished, gcs_server):
    shutil.copytree(finished, bucket / "run")
    assert main(build_flags("stages=finetune")) == 0
    assert not [key for key in gcs_server.list_keys("DOWNLOAD") if key.endswith(".npy")]
    assert main(build_flags()) == 0
    assert "bucket/run/stylized/images-00000.npy" in gcs_server.list_keys("DOWNLOAD")
    assert not [key for key in gcs_server.list_keys("POST") if key.endswith(".npy")]

    shutil.rmtree(bucket / "run")  # the host's copy of D_al must not outlive it
    assert main(build_flags("stages=teacher")) == 0
    assert (bucket / "run/stylized/images-00000.npy").exists()


@pytest.mark.parametrize(
    ("status", "is_transient"), [(401, False), (403, False), (429, True), (502, True)]
)
def test_only_unavailability_is_retried_until_timeout(gcs_server, fake_clock, status, is_transient):
    gcs_server.get_fault = lambda method, key: status
    with pytest.raises(UserError, match="Cannot use gs://bucket/run") as error:
        fetch_local_copy("gs://bucket/run")
    assert isinstance(error.value, TransientError) == is_transient
    assert (fake_clock.seconds >= 600) == is_transient


def test_transfer_takes_one_request_per_file(bucket, gcs_server):
    mirror = Mirror("gs://bucket/data/source", "write")
    mirror.pull()
    mirror.push(mirror.directory / "class 0")
    methods = [method for method, _ in gcs_server.requests]
    assert methods == ["LIST", *["DOWNLOAD"] * 18, *["POST"] * 6, "LIST"]


def test_uploaded_file_is_linked_and_not_downloaded(gcs_server):
    mirror, content = Mirror("gs://bucket/run", "write"), bytes(range(256)) * 24_000
    mirror.directory.mkdir()
    (shard := mirror.directory / "shard.npy").write_bytes(content)  # large enough to be resumable
    mirror.push(shard)
    assert (gcs_server.root / "bucket/run/shard.npy").read_bytes() == content
    assert (fetch_local_copy("gs://bucket/run") / "shard.npy").samefile(shard)
    assert not gcs_server.list_keys("DOWNLOAD")


def test_delete_keeps_names_with_same_prefix(bucket):
    (bucket / "data/source/class 0/0.png.txt").touch()
    mirror = Mirror("gs://bucket/data/source", "write")
    mirror.delete(mirror.directory / "class 0/0.png")
    mirror.delete(mirror.directory / "class")
    assert not (bucket / "data/source/class 0/0.png").exists()
    assert len(list(Path(bucket, "data/source").glob("*/*"))) == 18


def test_fetch_local_copy_syncs_only_changed_files(bucket):
    copy = fetch_local_copy("gs://bucket/data/source")
    original_ctime = (copy / "class 0/1.png").stat().st_ctime_ns
    (bucket / "data/source/class 0/0.png").write_bytes(b"new")
    shutil.rmtree(bucket / "data/source/class 1")
    assert fetch_local_copy("gs://bucket/data/source/") == copy
    assert sorted(path.name for path in copy.iterdir()) == ["class 0", "class 2"]
    assert (copy / "class 0/0.png").read_bytes() == b"new"
    assert (copy / "class 0/1.png").stat().st_ctime_ns == original_ctime
