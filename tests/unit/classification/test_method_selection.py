"""A classifier with a user's method, and the methods that it shares with scikit-learn."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.base import clone

from issnet_jax import FewShotClassifier, UserError, load_backbone
from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.main import main
from tests.support import inputs

IMAGES = inputs.create_pixels(6, 36)


class Inverted(Prototypes):
    """It inherits the name `prototypes`."""

    def score(self, state, queries):
        return -super().score(state, queries)


@pytest.mark.parametrize("labels", ["aabbcc", "aaabbb"])
def test_decision_function_and_transform_match_probabilities_and_backbone(tiny_model, labels):
    classifier = FewShotClassifier(tiny_model, "prototypes", folds=0).fit(IMAGES, list(labels))
    scores, probabilities = classifier.decision_function(IMAGES), classifier.predict_proba(IMAGES)
    if len(set(labels)) == 2:
        assert_allclose(special.expit(scores), probabilities[:, 1])
    else:
        assert_allclose(special.softmax(scores, 1), probabilities)
    features = load_backbone(tiny_model).embed(IMAGES)
    assert_allclose(classifier.transform(IMAGES), features, atol=1e-6)
    assert classifier.transform([]).shape == (0, features.shape[1])


def test_load_unregistered_subclass_needs_its_class(tiny_model, tmp_path):
    classifier = clone(FewShotClassifier(tiny_model, Inverted, folds=0)).fit(IMAGES, list("aabbcc"))
    classifier.save(tmp_path)
    with pytest.raises(UserError, match="fitted with the class Inverted"):
        FewShotClassifier.load(tmp_path)
    loaded = FewShotClassifier.load(tmp_path, Inverted)
    assert np.array_equal(loaded.predict_proba(IMAGES), classifier.predict_proba(IMAGES))


def test_fit_fixed_option_raises(tiny_model):
    classifier = FewShotClassifier(tiny_model, "finetune", method_options={"augment": True})
    with pytest.raises(UserError, match="always uses augment=False"):
        classifier.fit(IMAGES, list("aabbcc"))


def test_classify_option_of_plugin_is_applied_and_saved(tiny_model, plugin_directory, monkeypatch):
    monkeypatch.chdir(plugin_directory.parent)
    support = str(inputs.write_class_directories(plugin_directory.parent / "support"))
    flags = [f"--model={tiny_model}", "--method=constant", "--option=label=1", "--save=saved"]
    assert main(["classify", support, support, *flags]) == 0
    assert main(["classify", "saved", support, "--out=later.csv"]) == 0
    for name in ("predictions.csv", "later.csv"):
        with open(name) as file:
            assert {row["label"] for row in csv.DictReader(file)} == {"class 1"}
