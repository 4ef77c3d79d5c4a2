"""The real loop, on a line fitted by SGD."""

import dataclasses
import json
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tensorboardX.proto.event_pb2 import Event

from issnet_jax.base.errors import UserError
from issnet_jax.base.signals import StopRequested, handle_stop_signals
from issnet_jax.steps.state import TrainState
from issnet_jax.storage import checkpoints
from issnet_jax.storage.checkpoints import load_variables
from issnet_jax.storage.migrations import Format
from issnet_jax.training.loop import run_training
from tests.support.line_fit import (
    NAN_BATCH,
    OPTIMIZER,
    create_training,
    list_saved_steps,
    select_batch,
)


def test_run_training_interrupted_resumes_to_same_weights_and_metrics(tmp_path):
    def select_or_interrupt(step):
        if step == 33:
            raise KeyboardInterrupt
        return select_batch(step)

    def select_remaining(step):
        assert step >= 20 or step == 0  # the first batch gives the shapes
        return select_batch(step)

    expected = run_training(create_training(tmp_path / "uninterrupted"))
    with pytest.raises(KeyboardInterrupt):
        run_training(create_training(tmp_path / "resumed", select_or_interrupt))
    resumed = run_training(create_training(tmp_path / "resumed", select_remaining))

    assert expected["params"]["slope"] == pytest.approx(3, abs=0.02)
    assert_array_equal(resumed["params"]["slope"], expected["params"]["slope"])
    metrics = [
        (tmp_path / run / "metrics.jsonl").read_text() for run in ("uninterrupted", "resumed")
    ]
    assert metrics[0] == metrics[1]
    assert list_saved_steps(tmp_path / "resumed") == [40, 60]


def test_run_training_tensorboard_events_match_json_lines(tmp_path):
    run_training(create_training(tmp_path))
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    expected = [(line["step"], name) for line in lines for name in line if name != "step"]

    records, actual = next(tmp_path.glob("events.out.tfevents.*")).read_bytes(), []
    while records:  # each is a length and its checksum, then an event and its checksum
        length = int.from_bytes(records[:8], "little")
        event, records = Event.FromString(records[12 : 12 + length]), records[16 + length :]
        actual += [(event.step, value.tag) for value in event.summary.value]
    assert actual == expected
    assert (60, "slope") in actual


def test_run_training_non_finite_loss_raises_and_keeps_checkpoint(tmp_path):
    training = create_training(
        tmp_path, lambda step: NAN_BATCH if step == 39 else select_batch(step)
    )
    with pytest.raises(UserError, match="loss became non-finite at step 40"):
        run_training(training)
    assert list_saved_steps(tmp_path) == [20]
    assert np.isfinite(load_variables(tmp_path / "checkpoints/20")["params"]["slope"]).all()


def test_load_variables_corrupt_checkpoint_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    training = dataclasses.replace(create_training(Path("relative")), steps=2)
    run_training(training)
    shutil.rmtree(next(training.last_checkpoint.glob("variables/d")))
    with pytest.raises(UserError, match="relative/checkpoints/2 is missing or corrupt"):
        load_variables(training.last_checkpoint)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_run_training_signal_saves_current_step(tmp_path, signal_number):
    def select_and_signal(step):
        if step == 32:
            signal.raise_signal(signal_number)
        return select_batch(step)

    with pytest.raises(StopRequested) as stop, handle_stop_signals():
        run_training(create_training(tmp_path / "resumed", select_and_signal))
    assert (stop.value.status, list_saved_steps(tmp_path / "resumed")) == (
        128 + signal_number,
        [20, 33],
    )
    assert run_training(create_training(tmp_path / "resumed")) == run_training(
        create_training(tmp_path / "uninterrupted")
    )


