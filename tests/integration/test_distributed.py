"""The same run on one device, on several, and in several processes."""

import functools
import shutil
import signal

import jax
import pytest
from numpy.testing import assert_allclose

from issnet_jax.main import main
from issnet_jax.storage.model_loading import open_backbone
from tests.support.processes import Cluster, run_cluster
from tests.support.runs import build_arguments, load_metrics, load_results

# Five logged steps of each training, and three episodes, which two processes split unevenly.
FIELDS = [
    *("teacher.steps=5", "teacher.classifier_steps=5", "teacher.checkpoint_every=1"),
    *("teacher.learning_rate=1e-4", "teacher.classifier_learning_rate=1e-4"),
    *("student.schedule=constant", "student.stylized_every=1", "student.checkpoint_every=1"),
    *("student.learning_rate=1e-3", "finetune.n_episodes=3", "data.targets=near"),
]
SWAPPED_IDS = {"get_variables": lambda index: {"SWAP_PROCESS_IDS": "1"}}
BOTH_METHODS = "finetune.methods=prototypes,finetune"


def load_losses(directory):
    return [line["loss"] for line in load_metrics(directory) if "loss" in line]


@pytest.fixture(scope="module")
def build_flags(tiny_root):
    return lambda workdir, *overrides: build_arguments(tiny_root, workdir, *FIELDS, *overrides)


