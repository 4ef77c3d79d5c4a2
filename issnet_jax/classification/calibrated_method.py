"""A few-shot method fitted to one support set, with calibrated probabilities."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy import special

from issnet_jax.adaptation.method import Method, State, fit_with_seed
from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import derive_rng, derive_seed
from issnet_jax.base.parallel import map_parallel
from issnet_jax.base.progress import Progress
from issnet_jax.classification import calibration
from issnet_jax.classification.cross_validation import (
    CrossValidation,
    split_folds,
    summarize_predictions,
)
from issnet_jax.classification.embedder import EmbeddedBatch
from issnet_jax.classification.examples import Examples
from issnet_jax.runtime.workers import map_indices
from issnet_jax.tuning import Workers, plan_image_workers

_FEATURE_BATCH_SIZE = 64

_fit_state = jax.jit(fit_with_seed)
_score_queries = jax.jit(lambda fitted, queries: fitted[0].score(fitted[1], queries))


class BatchPredictions(NamedTuple):
    """The predictions for a batch of images, with a row for each of `block.images`.

    Attributes:
        block: The batch's readable `images`, and the `failures` of the others.
        probabilities: [image_count, class_count], in the order of the classifier's `classes_`.
        unlike: [image_count] booleans: whether each image is an outlier, unlike any class.
    """

    block: EmbeddedBatch
    probabilities: np.ndarray
    unlike: np.ndarray


def _compute_scores(method: Method, state: State, inputs: np.ndarray) -> np.ndarray:
    """Returns [n, n_way] scores.

    All batches have one shape, so that not even rounding depends on the other rows.
    A transductive `method` gets all `inputs` in one batch, without padding.
    """
    if method.takes == "images" and not method.transductive:
        workers = plan_image_workers(inputs.shape[1])
    else:
        batch_size = len(inputs) if method.transductive else _FEATURE_BATCH_SIZE
        workers = Workers(jax.local_devices()[:1], batch_size)
    scores = map_indices(
        lambda fitted, indices: _score_queries(fitted, inputs[indices]),
        (method, state),
        len(inputs),
        workers,
    )
    if not np.isfinite(scores).all():
        raise UserError(
            f"The method {method.name} diverged on this model: its scores are not finite. Use "
            "another method."
        )
    return scores.astype(np.float64)


@dataclasses.dataclass(frozen=True)
class CalibratedMethod:
    """A method with its fitted state, its calibration and its cross-validated accuracy."""

    method: Method
    state: State
    example_features: np.ndarray  # [example_count, d], of the support's distinct images
    labels: np.ndarray | None  # [example_count]; None in a classifier that was saved without them
    logit_scale: float  # the factor from the method's scores to logits
    outlier_threshold: float  # a cosine distance to the nearest example
    cross_validation: CrossValidation | None

    @classmethod
    def fit_support(
        cls, method: Method, support: EmbeddedBatch, examples: Examples, fold_count: int, seed: int
    ) -> Self:
        """Cross-validates and calibrates a method, and fits it to all examples.

        Args:
            method: The method to fit.
            support: All support images, with their pixels if `method` takes images.
            examples: The examples that remain of `support` after merging copies.
            fold_count: The maximum number of folds; 0 skips the cross-validation.
            seed: The seed of the folds and of each fit.
        """
        labels, indices = examples.labels, np.arange(len(examples.labels))
        # A held-out example is scored by one image, since a mean of copies is easier than a query.
        features = support.features[examples.indices]
        queries, inputs = features, examples.features
        if method.takes == "images":
            queries = inputs = support.pixels[examples.indices]
        folds = split_folds(labels, examples.groups, fold_count, derive_rng(seed, "folds"))
        scores, predictions = np.zeros((len(labels), method.n_way)), np.full(len(labels), -1)
        fit_seed = derive_seed(seed, "fit")

        def compile_fit(support_size: int) -> None:
            arguments = inputs[:support_size], labels[:support_size], fit_seed
            _fit_state.lower(method, *arguments).compile()

        with Progress("fitting", len(folds) + 1, "fit", brief=True) as progress:
            # Each support size needs its own program, and compiling takes longer than fitting.
            support_sizes = {len(labels), *(len(labels) - len(fold) for fold in folds)}
            list(map_parallel(compile_fit, support_sizes))
            for test_indices in (*folds, indices[:0]):  # the last fit, to all examples, is kept
                train_indices = np.setdiff1d(indices, test_indices)
                train_inputs, train_labels = inputs[train_indices], labels[train_indices]
                state = _fit_state(method, train_inputs, train_labels, fit_seed)
                train_scores = _compute_scores(method, state, train_inputs)
                margin = calibration.compute_margin(train_scores, train_labels)
                if len(test_indices):
                    test_scores = _compute_scores(method, state, queries[test_indices]) / margin
                    scores[test_indices] = test_scores
                    predictions[test_indices] = test_scores.argmax(1)
                progress.advance()
        is_evidence = (predictions >= 0) & examples.is_checked
        return cls(
            method,
            jax.device_get(state),
            features,
            labels,
            calibration.fit_inverse_temperature(scores[is_evidence], labels[is_evidence]) / margin,
            calibration.compute_outlier_threshold(features, examples.groups),
            summarize_predictions(examples, predictions),
        )

    def predict_batch(self, batch: EmbeddedBatch) -> BatchPredictions:
        """Returns the class probabilities and the outlier flags of the images in `batch`."""
        if not batch.images:
            return BatchPredictions(batch, np.zeros((0, self.method.n_way)), np.zeros(0, bool))
        inputs = batch.features if self.method.takes == "features" else batch.pixels
        logits = self.logit_scale * _compute_scores(self.method, self.state, inputs)
        distances = calibration.compute_nearest_distances(batch.features, self.example_features)
        is_outlier = distances > self.outlier_threshold
        return BatchPredictions(batch, special.softmax(logits, 1), is_outlier)

    def get_arrays(self) -> dict[str, Any]:
        """Returns the arrays to save, by their stored names."""
        labels = {} if self.labels is None else {"labels": self.labels}
        return {"state": self.state, "examples": self.example_features, **labels}

    def build_record(self) -> dict[str, Any]:
        """Returns the JSON values to save, by their stored names."""
        return {
            "scale": self.logit_scale,
            "ordinary_distance": self.outlier_threshold,
            "cross_validation": self.cross_validation and self.cross_validation._asdict(),
        }

    @classmethod
    def from_record(cls, method: Method, arrays: dict[str, Any], record: dict[str, Any]) -> Self:
        """Restores `method` from the `arrays` of `get_arrays` and `record` of `build_record`."""
        result = record["cross_validation"] and CrossValidation(**record["cross_validation"])
        return cls(
            method,
            arrays["state"],
            arrays["examples"],
            arrays.get("labels"),
            record["scale"],
            record["ordinary_distance"],
            result and result._replace(recalls=tuple(result.recalls)),
        )
