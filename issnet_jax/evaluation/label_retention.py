"""A classifier of source images, which measures whether their stylized copies keep the labels."""

import jax
import numpy as np

from issnet_jax.adaptation.linear import Linear
from issnet_jax.adaptation.method import fit_with_seed, predict_labels
from issnet_jax.base.hashing import derive_rng
from issnet_jax.data.image_cache import ArraySource
from issnet_jax.evaluation.features import embed_images
from issnet_jax.models.backbone import Extractor

_MAX_CLASS_COUNT = 20


def split_judge_indices(labels: np.ndarray, per_class: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns indices into `labels` to fit a judge on, and disjoint ones to test it on.

    Each has up to `per_class` images of the same classes, which are at most 20. Classes of a single
    image are omitted.
    """
    rng = derive_rng(0, "held out")
    classes = rng.permutation(np.flatnonzero(np.bincount(labels) > 1))[:_MAX_CLASS_COUNT]
    samples = [rng.permutation(np.flatnonzero(labels == c))[: 2 * per_class] for c in classes]
    fit_indices = [index for sample in samples for index in sample[::2]]
    test_indices = [index for sample in samples for index in sample[1::2]]
    return np.array(fit_indices, int), np.array(test_indices, int)


class LabelJudge:
    """A ridge regression on the features of `extractor`, fitted to uint8 `images` and `labels`."""

    def __init__(self, extractor: Extractor, images: ArraySource, labels: np.ndarray) -> None:
        self._extractor = extractor
        self._classes, class_indices = np.unique(labels, return_inverse=True)
        self._method = Linear(len(self._classes))
        features = embed_images(extractor, images)
        self._state = jax.jit(fit_with_seed)(self._method, features, class_indices, 0)

    def predict_labels(self, images: ArraySource) -> np.ndarray:
        """Returns the predicted label of each of the uint8 `images`."""
        features = embed_images(self._extractor, images)
        return self._classes[jax.jit(predict_labels)(self._method, self._state, features)[0]]