@pytest.fixture(scope="module")
def one_device(build_flags, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("one")
    assert main(build_flags(workdir, BOTH_METHODS)) == 0
    return workdir


@pytest.fixture(scope="module")
def four_devices(build_flags, tmp_path_factory):
    run_cluster(
        build_flags(workdir := tmp_path_factory.mktemp("four"), BOTH_METHODS), device_count=4
    )
    return workdir


@pytest.fixture(scope="module")
def two_processes(build_flags, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("two_processes")
    primary_output, secondary_output = run_cluster(*[build_flags(workdir, BOTH_METHODS)] * 2)
    assert "Results:" in primary_output
    assert "student" not in secondary_output
    return workdir


@pytest.mark.parametrize(
    "layout", [pytest.param("four_devices", marks=pytest.mark.slow), "two_processes"]
)
def test_run_on_several_devices_matches_one_device(one_device, layout, request):
    workdir = request.getfixturevalue(layout)
    for stage in ("teacher", "teacher/classifier", "student"):
        assert len(load_losses(one_device / stage)) == 5
        assert_allclose(load_losses(workdir / stage), load_losses(one_device / stage), rtol=1e-4)
    assert (workdir / "episodes.json").read_text() == (one_device / "episodes.json").read_text()
    assert [record["episodes"] for record in load_results(workdir)] == [
        record["episodes"] for record in load_results(one_device)
    ]


@pytest.mark.slow
def test_resume_on_other_topology_gives_same_losses(
    build_flags, one_device, two_processes, tmp_path
):
    baseline, scaled_up, scaled_down = (
        shutil.copytree(start, tmp_path / str(index))
        for index, start in enumerate((one_device, one_device, two_processes))
    )
    longer = "student.epochs=2", "stages=student"
    assert main(build_flags(baseline, *longer)) == main(build_flags(scaled_down, *longer)) == 0
    assert "resuming after step 5" in run_cluster(*[build_flags(scaled_up, *longer)] * 2)[0]
    assert len(load_losses(baseline / "student")) == 9
    for resumed in (scaled_up, scaled_down):
        assert_allclose(
            load_losses(resumed / "student"), load_losses(baseline / "student"), rtol=1e-4
        )


@pytest.mark.slow
def test_resume_with_muon_on_other_topology_gives_same_weights(build_flags, one_device, tmp_path):
    recipe = "student.muon_rate=1e-3", "student.objective=ce"
    fields = *recipe, f"student.teacher={one_device}", "stages=student"
    baseline = tmp_path / "stays"
    assert main(build_flags(baseline, *fields)) == 0
    scaled_up = shutil.copytree(baseline, tmp_path / "spreads")
    shutil.rmtree(scaled_up / "student/checkpoints/5")
    assert (
        "resuming after step 4" in run_cluster(build_flags(scaled_up, *fields), device_count=4)[0]
    )
    assert_allclose(
        load_losses(scaled_up / "student"), load_losses(baseline / "student"), rtol=1e-4
    )
    expected, actual = (open_backbone(workdir, 0, 0).variables for workdir in (baseline, scaled_up))
    jax.tree.map(functools.partial(assert_allclose, atol=1e-5), expected, actual)


@pytest.mark.slow
def test_paper_batch_sizes_on_16_devices_run(build_flags, tmp_path):
    sizes = "teacher.batch_size=8", "student.batch_size=128", "student.epochs=8"
    short_run = "teacher.steps=1", "teacher.classifier_steps=0", "stages=student"
    # The command itself, so that the CPU's own convolutions are sharded too.
    (output,) = run_cluster(
        build_flags(tmp_path, *sizes, *short_run), device_count=16, module="issnet_jax.main"
    )
    assert "teacher: a batch of 8 divides over 8 of the 16 devices" in output
    assert "student: a batch" not in output
    assert len(load_losses(tmp_path / "student")) == 2


def test_swapped_ids_save_and_resume_after_signal_kill_and_corruption(
    build_flags, two_processes, tmp_path
):
    workdir = shutil.copytree(two_processes, tmp_path / "copy")
    longer = [build_flags(workdir, "student.epochs=16", "student.checkpoint_every=10")] * 2

    def get_latest_step():
        return max(int(path.name) for path in workdir.glob("student/checkpoints/[0-9]*"))

    # Process 0 hosts the coordinator, and process 1 is the primary.
    with Cluster(*longer, **SWAPPED_IDS) as cluster:
        cluster.wait_until(lambda: get_latest_step() >= 10)
        cluster.processes[0].send_signal(signal.SIGTERM)
        assert cluster.wait_for_exit() == [143, 143], cluster.outputs
        stopped_step = get_latest_step()
        assert f"saved after step {stopped_step}." in cluster.outputs[1]

    with Cluster(*longer, **SWAPPED_IDS) as cluster:
        cluster.wait_until(lambda: get_latest_step() > stopped_step)
        cluster.processes[1].kill()
        assert cluster.wait_for_exit()[0] != 0
        assert f"resuming after step {stopped_step}." in cluster.outputs[1]

    corrupt_step = get_latest_step()
    next(workdir.glob(f"student/checkpoints/{corrupt_step}/variables/d/*")).write_bytes(b"corrupt")
    _, output = run_cluster(*longer, **SWAPPED_IDS)
    assert f"checkpoints/{corrupt_step} is missing or corrupt" in output
    assert "student: resuming after step" in output
    assert (get_latest_step(), len(load_results(workdir))) == (72, 1)


# The real duration also shows that the other process does not time out in a collective.
@pytest.mark.slow
def test_processes_without_shared_disk_finish_through_bucket_outage(
    one_device, tiny_root, tmp_path, gcs_server
):
    shutil.copytree(tiny_root, tmp_path / "bucket/data")
    gcs_server.inject_outage("stylized/images", 120)
    flags = build_arguments("gs://bucket/data", "gs://bucket/run", *FIELDS)
    run_cluster(
        flags, flags, get_variables=lambda index: {"ISSNET_CACHE": str(tmp_path / f"host{index}")}
    )
    assert gcs_server.list_keys("POST").count("bucket/run/stylized/images-00000.npy") > 1
    assert (
        load_results(tmp_path / "bucket/run")[0]["episodes"]
        == load_results(one_device)[0]["episodes"]
    )


def test_processes_with_different_config_or_workdir_report_mismatch(build_flags, tmp_path):
    for output in run_cluster(
        build_flags(tmp_path), build_flags(tmp_path, "seed=1"), expected_status=1, **SWAPPED_IDS
    ):
        assert "seed is 1 in process 0 and 0 in process 1" in output
    for output in run_cluster(
        build_flags(tmp_path / "a"), build_flags(tmp_path / "b"), expected_status=1
    ):
        assert "Process 1 does not see the same" in output
