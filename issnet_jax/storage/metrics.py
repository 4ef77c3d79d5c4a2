"""A run's metrics, as JSON lines and for TensorBoard."""

import json
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from issnet_jax.base.files import publish_path, write_atomically
from issnet_jax.storage.records import find_schema_violation

log = logging.getLogger(__name__)

METRICS_FILE = "metrics.jsonl"


def read_metrics(directory: Path) -> list[dict[str, float]]:
    """Returns the metrics in `directory` by line, skipping corrupt and unterminated lines."""
    path = directory / METRICS_FILE
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    records = [_parse_line(line) for line in lines if line.endswith(b"\n")]
    if corrupt_count := records.count(None):
        log.warning(f"Skipping {corrupt_count} of {len(records)} lines in {path}: corrupt.")
    return [record for record in records if record]


def _parse_line(line: bytes) -> dict[str, float] | None:
    """Returns the metrics of one step, or None if `line` is corrupt."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_valid = find_schema_violation(record, dict[str, float]) is None and "step" in record
    return record if is_valid and len(record) > 1 else None


class MetricsWriter:
    """Writes metrics in `directory`, discarding those of a killed run after step `start_step`."""

    def __init__(self, directory: Path, start_step: int) -> None:
        # Slow to import. `SummaryWriter` writes on a thread, and hangs if a full disk kills it.
        from tensorboardX.event_file_writer import EventsWriter

        self._path = directory / METRICS_FILE
        records = [record for record in read_metrics(directory) if record["step"] <= start_step]
        with write_atomically(self._path) as temporary_path:
            temporary_path.write_text("".join(json.dumps(record) + "\n" for record in records))
        self._json_file = self._path.open("a", buffering=1)
        # Absolute, since tensorboardX takes a path that starts with `s3` or `gs` for a bucket.
        self._events_writer = EventsWriter(str(directory.absolute() / "events"))
        self._write_event(start_step + 1, session_log={"status": "START"})  # drops any later steps

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._json_file.close()
        self._events_writer.close()

    def write_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        """Appends the `metrics` of `step` to both files."""
        self._json_file.write(json.dumps({"step": step, **metrics}) + "\n")
        for name, value in metrics.items():
            self._write_event(step, summary={"value": [{"tag": name, "simple_value": value}]})
        self._events_writer.flush()

    def publish_files(self) -> None:
        """Uploads both files, if the workdir is in a bucket."""
        publish_path(self._path)
        publish_path(max(self._path.parent.glob("events.out.*")))

    def _write_event(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._events_writer.write_event(Event(wall_time=time.time(), step=step, **content))
