"""Finds workdirs and reads their current contents. A run may be writing to them concurrently."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from issnet_jax.base.buckets import fetch_local_copy
from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import compute_file_digest
from issnet_jax.data.episodes import Task
from issnet_jax.storage.episode_files import read_episodes
from issnet_jax.storage.metrics import METRICS_FILE, read_metrics
from issnet_jax.storage.results import ResultRecord, read_results
from issnet_jax.storage.stage_record import StageRecord
from issnet_jax.storage.workdir import (
    EPISODES_FILE,
    GRID_FILE,
    MISSING_TARGETS_FILE,
    RESULTS_FILE,
    SEED_DIRECTORY_PREFIX,
    STAGES,
)

# The caption of each training loop's curves, by the directory of its metrics in a workdir.
TRAINING_CAPTIONS = {
    "student": "The student",
    "teacher": "The teacher",
    "teacher/classifier": "C_A's own steps",
}
# The files that a report reads. No others are downloaded from a bucket.
_INPUT_FILES = (
    "stage.json",
    RESULTS_FILE,
    EPISODES_FILE,
    MISSING_TARGETS_FILE,
    METRICS_FILE,
    GRID_FILE,
)
_MAX_SEARCH_DEPTH = 3  # STUDY/SEED/VARIANT, under a directory of studies

# By task, the hash of each episode's files.
EpisodeIds = dict[Task, list[int]]


@dataclasses.dataclass(frozen=True)
class Workdir:
    """The results, episodes and training metrics of one run."""

    path: Path
    name: str  # the same for all seeds of a study's variant
    seed: int | None  # None outside a study
    records: list[ResultRecord]
    episode_ids: EpisodeIds
    metrics: dict[str, list[dict[str, float]]]  # by key of `TRAINING_CAPTIONS`, if it has started

    @property
    def title(self) -> str:
        return self.name if self.seed is None else f"{self.name}, seed {self.seed}"

    def get_stage_record(self, stage_name: str) -> StageRecord:
        """Returns the record of the stage `stage_name`, which need not have started."""
        return StageRecord(self.path, stage_name)


def find_workdirs(locations: Sequence[str | Path]) -> list[Workdir]:
    """Returns the contents of the distinct workdirs in some paths or bucket URIs.

    Args:
        locations: Each is a workdir, or a directory that contains workdirs, such as a study's.

    Raises:
        UserError: A location is not a directory, or contains no started run.
    """
    paths: list[Path] = []
    for location in locations:
        directory = fetch_local_copy(location, tuple(f"*{name}" for name in _INPUT_FILES))
        matches = list(_search_directory(Path(os.path.abspath(directory)), _MAX_SEARCH_DEPTH))
        if not matches:
            reason = "contains no started run" if directory.is_dir() else "is not a directory"
            raise UserError(f"{location} {reason}. Specify a workdir or a study's directory.")
        paths += matches
    paths = list({path.resolve(): path for path in paths}.values())
    variants = {path: _split_seed(path) for path in paths}
    names = _compute_short_names({variant_path for variant_path, _ in variants.values()})
    cache: dict[str, EpisodeIds] = {}  # most of a study's workdirs have the same large file
    return [
        Workdir(
            path,
            names[variant_path],
            seed,
            read_results(path / RESULTS_FILE),  # first, since a run writes its episodes first
            _read_episode_ids(path / EPISODES_FILE, cache),
            {name: metrics for name in TRAINING_CAPTIONS if (metrics := read_metrics(path / name))},
        )
        for path, (variant_path, seed) in variants.items()
    ]


def _search_directory(directory: Path, max_depth: int) -> Iterator[Path]:
    """Yields `directory` if it is a workdir, or else the workdirs up to `max_depth` below it."""
    marker_files = RESULTS_FILE, *(f"{name}/stage.json" for name in STAGES)
    if any((directory / name).is_file() for name in marker_files):
        yield directory
    elif max_depth and directory.is_dir():
        for child in sorted(directory.glob("[!.]*/")):
            yield from _search_directory(child, max_depth - 1)


def _split_seed(path: Path) -> tuple[Path, int | None]:
    """Returns `path` without a study's seed directory, and that seed or None."""
    if match := re.fullmatch(rf"{SEED_DIRECTORY_PREFIX}(\d+)", path.parent.name):
        return path.parent.parent / path.name, int(match[1])
    return path, None


def _compute_short_names(paths: set[Path]) -> dict[Path, str]:
    """Returns the shortest sequence of trailing components that identifies each of `paths`."""

    def find_unique_suffix(path: Path) -> str:
        length = 1
        while any(other.parts[-length:] == path.parts[-length:] for other in paths - {path}):
            length += 1
        return Path(*path.parts[-length:]).as_posix()

    return {path: find_unique_suffix(path) for path in paths}


def _read_episode_ids(path: Path, cache: dict[str, EpisodeIds]) -> EpisodeIds:
    """Returns the ids of the episodes in `path`, and stores them in `cache` by file digest."""
    if not path.exists():
        return {}
    if (digest := compute_file_digest(path)) not in cache:
        cache[digest] = {
            task: [hash(tuple(episode.files)) for episode in episodes]
            for task, episodes in read_episodes(path).items()
        }
    return cache[digest]
