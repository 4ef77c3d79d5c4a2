"""A classifier's balanced accuracy, estimated on held-out examples."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from issnet_jax.classification.examples import Examples

_TAIL_PROBABILITY = 0.025
# A fold learns from fewer examples than the classifier, so it underestimates. The upper end of the
# interval allows for that by this factor on the variance.
_UPPER_VARIANCE_FACTOR = 1.5


class CrossValidation(NamedTuple):
    """Results on held-out support images, in percent.

    Attributes:
        accuracy: The balanced accuracy: the mean of those `recalls` that are known.
        low: The lower end of the 95% interval of the balanced accuracy over all classes.
        high: Its upper end.
        images: How many checked examples were held out. Copies count once.
        recalls: One per class, or None where no checked example could be held out. It is empty in
            a classifier that was saved without it, whose other fields describe plain accuracy.
    """

    accuracy: float
    low: float
    high: float
    images: int
    recalls: tuple[float | None, ...] = ()


def split_folds(
    labels: np.ndarray, groups: np.ndarray, fold_count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Returns the indices that each of up to `fold_count` stratified folds holds out.

    Examples with the same value in `groups` share a fold, and no fold holds a whole class of
    `labels`. `rng` shuffles the groups.
    """
    class_sizes = np.bincount(labels)

    def exclude_whole_classes(indices: np.ndarray) -> np.ndarray:
        is_whole_class = np.bincount(labels[indices], minlength=len(class_sizes)) == class_sizes
        return indices[~np.isin(groups[indices], groups[is_whole_class[labels]])]

    group_ids, first_indices = np.unique(groups, return_index=True)
    order = rng.permutation(len(group_ids))
    order = group_ids[order[labels[first_indices[order]].argsort(kind="stable")]]
    has_one_group = np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0]) == 1
    order = order[~np.isin(order, groups[has_one_group[labels]])]
    masks = (
        np.isin(groups, order[fold::fold_count]) for fold in range(min(fold_count, len(order)))
    )
    folds = (exclude_whole_classes(np.flatnonzero(mask)) for mask in masks)
    return [fold for fold in folds if len(fold)]


def summarize_predictions(examples: Examples, predictions: np.ndarray) -> CrossValidation | None:
    """Scores `predictions` of `examples`, which are -1 for those that were never held out.

    Returns None if no checked example was held out.
    """
    is_held_out = predictions >= 0
    result = _summarize_subset(examples, predictions, is_held_out & examples.is_checked)
    if result is None or examples.is_checked.all():
        return result
    # Users check uncertain and wrong predictions first, so the checked examples underestimate the
    # accuracy. The unchecked ones agree with the classifier too often, and give an upper bound.
    optimistic = _summarize_subset(examples, predictions, is_held_out) or result
    return result._replace(high=max(result.high, optimistic.high))


def _summarize_subset(
    examples: Examples, predictions: np.ndarray, mask: np.ndarray
) -> CrossValidation | None:
    if not mask.any():
        return None
    labels, class_count = examples.labels[mask], examples.labels.max() + 1
    keys = np.stack([labels, examples.groups[mask]])
    _, inverse, group_sizes = np.unique(keys, axis=1, return_inverse=True, return_counts=True)
    weights, is_correct = 1 / group_sizes[inverse], predictions[mask] == labels
    counts = np.bincount(labels, weights, class_count)
    correct_counts = np.bincount(labels, weights * is_correct, class_count)
    recalls = [
        float(100 * correct_count / count) if count else None
        for correct_count, count in zip(correct_counts, counts, strict=True)
    ]
    accuracy = float(np.mean([recall for recall in recalls if recall is not None]))
    low, high = _compute_interval(accuracy / 100, counts)
    return CrossValidation(accuracy, 100 * low, 100 * high, len(group_sizes), tuple(recalls))


def _compute_interval(accuracy: float, counts: np.ndarray) -> tuple[float, float]:
    """Returns the 95% interval of a balanced `accuracy`, measured on `counts` examples per class.

    It is the Clopper-Pearson interval for the size of an unweighted sample with the same variance.
    A class without examples may have any recall.
    """
    nonzero_counts = counts[counts > 0]
    sample_size = len(nonzero_counts) ** 2 / (1 / nonzero_counts).sum()
    successes, failures = sample_size * accuracy, sample_size * (1 - accuracy)
    low = special.betaincinv(successes, failures + 1, _TAIL_PROBABILITY) if successes > 1e-9 else 0
    successes, failures = successes / _UPPER_VARIANCE_FACTOR, failures / _UPPER_VARIANCE_FACTOR
    high = (
        special.betaincinv(successes + 1, failures, 1 - _TAIL_PROBABILITY) if failures > 1e-9 else 1
    )
    measured_fraction = len(nonzero_counts) / len(counts)
    return float(measured_fraction * low), float(1 - measured_fraction * (1 - high))


def describe_accuracy(result: CrossValidation | None, classes: Sequence[object]) -> Iterator[str]:
    """Yields sentences for the user about the `result` of a classifier of `classes`."""
    if result is None:
        yield (
            "Accuracy is unknown, and confidences are approximate: no checked example could be "
            "held out."
        )
        return
    chance, metric_name = 100 / len(classes), "balanced accuracy" if result.recalls else "accuracy"
    interval = f"95% interval {result.low:.0f} to {result.high:.0f}%"
    summary = f"Cross-validated on {result.images} examples: {result.accuracy:.0f}% {metric_name}"
    if not result.recalls:
        yield f"{summary} ({interval})."
        yield (
            "This classifier was saved by an earlier release, and is unreliable if its support had "
            "unequal classes or copies. Fit it again to get its balanced accuracy."
        )
        return
    yield f"{summary} ({interval}; chance is {chance:.0f}%)."
    recalls = ("unknown" if recall is None else f"{recall:.0f}%" for recall in result.recalls)
    yield f"Recall: {', '.join(f'{c} {r}' for c, r in zip(classes, recalls, strict=True))}."
    if result.low <= chance:
        yield (
            "The accuracy may be no better than chance, and confidences may be too high. Add "
            "checked examples, especially to the smallest classes."
        )
