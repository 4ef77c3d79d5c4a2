import numpy as np

from issnet_jax.evaluation.statistics import estimate_mean
from issnet_jax.reporting.claims import judge_gain


def test_judge_gain_single_episode_is_undecided():
    assert judge_gain(estimate_mean([np.array([[5.0]])])).startswith("undecided")
