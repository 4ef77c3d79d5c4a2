"""Means with their 95% confidence intervals, over episodes, targets and training seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


class Estimate(NamedTuple):
    """A mean with its 95% confidence interval and its sample sizes."""

    mean: float
    ci95: float  # the interval's half-width; NaN if a target has only one episode
    episode_count: int  # summed over targets
    seed_count: int

    def format_interval(self, signed: bool = False) -> str:
        """Returns "MEAN ± CI95" with two decimals. If `signed`, a nonnegative mean has a "+"."""
        half_width = "n/a" if math.isnan(self.ci95) else f"{self.ci95:.2f}"
        return f"{self.mean:{'+' if signed else ''}.2f} ± {half_width}"


def compute_ci95(accuracies: ArrayLike) -> float:
    """Returns the half-width of the 95% interval of the mean of `accuracies`, [episode_count].

    The formula is the benchmark's. The result is NaN for a single value, which gives no estimate
    of the variance.
    """
    values = np.asarray(accuracies)
    if len(values) < 2:
        return math.nan
    return float(1.96 * values.std() / np.sqrt(len(values)))


def estimate_mean(scores_by_target: Sequence[np.ndarray]) -> Estimate:
    """Returns the equally weighted mean over targets, with its 95% interval.

    Targets have independent episodes but the same seeds. With several seeds, Student's t
    interval of the per-seed means is added to the interval of the episodes, in quadrature.

    Args:
        scores_by_target: For each target, its accuracies or paired differences as
            [seed_count, episode_count]. The episode count may differ between targets.
    """
    seed_means = np.mean([scores.mean(1) for scores in scores_by_target], 0)
    target_intervals = [compute_ci95(scores.mean(0)) for scores in scores_by_target]
    ci95 = np.linalg.norm(target_intervals) / len(scores_by_target)
    if (seed_count := len(seed_means)) > 1:
        t_quantile = special.stdtrit(seed_count - 1, 0.975)
        ci95 = np.hypot(ci95, t_quantile * seed_means.std(ddof=1) / np.sqrt(seed_count))
    episode_count = sum(scores.shape[1] for scores in scores_by_target)
    return Estimate(float(seed_means.mean()), float(ci95), episode_count, seed_count)
