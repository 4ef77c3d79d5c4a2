"""Agreement with PyTorch, on real images and trained weights."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax.adaptation.propagation import propagate_labels
from issnet_jax.losses import spectral_penalty
from issnet_jax.main import main
from issnet_jax.models.backbone import Backbone
from issnet_jax.storage.model_loading import open_backbone
from tests.support import formulas
from tests.support.reference_finetune import measure_finetune_errors

compute_features = jax.jit(Backbone.features)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def vectors(real_data):
    return dict(np.load(real_data / "reference/vectors.npz"))


@pytest.fixture(scope="module")
def backbone(real_data):
    return open_backbone(real_data / "reference/resnet10.safetensors", 64, 64)


@pytest.mark.parametrize("images", ["support", "large"])
def test_features_match_pytorch(backbone, vectors, images):
    assert_close(
        compute_features(backbone, vectors[images] / 255), vectors[f"{images}_features_eval"]
    )


def test_training_features_and_spectral_penalty_match_pytorch(backbone, vectors):
    apply = jax.jit(lambda v, x: backbone.module.apply(v, x, train=True, mutable=["batch_stats"]))
    features, _ = apply(backbone.variables, vectors["support"] / 255)
    assert_close(features, vectors["support_features_train"])
    for closed_form in (False, True):
        assert_close(spectral_penalty(features, 0, closed_form) / vectors["support_bsr"], 1)


def test_finetune_six_steps_match_pytorch(backbone, vectors):
    def run_in_sequence(function, backbone, scales):
        compiled = jax.jit(function)
        return jax.tree.map(lambda *x: np.stack(x), *(compiled(backbone, s) for s in scales))

    errors = measure_finetune_errors(backbone, vectors, run_in_sequence)
    assert max(errors.values()) < 1e-4, errors


def test_propagate_labels_matches_pytorch(vectors):
    probabilities = formulas.softmax(vectors["query_logits"])
    assert_close(
        jax.jit(propagate_labels)(vectors["query_features"], probabilities), vectors["propagated"]
    )


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("prototypes", 0.2), pytest.param("finetune", 2, marks=pytest.mark.slow)],
)
def test_mean_accuracy_on_saved_episodes_matches_pytorch(real_data, tmp_path, method, tolerance):
    episodes = real_data / "reference/episodes.json"
    arguments = [
        "--config=finetune",
        f"--workdir={tmp_path}",
        f"--config.data.root={real_data}",
        "--config.data.image_size=64",
        f"--config.finetune.model={real_data}/reference/resnet10.safetensors",
        f"--config.finetune.episodes_file={episodes}",
        f"--config.finetune.methods={method}",
        "--config.finetune.augment=false",
    ]
    assert main(arguments) == 0

    actual_accuracies = {}
    for record in json.loads((tmp_path / "results.json").read_text()):
        name = record["method"] + "_lp" * record["transductive"]
        actual_accuracies[name] = actual_accuracies.get(name, []) + record["episodes"]
    reference_scores = [episode["pytorch"] for episode in json.loads(episodes.read_text())]
    assert set(actual_accuracies) == {
        name for name in reference_scores[0] if name.startswith(method)
    }
    for name, accuracies in actual_accuracies.items():
        expected = np.mean([scores[name] for scores in reference_scores])
        print(f"{name}: {np.mean(accuracies):.2f}, and PyTorch {expected:.2f}")
        assert len(accuracies) == len(reference_scores)
        assert abs(np.mean(accuracies) - expected) <= tolerance
