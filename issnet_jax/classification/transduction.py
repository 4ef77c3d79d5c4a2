"""Transductive prediction: classifies a set of query images jointly."""

import dataclasses
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from scipy import special
from sklearn.preprocessing import normalize

from issnet_jax.adaptation.best_transductive import refine_logits
from issnet_jax.adaptation.method import TransductionInputs
from issnet_jax.adaptation.propagation import propagate_labels
from issnet_jax.classification.calibrated_method import BatchPredictions, CalibratedMethod
from issnet_jax.classification.embedder import EmbeddedBatch

MAX_TRANSDUCTIVE_IMAGES = 10_000  # memory grows quadratically, with the pairwise matrices
# The strength of the prior of equal class sizes. Users' images may be 95:5, where a stronger prior
# loses accuracy.
_BALANCE_STRENGTH = 0.3

_refine_logits = jax.jit(refine_logits, static_argnums=2)
_prepare_transduction = jax.jit(lambda method, *inputs: method.prepare_transduction(*inputs))
_propagate_labels = jax.jit(propagate_labels, static_argnums=2)


def predict_transductively(
    calibrated: CalibratedMethod, batches: Iterable[EmbeddedBatch]
) -> Iterator[BatchPredictions]:
    """Yields the predictions of `calibrated` for `batches`, after reading all of them."""
    if calibrated.method.transductive:
        yield calibrated.predict_batch(_concatenate_batches(list(batches)))
        return
    inductive = [_drop_pixels(calibrated.predict_batch(batch)) for batch in batches]
    probabilities = np.concatenate([predictions.probabilities for predictions in inductive])
    if len(probabilities):
        features = np.concatenate([batch.features for batch, _, _ in inductive if batch.images])
        probabilities = _refine_probabilities(calibrated, features, probabilities)
    end_indices = np.cumsum([len(predictions.unlike) for predictions in inductive])
    refined_batches = np.split(probabilities, end_indices[:-1])
    for predictions, refined in zip(inductive, refined_batches, strict=True):
        yield predictions._replace(probabilities=refined)


def _drop_pixels(predictions: BatchPredictions) -> BatchPredictions:
    """Returns `predictions` without a reference to their pixels, so that the memory is freed."""
    empty_pixels = predictions.block.pixels[:0].copy()
    return predictions._replace(block=dataclasses.replace(predictions.block, pixels=empty_pixels))


def _concatenate_batches(batches: list[EmbeddedBatch]) -> EmbeddedBatch:
    readable = [batch for batch in batches if batch.images] or batches
    return EmbeddedBatch(
        [image for batch in readable for image in batch.images],
        np.concatenate([batch.features for batch in readable]),
        np.concatenate([batch.pixels for batch in readable]),
        {name: reason for batch in batches for name, reason in batch.failures.items()},
    )


def _refine_probabilities(
    calibrated: CalibratedMethod, features: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Returns transductive probabilities, from all `features` and inductive `probabilities`."""
    scores = np.log(np.maximum(probabilities, 1e-300))
    # A classifier saved without labels keeps its original algorithm, which assumes equal classes.
    has_labels = calibrated.labels is not None
    if inputs := _prepare_transduction(calibrated.method, calibrated.state, features):
        logits = _refine_logits(inputs, scores, _BALANCE_STRENGTH if has_labels else None)
    elif calibrated.labels is not None:
        support = normalize(calibrated.example_features)
        inputs = TransductionInputs(support, jax.device_put(calibrated.labels), normalize(features))
        logits = _refine_logits(inputs, scores, _BALANCE_STRENGTH)
    else:
        propagated = _propagate_labels(normalize(features), probabilities, calibrated.method.n_way)
        return normalize(np.maximum(np.asarray(propagated), 0) + 1e-6 * probabilities, "l1")
    return special.softmax(np.asarray(logits, np.float64), 1)
