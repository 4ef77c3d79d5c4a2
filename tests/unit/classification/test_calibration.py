import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_distances

from issnet_jax.classification import calibration
from tests.support import formulas


def test_compute_outlier_threshold_copies_do_not_lower_it():
    examples = np.random.default_rng(0).random((9, 5))
    expected = np.sort(cosine_distances(examples), 1)[:, 1].max()
    groups = np.tile(np.arange(9), 2)
    threshold = calibration.compute_outlier_threshold(examples[groups], groups)
    assert threshold == pytest.approx(expected)


@pytest.mark.parametrize("expected", [1.5, 12])
def test_fit_inverse_temperature_many_examples_recovers_true_value(expected):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 0.3, (4000, 5))
    labels = rng.multinomial(1, formulas.softmax(expected * scores)).argmax(1)
    inverse_temperature = calibration.fit_inverse_temperature(scores, labels)
    assert inverse_temperature == pytest.approx(expected, rel=0.1)
