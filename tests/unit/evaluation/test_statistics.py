import numpy as np
import pytest
from scipy import stats

from issnet_jax.evaluation.statistics import estimate_mean


def test_estimate_mean_several_seeds_matches_student_t_interval():
    seed_means = np.array([50.0, 52.0, 57.0])
    low, high = stats.ttest_1samp(seed_means, 0).confidence_interval()
    estimate = estimate_mean([np.tile(seed_means[:, None], 10)])
    assert estimate == pytest.approx((53, (high - low) / 2, 10, 3))
