"""Summaries of evaluated episodes, as the records of results.json."""

from collections.abc import Sequence

import numpy as np

from issnet_jax.adaptation.method import Method
from issnet_jax.data.datasets import Dataset
from issnet_jax.data.episodes import EpisodeArrays, Task
from issnet_jax.evaluation.statistics import compute_ci95
from issnet_jax.storage.migrations import RESULT_FORMAT, VERSION_KEY
from issnet_jax.storage.results import ResultRecord


def build_result_record(
    model_fields: ResultRecord, task: Task, method: Method, accuracies: Sequence[float]
) -> ResultRecord:
    """Returns the result of `method` on `task`, from each episode's `accuracies` in percent.

    `model_fields` describe the backbone.
    """
    return {
        VERSION_KEY: RESULT_FORMAT.version,
        **model_fields,
        **task._asdict(),
        "method": method.name,
        "settings": method.recorded_settings(),
        "transductive": method.transductive,
        "accuracy": float(np.mean(accuracies)),
        "ci95": compute_ci95(accuracies) if len(accuracies) > 1 else None,
        "episodes": list(accuracies),
    }


def compute_confusion(
    dataset: Dataset, episodes: EpisodeArrays, predictions: np.ndarray | None
) -> dict[str, dict[str, int]]:
    """Returns the number of queries by true class and then by predicted class.

    `episodes` index `dataset`, and `predictions` are their [episodes, queries] labels. The result
    is empty if the predictions are missing or invalid.
    """
    if predictions is None or predictions.shape != episodes.query.shape:
        return {}
    if predictions.min() < 0 or predictions.max() > episodes.support_labels.max():
        return {}  # corrupt, in a file of scores that predates checksums
    labels, class_count = dataset.labels, len(dataset.classes)
    episode_indices = np.arange(len(predictions))[:, None]
    classes = np.zeros_like(episodes.support)  # the dataset's class for each episode's labels
    classes[episode_indices, episodes.support_labels] = labels[episodes.support]
    pairs = labels[episodes.query].astype(int) * class_count + classes[episode_indices, predictions]
    confusion: dict[str, dict[str, int]] = {}
    for pair, count in zip(*np.unique(pairs, return_counts=True), strict=True):
        true_class, predicted_class = (dataset.classes[i] for i in divmod(pair, class_count))
        confusion.setdefault(true_class, {})[predicted_class] = int(count)
    return confusion
