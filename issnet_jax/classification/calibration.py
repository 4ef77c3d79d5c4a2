"""A classifier's confidences and outlier threshold, calibrated on its support set alone."""

import numpy as np
from scipy import special
from sklearn.preprocessing import normalize

# Confidences are a softmax of scores, in units of the support's margin, times an inverse
# temperature. That is fitted to held-out examples, which are few, so it has a log-normal prior.
_PRIOR_MEDIAN, _PRIOR_LOG_STD = 6.0, 0.6
_LOG_OFFSETS = np.linspace(-3, 3, 241)  # of the candidates, from the prior's median
_OUTLIER_PERCENTILE = 98  # of the distances from each example to its nearest neighbor
_BATCH_SIZE = 1024


def _compute_class_weights(labels: np.ndarray) -> np.ndarray:
    """Returns weights that balance the classes of `labels`, and sum to the effective count."""
    weights = 1 / np.bincount(labels)[labels]
    return weights * weights.sum() / (weights @ weights) if len(labels) else weights


def compute_margin(scores: np.ndarray, labels: np.ndarray) -> float:
    """Returns the class-balanced mean by which the true class scores above the other classes.

    It is a unit in which any method's `scores` [n, n_way] for the `labels` [n] are comparable.
    """
    true_scores = scores[np.arange(len(labels)), labels]
    other_scores = (scores.sum(1) - true_scores) / (scores.shape[1] - 1)
    margin = np.average(true_scores - other_scores, weights=_compute_class_weights(labels))
    return max(float(margin), 1e-6)


def fit_inverse_temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """Returns the maximum a posteriori inverse temperature.

    `scores` [n, n_way] are those of held-out examples with `labels` [n], in units of the margin.
    With n = 0, the result is the prior's median.
    """
    candidates = _PRIOR_MEDIAN * np.exp(_LOG_OFFSETS)
    indices, weights = np.arange(len(labels)), _compute_class_weights(labels)
    log_likelihoods = [
        special.log_softmax(candidate * scores, 1)[indices, labels] @ weights
        for candidate in candidates
    ]
    return float(candidates[np.argmax(log_likelihoods - (_LOG_OFFSETS / _PRIOR_LOG_STD) ** 2 / 2)])


def compute_nearest_distances(
    features: np.ndarray, examples: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """Returns the cosine distance from each of `features` to the nearest of `examples`.

    Given `groups`, `features` are the examples themselves, and each ignores its own group.
    """
    features, examples, similarities = normalize(features), normalize(examples).T, []
    for start in range(0, len(features), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        is_other_group = True if groups is None else groups[batch, None] != groups
        similarities.append((features[batch] @ examples).max(1, initial=-1, where=is_other_group))
    return 1 - np.concatenate(similarities)


def compute_outlier_threshold(examples: np.ndarray, groups: np.ndarray) -> float:
    """Returns the distance from all `examples` beyond which an image is an outlier.

    Each of `groups`, which mark copies, counts once, and is measured against the other groups.
    """
    _, first_indices = np.unique(groups, return_index=True)
    distances = compute_nearest_distances(examples, examples, groups)[first_indices]
    return float(np.percentile(distances, _OUTLIER_PERCENTILE, method="higher"))
