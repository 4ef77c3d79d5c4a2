"""Archives a task's results when the pixels of its episodes have changed."""

import logging
from typing import TypedDict

from issnet_jax.base.hashing import compute_digest
from issnet_jax.data.episodes import Task
from issnet_jax.evaluation.episode_keys import KeyedEpisodes
from issnet_jax.runtime import distributed
from issnet_jax.storage.migrations import EPISODE_KEYS_FORMAT
from issnet_jax.storage.records import read_record, write_record
from issnet_jax.storage.results import archive_results
from issnet_jax.storage.stage_record import StageRecord
from issnet_jax.storage.workdir import RESULTS_FILE

log = logging.getLogger(__name__)


class _PixelsRecord(TypedDict):
    keys: list[str]


@distributed.run_on_primary
def archive_results_if_changed(
    record: StageRecord, episodes: KeyedEpisodes, stored_size: int
) -> None:
    """Archives all results of the task of `episodes` if its pixels at `stored_size` have changed.

    Results on different pixels are not comparable, whatever their model or method. The episode keys
    and the archive are stored in the directory of `record`.
    """
    task = episodes.task
    path = record.directory / f"pixels-{compute_digest(task, stored_size)}.json"
    hint = "Delete it if no image has changed, or else pass --restart=finetune."
    recorded_keys = read_record(path, EPISODE_KEYS_FORMAT, _PixelsRecord, hint).get("keys", [])
    has_changed = any(old != new for old, new in zip(recorded_keys, episodes.keys, strict=False))
    if has_changed:
        archive_path = record.directory / "results-on-changed-images.json"
        archive_results(
            record.workdir / RESULTS_FILE,
            lambda result: tuple(result[field] for field in Task._fields) == task,
            archive_path,
        )
        log.warning(
            f"{task}: images of {task.target} have changed, so the episodes that contain them are "
            f"evaluated again. The previous results are archived in {archive_path}."
        )
    if has_changed or len(episodes.keys) > len(recorded_keys):
        write_record(path, EPISODE_KEYS_FORMAT, {"keys": episodes.keys})