@pytest.mark.parametrize(
    ("signal_number", "expected_steps"), [(signal.SIGTERM, [3]), (signal.SIGINT, [])]
)
def test_run_training_second_signal_skips_save_only_for_sigint(
    tmp_path, signal_number, expected_steps
):
    def select_and_signal(step):
        for _ in range(2 * (step == 2)):
            signal.raise_signal(signal_number)
        return select_batch(step)

    with pytest.raises(StopRequested), handle_stop_signals():
        run_training(create_training(tmp_path, select_and_signal))
    assert list_saved_steps(tmp_path) == expected_steps


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("corrupt_file", [Path.unlink, truncate_file, flip_bit])
def test_run_training_any_corrupt_file_falls_back_to_previous_checkpoint(tmp_path, corrupt_file):
    training = dataclasses.replace(create_training(tmp_path / "uninterrupted"), steps=21)
    expected = run_training(training)
    for index, file in enumerate(p for p in training.last_checkpoint.rglob("*") if p.is_file()):
        copy = shutil.copytree(tmp_path / "uninterrupted", tmp_path / str(index))
        corrupt_file(copy / file.relative_to(tmp_path / "uninterrupted"))
        assert run_training(dataclasses.replace(training, directory=copy)) == expected, file
        assert list_saved_steps(copy) == [20, 21]
    assert index > 5


def test_run_training_newer_format_or_all_corrupt_keeps_checkpoints(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "CHECKPOINT_FORMAT", Format(upgrades=(dict,)))
        run_training(create_training(tmp_path))
    with pytest.raises(UserError, match="format version 2"):
        run_training(create_training(tmp_path))
    for path in tmp_path.glob("checkpoints/*/_CHECKPOINT_METADATA"):
        path.unlink()
    with pytest.raises(UserError, match="newer checkpoint is also corrupt"):
        run_training(create_training(tmp_path))
    assert list_saved_steps(tmp_path) == [40, 60]


def test_run_training_failed_save_raises_and_keeps_checkpoints(tmp_path):
    padding = np.random.default_rng(0).random(500_000, np.float32)
    variables = {"params": {"slope": np.zeros(1, np.float32)}, "padding": padding}
    training = dataclasses.replace(
        create_training(tmp_path),
        create_initial_state=lambda: TrainState.create(variables, OPTIMIZER),
    )
    run_training(dataclasses.replace(training, steps=40))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot save .*60: .*Earlier checkpoints are kept"):
            run_training(training)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list_saved_steps(tmp_path) == [20, 40]
    assert run_training(training)["params"]["slope"] == pytest.approx(3, abs=0.02)


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("error", [MemoryError(), ValueError("a fault in Orbax"), OSError(24, "")])
def test_run_training_load_failure_without_corruption_keeps_checkpoints(
    tmp_path, monkeypatch, error, has_checksums
):
    def fail_load(*arguments):
        raise error

    run_training(dataclasses.replace(create_training(tmp_path), steps=40))
    if not has_checksums:
        (tmp_path / "checkpoints/40/checksums.json").unlink()
    monkeypatch.setattr(checkpoints.v1, "load_checkpointables", fail_load)
    with pytest.raises(UserError, match=r"Cannot load the checkpoint .*/40: .* it is kept"):
        run_training(create_training(tmp_path))
    assert list_saved_steps(tmp_path) == [20, 40]


@pytest.mark.parametrize("corrupt_file", [Path.unlink, truncate_file])
def test_run_training_corrupt_checkpoint_without_checksums_falls_back(tmp_path, corrupt_file):
    training = dataclasses.replace(create_training(tmp_path / "uninterrupted"), steps=21)
    expected = run_training(training)
    (training.last_checkpoint / "checksums.json").unlink()
    files = [path for path in training.last_checkpoint.rglob("*") if path.is_file()]
    assert len(files) > 5
    for index, file in enumerate(files):
        copy = shutil.copytree(tmp_path / "uninterrupted", tmp_path / str(index))
        corrupt_file(copy / file.relative_to(tmp_path / "uninterrupted"))
        assert run_training(dataclasses.replace(training, directory=copy)) == expected, file
