import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.accuracy.feature_support import build_embedded_batch, fit_features
from issnet_jax import FewShotClassifier
from issnet_jax.adaptation.best import Best
from issnet_jax.adaptation.descriptors import DescriptorBlock
from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.classification.transduction import predict_transductively
from tests.support import formulas, inputs


@pytest.mark.parametrize(
    "method", [Prototypes(2), Best(2, blocks=(DescriptorBlock(20, 1.0),))], ids=lambda m: m.name
)
def test_predict_transductively_imbalanced_queries_keep_accuracy(method):
    rng, accuracies = np.random.default_rng(0), []
    labels, query_labels = np.repeat([0, 1], 3), np.repeat([0, 1], [95, 5])
    for _ in range(15):
        means = rng.normal(0, 0.55, (2, 20)) + 2
        support, queries = (
            means[y] + rng.normal(size=(len(y), 20)) for y in (labels, query_labels)
        )
        calibrated, batch = (
            fit_features(method, support, labels, fold_count=0),
            build_embedded_batch(queries),
        )
        predictions = calibrated.predict_batch(batch), *predict_transductively(calibrated, [batch])
        accuracies.append([np.mean(p.probabilities.argmax(1) == query_labels) for p in predictions])
    inductive, transductive = np.mean(accuracies, 0)
    assert transductive > inductive - 0.02 > 0.8


class QueryCounter(Prototypes):
    """Scores the first class by the number of queries that it is given."""

    @property
    def transductive(self):
        return True

    def score(self, state, queries):
        return jnp.zeros((len(queries), 2)).at[:, 0].set(len(queries) * 1e-9)


def test_predict_proba_transductive_method_gets_one_batch(tiny_model):
    classifier = FewShotClassifier(tiny_model, QueryCounter)
    classifier.fit(inputs.create_pixels(2, 36), [0, 1])
    assert classifier.is_transductive
    expected = formulas.softmax([150e-9 * classifier._calibrated.logit_scale, 0])
    assert_allclose(classifier.predict_proba(inputs.create_pixels(150, 36)), [expected] * 150, 1e-5)
