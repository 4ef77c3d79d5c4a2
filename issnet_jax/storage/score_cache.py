"""Each episode's accuracy and predictions, saved periodically so that evaluation can resume."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from issnet_jax.base.errors import CorruptFileError
from issnet_jax.base.hashing import compute_digest
from issnet_jax.runtime import distributed
from issnet_jax.storage.migrations import SCORES_FORMAT
from issnet_jax.storage.records import read_record, write_record

log = logging.getLogger(__name__)

# A save rewrites the whole file, so the scores of fast episodes are saved together.
_SAVE_INTERVAL_SECONDS = 2


class _ScoresRecord(TypedDict):
    accuracies: dict[str, float]
    guesses: NotRequired[dict[str, str]]
    checksum: NotRequired[str]


def _compute_checksum(record: dict[str, Any]) -> str:
    return compute_digest(record["accuracies"], record["guesses"])


@distributed.run_on_primary
def _read_scores(path: Path) -> dict[str, Any]:
    """Returns the stored record; empty if it is missing or corrupt, since scores are recomputed."""
    try:
        record = read_record(path, SCORES_FORMAT, _ScoresRecord)
        if "checksum" in record and record["checksum"] != _compute_checksum(record):
            raise CorruptFileError(f"{path} is corrupt: checksum mismatch.")
    except CorruptFileError as error:
        log.warning(f"{error} Its episodes are evaluated again.")
        return {}
    return record


class ScoreCache:
    """Accuracies and predictions by episode key, for one `subject`: a model, task and method.

    They are stored in one file in `directory`, or only in memory if that is None.
    """

    def __init__(self, directory: Path | None, *subject: Any) -> None:
        self._path = directory and directory / f"scores-{compute_digest(*subject)}.json"
        self._next_save_time = time.monotonic() + _SAVE_INTERVAL_SECONDS
        empty = {"subject": subject, "accuracies": {}, "guesses": {}}
        self._record: dict[str, Any] = empty | (_read_scores(self._path) if self._path else {})

    def __contains__(self, key: str) -> bool:
        return key in self._record["accuracies"]

    def __getitem__(self, key: str) -> float:
        return self._record["accuracies"][key]

    def get_predictions(self, keys: Sequence[str]) -> np.ndarray | None:
        """Returns the [episodes, queries] predictions for `keys`; None if any is unavailable."""
        lines = [self._record["guesses"].get(key) for key in keys]
        try:
            return np.array([line.split() for line in lines], int) if all(lines) else None
        except (ValueError, OverflowError):  # corrupt, in a file that predates checksums
            return None

    def add_scores(
        self, keys: Sequence[str], accuracies: np.ndarray, predictions: np.ndarray
    ) -> None:
        """Stores scores under the episodes' `keys`, and saves if the interval has elapsed.

        `accuracies` are [episodes] percentages, and `predictions` are [episodes, queries] labels.
        """
        for key, accuracy, labels in zip(
            keys, accuracies.tolist(), predictions.tolist(), strict=True
        ):
            self._record["accuracies"][key] = round(accuracy, 4)
            self._record["guesses"][key] = " ".join(map(str, labels))
        if time.monotonic() > self._next_save_time:
            self.save()

    def save(self) -> None:
        """Writes all scores to the file, in the primary process."""
        if self._path and distributed.is_primary():
            write_record(
                self._path,
                SCORES_FORMAT,
                self._record | {"checksum": _compute_checksum(self._record)},
            )
        self._next_save_time = time.monotonic() + _SAVE_INTERVAL_SECONDS
