"""A target dataset with the episodes that it is evaluated on."""

import dataclasses
import logging
from collections.abc import Sequence

from issnet_jax.data.datasets import Dataset
from issnet_jax.data.episodes import (
    Episode,
    Task,
    collect_episode_files,
    find_small_classes,
    sample_episodes,
)
from issnet_jax.data.sources.catalog import CATALOG

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Target:
    """The episodes of each task on one dataset.

    Attributes:
        dataset: Only the images that the episodes use.
        tasks: The episodes, by task.
        excluded_classes: For each task, the image count of each class that is too small for it.
    """

    dataset: Dataset
    tasks: dict[Task, list[Episode]]
    excluded_classes: dict[Task, dict[str, int]]

    @property
    def domain(self) -> str:
        """The dataset's catalog name, or else its own. Methods receive it as `target`."""
        return self.dataset.catalog or self.dataset.name


def sample_target(
    dataset: Dataset,
    *,
    n_way: int,
    n_shots: Sequence[int],
    n_query: int,
    n_episodes: int,
    seed: int,
    query_concentration: float = 0.0,
) -> Target:
    """Returns `dataset` with a task for each of `n_shots` that its benchmark evaluates.

    Args:
        dataset: The labeled images.
        n_way: The classes of an episode.
        n_shots: The numbers of support images of each class.
        n_query: The queries of each class.
        n_episodes: The episodes of each task.
        seed: The seed of the episodes.
        query_concentration: The Dirichlet concentration of the queries' classes; 0 is balanced.
    """
    entry, tasks, excluded_classes = CATALOG.get(dataset.catalog), {}, {}
    for task in (Task(dataset.name, n_way, n_shot) for n_shot in n_shots):
        if entry and 0 < entry.max_shots < task.n_shot:
            log.info(f"Leaving out {task}: the paper evaluates it at {entry.max_shots} shot only.")
            continue
        usable, small_classes = dataset, find_small_classes(dataset, task.n_shot + n_query)
        # A user can add images to a dataset of their own, but not to a benchmark.
        if entry and small_classes and len(dataset.classes) - len(small_classes) >= n_way:
            counts = ", ".join(f"{name} ({n} images)" for name, n in small_classes.items())
            log.info(f"{task}: leaving out the classes that are too small: {counts}.")
            usable = dataset.select_files(
                file for file in dataset.files if dataset.file_classes[file] not in small_classes
            )
            excluded_classes[task] = small_classes
        tasks[task] = sample_episodes(usable, task, n_query, n_episodes, seed, query_concentration)
    return Target(dataset.select_files(collect_episode_files(tasks)), tasks, excluded_classes)
