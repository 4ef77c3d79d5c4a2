"""Device-resident tables, and several training steps for each dispatch."""

import dataclasses
import logging
import signal

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from issnet_jax import tuning
from issnet_jax.base.errors import UserError
from issnet_jax.base.signals import StopRequested, handle_stop_signals
from issnet_jax.runtime import device_tables
from issnet_jax.training.loop import run_training
from tests.support.line_fit import NAN_BATCH, create_training, list_saved_steps, select_batch
from tests.support.runs import load_metrics


@pytest.fixture(autouse=True)
def seven_steps_per_dispatch(monkeypatch):
    monkeypatch.setattr(tuning, "is_cpu_backend", lambda: False)
    monkeypatch.setattr(tuning, "select_steps_per_dispatch", lambda batch_bytes: 7)


@pytest.mark.parametrize("row_count", [1, 4, 11])
def test_upload_table_in_chunks_preserves_every_row(row_count, monkeypatch):
    monkeypatch.setattr(device_tables, "_CHUNK_BYTES", 24)
    rows = np.random.default_rng(0).integers(256, size=(row_count, 2, 3), dtype=np.uint8)
    table = device_tables.upload_table(
        rows, jax.sharding.make_single_device_sharding(jax.devices()[0])
    )
    indices = np.stack([np.arange(row_count), np.arange(row_count)[::-1]])
    assert_array_equal(table.take(indices), rows[indices])


@pytest.mark.parametrize(("free_bytes", "message"), [(10**9, "stay on"), (0, "are streamed")])
def test_run_training_stacked_steps_match_single_steps(
    free_bytes, message, tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "issnet_jax")
    monkeypatch.setattr(tuning, "get_free_bytes", lambda: free_bytes)
    stacked = run_training(create_training(tmp_path / "stacked"))
    assert message in caplog.text
    monkeypatch.setattr(tuning, "is_cpu_backend", lambda: True)
    monkeypatch.setattr(tuning, "select_steps_per_dispatch", lambda batch_bytes: 1)
    single = run_training(create_training(tmp_path / "single"))
    assert stacked["params"]["slope"] == pytest.approx(single["params"]["slope"], rel=1e-6)
    for actual, expected in zip(
        *(load_metrics(tmp_path / x) for x in ("stacked", "single")), strict=True
    ):
        assert actual == pytest.approx(expected, rel=1e-3)
    assert list_saved_steps(tmp_path / "stacked") == [40, 60]


def test_run_training_signal_saves_current_dispatch_and_resumes_exactly(tmp_path):
    def select_and_signal(step):
        if step == 29:
            signal.raise_signal(signal.SIGTERM)
        return select_batch(step)

    with pytest.raises(StopRequested), handle_stop_signals():
        run_training(create_training(tmp_path / "resumed", select_and_signal))
    assert list_saved_steps(tmp_path / "resumed") == [20, 34]
    assert run_training(create_training(tmp_path / "resumed")) == run_training(
        create_training(tmp_path / "uninterrupted")
    )


def test_run_training_non_finite_loss_names_step_within_dispatch(tmp_path):
    with pytest.raises(UserError, match="loss became non-finite at step 23"):
        run_training(
            create_training(tmp_path, lambda step: NAN_BATCH if step == 22 else select_batch(step))
        )
    assert list_saved_steps(tmp_path) == [20]


def test_run_training_short_run_does_not_upload_large_table(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "issnet_jax")
    monkeypatch.setattr(tuning, "_SMALL_TABLE_BYTES", 0)
    run_training(dataclasses.replace(create_training(tmp_path), steps=2))
    assert "on the device" not in caplog.text
    assert list_saved_steps(tmp_path) == [2]
