import numpy as np
from numpy.testing import assert_allclose
from sklearn.preprocessing import normalize

from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.data.episodes import EpisodeArrays
from issnet_jax.evaluation.episode_runner import run_episodes


def test_run_episodes_non_finite_scores_gives_nan_accuracy():
    features, single_index = np.full((2, 3), np.nan, np.float32), np.arange(1)
    episodes = EpisodeArrays(*[np.arange(2)[None]] * 4)
    [results] = run_episodes(Prototypes(2), features, episodes, single_index, single_index)
    assert np.isnan(results.accuracies).all()


def test_run_episodes_many_feature_episodes_returns_accuracy_of_each():
    rng, count = np.random.default_rng(0), 655
    features, indices = (
        rng.normal(size=(50, 8)).astype(np.float32),
        rng.integers(50, size=(count, 12)),
    )
    labels = np.tile([0, 1], (count, 6))
    episodes = EpisodeArrays(indices[:, :2], labels[:, :2], indices[:, 2:], labels[:, 2:])
    episode_indices = np.flatnonzero(indices[:, 0] != indices[:, 1])
    batches = list(
        run_episodes(Prototypes(2), features, episodes, np.arange(count), episode_indices)
    )

    normalized = normalize(features)[indices[episode_indices]]
    nearest = (normalized[:, 2:] @ normalized[:, :2].mT).argmax(-1)
    assert np.concatenate([batch.indices for batch in batches]).tolist() == episode_indices.tolist()
    accuracies = np.concatenate([batch.accuracies[:, 0] for batch in batches])
    assert_allclose(accuracies, 100 * (nearest == labels[episode_indices, 2:]).mean(1), atol=1e-4)
