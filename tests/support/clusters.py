"""Synthetic descriptors of two blocks."""

import numpy as np
from sklearn.preprocessing import normalize

from issnet_jax.adaptation.descriptors import (
    DescriptorBlock,
)

BLOCKS = (DescriptorBlock(6, 1.0), DescriptorBlock(10, 1.0))


def sample_clusters(counts, seed, noise):
    """Returns features and labels. The first block separates the classes; the second is noise."""
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    informative = np.eye(6)[labels] + rng.normal(0, noise, (len(labels), 6))
    return np.hstack(
        [normalize(informative), normalize(rng.normal(size=(len(labels), 10)))]
    ), labels
