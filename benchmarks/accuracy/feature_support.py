"""Fits `FewShotClassifier`'s head to features that a benchmark has already computed."""

import numpy as np

from issnet_jax.adaptation.method import Method
from issnet_jax.classification.calibrated_method import CalibratedMethod
from issnet_jax.classification.embedder import EmbeddedBatch
from issnet_jax.classification.examples import merge_copies
from issnet_jax.data.copies import Copies


def build_embedded_batch(features: np.ndarray) -> EmbeddedBatch:
    """Returns a batch of `features`, [..., d], without images."""
    flattened = features.reshape(-1, features.shape[-1])
    return EmbeddedBatch([None] * len(flattened), flattened, np.zeros(0), {})


def fit_features(
    method: Method,
    features: np.ndarray,
    labels: np.ndarray,
    copies: Copies | None = None,
    is_checked: np.ndarray | None = None,
    fold_count: int = 5,
    seed: int = 0,
) -> CalibratedMethod:
    """Fits `method` to `features` and `labels`, and calibrates it on `fold_count` folds from
    `seed`.

    `copies` groups duplicate images, and `is_checked` marks verified labels. By default all images
    are distinct and verified.
    """
    indices = np.arange(len(labels))
    is_checked = indices >= 0 if is_checked is None else is_checked
    examples = merge_copies(features, labels, copies or Copies(indices, indices), is_checked)
    method = method.replace(n_way=int(labels.max()) + 1)
    return CalibratedMethod.fit_support(
        method, build_embedded_batch(features), examples, fold_count, seed
    )
