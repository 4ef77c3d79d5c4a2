"""Few-shot episodes, and their sampling from a seed."""

import dataclasses
from typing import NamedTuple

import numpy as np

from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import derive_rng
from issnet_jax.data.datasets import Dataset


class Task(NamedTuple):
    """The target and shape that a set of episodes shares. Each task has one reported accuracy."""

    target: str
    n_way: int
    n_shot: int

    def __str__(self) -> str:
        return f"{self.target} {self.n_way}-way {self.n_shot}-shot"


@dataclasses.dataclass(frozen=True)
class Episode:
    """For each class, a list of paths relative to the target's directory."""

    support: list[list[str]]
    query: list[list[str]]

    @property
    def files(self) -> list[str]:
        """The support files and then the query files, each ordered by class."""
        return [file for files in self.support + self.query for file in files]


class EpisodeArrays(NamedTuple):
    """Episodes of one task, as indices into a dataset and labels from 0 to n_way - 1."""

    support: np.ndarray  # [episodes, n_way * n_shot]
    support_labels: np.ndarray
    query: np.ndarray  # [episodes, queries]
    query_labels: np.ndarray


def sample_episodes(
    dataset: Dataset,
    task: Task,
    n_query: int,
    episode_count: int,
    seed: int,
    concentration: float = 0,
) -> list[Episode]:
    """Returns episodes, of which episode i depends only on the seed, the task, `n_query` and i.

    Args:
        dataset: The labeled images to sample from.
        task: The target's name, and the numbers of classes and shots.
        n_query: The number of queries per class.
        episode_count: The number of episodes.
        seed: The random seed.
        concentration: If not 0, the Dirichlet parameter by which the same total number of queries
            is distributed unevenly over the classes.

    Raises:
        UserError: If `dataset` has too few classes, or a class has too few images.
    """
    files_by_class = dataset.group_by_class()
    min_image_count = task.n_shot + n_query
    if len(files_by_class) < task.n_way:
        counts = ", ".join(
            f"{name} ({len(files)} images)" for name, files in files_by_class.items()
        )
        raise UserError(
            f"{dataset.location} has {len(files_by_class)} classes, too few for {task}: {counts}. "
            "Lower finetune.n_way."
        )
    if small_classes := find_small_classes(dataset, min_image_count):
        counts = ", ".join(f"{name} has {count}" for name, count in small_classes.items())
        raise UserError(
            f"{task} with {n_query} queries needs {min_image_count} images per class, but in "
            f"{dataset.location}, {counts}. Add images, or lower finetune.n_query."
        )
    classes = list(files_by_class.values())

    def sample_episode(index: int) -> Episode:
        rng = derive_rng(seed, "episode", task, n_query, index)
        episode_classes = [classes[label] for label in rng.permutation(len(classes))[: task.n_way]]
        counts = np.full(task.n_way, n_query)
        if concentration:
            capacities = np.array([len(files) - task.n_shot for files in episode_classes])
            counts = _sample_query_counts(counts.sum(), capacities, concentration, rng)
        sampled_files = [
            [files[i] for i in rng.choice(len(files), task.n_shot + query_count, replace=False)]
            for files, query_count in zip(episode_classes, counts, strict=True)
        ]
        return Episode(
            [files[: task.n_shot] for files in sampled_files],
            [files[task.n_shot :] for files in sampled_files],
        )

    return [sample_episode(index) for index in range(episode_count)]


def _sample_query_counts(
    total_count: int, capacities: np.ndarray, concentration: float, rng: np.random.Generator
) -> np.ndarray:
    """Splits `total_count` queries among classes by Dirichlet weights (Veilleux et al., 2021).

    Queries that exceed the `capacities` of a class are sampled again among the other classes.
    """
    weights = rng.dirichlet([concentration] * len(capacities)) + 1e-9
    counts = np.zeros_like(capacities)
    while remaining_count := total_count - counts.sum():
        available_weights = weights * (counts < capacities)
        counts = np.minimum(
            counts + rng.multinomial(remaining_count, available_weights / available_weights.sum()),
            capacities,
        )
    return counts


def find_small_classes(dataset: Dataset, min_image_count: int) -> dict[str, int]:
    """Returns the image count of each class of `dataset` that has under `min_image_count`."""
    return {
        name: len(files)
        for name, files in dataset.group_by_class().items()
        if len(files) < min_image_count
    }


def collect_episode_files(tasks: dict[Task, list[Episode]]) -> set[str]:
    """Returns the files that any episode of `tasks` uses."""
    return {file for episodes in tasks.values() for episode in episodes for file in episode.files}


def build_episode_arrays(episodes: list[Episode], dataset: Dataset) -> EpisodeArrays:
    """Returns `episodes`, which are of one task, as indices into `dataset.files`."""
    file_indices = {file: index for index, file in enumerate(dataset.files)}

    def flatten_sets(sets: list[list[list[str]]]) -> tuple[np.ndarray, np.ndarray]:
        indices = [[file_indices[file] for files in classes for file in files] for classes in sets]
        labels = [[label for label, files in enumerate(classes) for _ in files] for classes in sets]
        return np.array(indices, np.int32), np.array(labels, np.int32)

    return EpisodeArrays(
        *flatten_sets([episode.support for episode in episodes]),
        *flatten_sets([episode.query for episode in episodes]),
    )
