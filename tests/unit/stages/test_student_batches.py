import numpy as np
import pytest

from issnet_jax.stages.student_batches import sample_episode_indices


@pytest.mark.parametrize("seed", range(5))
def test_episodic_batch_interleaves_distinct_classes_without_early_repeats(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(6), [3, 4, 9, 9, 9, 9]))
    indices_by_class = [np.flatnonzero(labels == label) for label in range(6)]
    indices = sample_episode_indices(indices_by_class, 4, 22, rng)
    assert len(set(labels[indices[:4]])) == 4
    assert (labels[indices] == np.resize(labels[indices[:4]], 22)).all()
    for class_indices in (indices[start::4] for start in range(4)):
        assert len(set(class_indices)) == min(
            len(class_indices), len(indices_by_class[labels[class_indices[0]]])
        )
