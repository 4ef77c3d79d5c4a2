"""The Python interface for classifying the user's own images."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from issnet_jax import registry
from issnet_jax.adaptation.method import Method
from issnet_jax.base.errors import UserError
from issnet_jax.classification.calibrated_method import BatchPredictions, CalibratedMethod
from issnet_jax.classification.cross_validation import CrossValidation
from issnet_jax.classification.embedder import Embedder, load_backbone
from issnet_jax.classification.examples import merge_copies
from issnet_jax.classification.method_selection import (
    describe_method,
    get_inductive_name,
    restore_method,
    select_method,
)
from issnet_jax.classification.transduction import MAX_TRANSDUCTIVE_IMAGES, predict_transductively
from issnet_jax.data.copies import find_copies
from issnet_jax.data.image_cache import validate_readable
from issnet_jax.data.image_inputs import wrap_images
from issnet_jax.data.images.intensity import IntensityRange
from issnet_jax.data.sources.label_checks import find_numeric_label_problem
from issnet_jax.registry import MethodSpec
from issnet_jax.storage.saved_classifier import SavedClassifier, read_classifier, write_classifier

log = logging.getLogger(__name__)


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that learns image classes from a few examples of each.

    An image is a path, a Pillow image, or an array with its channels last: uint8, uint16, or floats
    from 0 to 1. Each `X` is one image or a sequence of them. Invalid input raises `UserError`, a
    `ValueError` that lists every unreadable file. Only `stream` continues past such files.

    Example:
        classifier = FewShotClassifier().fit(["cat.jpg", "dog.jpg"], ["cat", "dog"])
        labels = classifier.predict(["new.jpg"])

    Args:
        model: A pretrained backbone's name, such as "dinov2-small", "resnet18" or "resnet50"; or
            the path of a workdir, a student's checkpoint, a saved classifier or a file of weights.
        method: "best", "linear", "prototypes", "finetune", an extension's name, or a subclass of
            `Method`. "best-transductive" is "best" with `transductive`.
        method_options: The method's options by name, where they differ from their defaults.
        image_size: The input size in pixels of a pretrained backbone or a file of weights; 224 by
            default. A workdir or a saved classifier has a fixed size.
        transductive: Whether to classify the images of one call jointly, up to 10,000 of them. The
            probabilities are then uncalibrated. Otherwise a prediction never depends on the other
            images, unless an extension's method is itself transductive.
        folds: The number of cross-validation folds, which measure the accuracy and calibrate the
            probabilities: 2 or more, or 0 to skip the cross-validation.
        seed: The random seed of the folds and of fine-tuning.
        cache: Whether to cache the features of files under $ISSNET_CACHE.

    Attributes:
        classes_: The sorted labels, in the order of `predict_proba`'s columns.
        cross_validation_: The balanced `accuracy` in percent, its 95% interval from `low` to
            `high`, the count of held-out `images` and the per-class `recalls`; or None.
        intensity_range_: The intensities that become black and white in images of more than 8
            bits; None if the support set had no such image.
    """

    def __init__(
        self,
        model: str | os.PathLike = "dinov2-small",
        method: MethodSpec = "best",
        *,
        method_options: Mapping[str, Any] | None = None,
        image_size: int | None = None,
        transductive: bool = False,
        folds: int = 5,
        seed: int = 0,
        cache: bool = True,
    ) -> None:
        self.model = model
        self.method = method
        self.method_options = method_options
        self.image_size = image_size
        self.transductive = transductive
        self.folds = folds
        self.seed = seed
        self.cache = cache

    def fit(self, X: Any, y: Any, checked: Any = None) -> Self:
        """Fits the classifier to a support set, and returns it.

        Copies of an image are reported in a warning, and count as one example.

        Args:
            X: The n support images.
            y: Their n labels, strings or integers, of at least two classes.
            checked: n booleans: whether a person has verified each label; all true by default.
                Unchecked images are trained on, but do not count toward accuracy or calibration.

        Raises:
            UserError: A parameter or label is invalid, or an image is unreadable.
        """
        images, y = wrap_images(X), np.asarray(y)
        is_checked = np.ones(len(images), bool) if checked is None else np.asarray(checked, bool)
        registry.get_method_class(self.method)  # validates the name before any slow step
        if self.folds < 0 or self.folds == 1:
            raise UserError(
                f"Invalid folds={self.folds}: expected an integer >= 2, or 0 for no "
                "cross-validation."
            )
        for name, shape in (("y", y.shape), ("checked", is_checked.shape)):
            if shape != (len(images),):
                raise UserError(
                    f"Invalid shape {shape} of {name}: expected one value for each of the "
                    f"{len(images)} images."
                )
        classes, labels = _encode_labels(y)

        backbone = load_backbone(self.model, self.image_size).backbone
        method = select_method(
            self.method, self.method_options, backbone, len(classes), len(images)
        )
        embedder = Embedder(backbone, self.cache, method)
        intensity = embedder.compute_intensity_range(images)
        support = embedder.embed_all(images, intensity, keep_pixels=method.takes == "images")
        copies = find_copies(embedder.read_signatures(images, intensity), labels)
        for line in copies.describe([image.name for image in images], y.tolist()):
            log.warning(line)
        examples = merge_copies(support.features, labels, copies, is_checked)
        self._calibrated = CalibratedMethod.fit_support(
            method, support, examples, int(self.folds), int(self.seed)
        )
        self._embedder, self.classes_, self.intensity_range_ = embedder, classes, intensity
        self._is_refined = bool(get_inductive_name(self.method))
        return self

    @property
    def cross_validation_(self) -> CrossValidation | None:
        """Balanced accuracy on held-out support images; None if no checked one was held out."""
        return self._calibrated.cross_validation

    @property
    def is_transductive(self) -> bool:
        """Whether a prediction depends on the other images of its call, by request or by method."""
        if hasattr(self, "_calibrated"):
            return self.transductive or self._is_refined or self._calibrated.method.transductive
        return self.transductive or bool(get_inductive_name(self.method))

    def predict(self, X: Any) -> np.ndarray:
        """Returns the [n] most probable labels of the images `X`."""
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns the [n, class_count] probabilities of the images `X`, in the order of `classes_`.

        They are calibrated on the support set, unless the classifier `is_transductive`.
        """
        batches = self._collect_batches(X, "probabilities")
        return np.concatenate([np.zeros((0, len(self.classes_))), *batches])

    def decision_function(self, X: Any) -> np.ndarray:
        """Returns the [n, class_count] log-probabilities of the images `X`.

        As in scikit-learn, with two classes it returns the [n] log-odds of `classes_[1]`.
        """
        scores = np.log(np.maximum(self.predict_proba(X), np.finfo(float).tiny))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def transform(self, X: Any) -> np.ndarray:
        """Returns the [n, d] features that the method receives for the images `X`.

        For a method that takes images, they are those of the backbone before any fine-tuning.
        """
        check_is_fitted(self)
        features, failures = [self._calibrated.example_features[:0]], dict[str, str]()
        if images := wrap_images(X):
            for batch in self._embedder.embed_batches(images, self.intensity_range_):
                features.append(batch.features)
                failures |= batch.failures
        validate_readable(failures.items())
        return np.concatenate(features)

    def predict_unlike(self, X: Any) -> np.ndarray:
        """Returns [n] booleans: whether each of the images `X` is an outlier, unlike any class.

        An outlier is farther from its nearest example than 98% of the examples are from theirs.
        """
        return np.concatenate([np.zeros(0, bool), *self._collect_batches(X, "unlike")])

    def stream(self, X: Any) -> Iterator[BatchPredictions]:
        """Returns an iterator over the predictions for consecutive batches of the images `X`.

        Each item has `probabilities` [n, class_count] and `unlike` [n] for the n readable images
        in `block.images`. An unreadable image raises no error: `block.failures` maps its name to
        the reason. A transductive classifier reads all images before it yields the first item.
        """
        check_is_fitted(self)
        images, keep_pixels = wrap_images(X), self._calibrated.method.takes == "images"
        if self.is_transductive and len(images) > MAX_TRANSDUCTIVE_IMAGES:
            raise UserError(
                f"Too many images for transduction: {len(images):,}, but the maximum is "
                f"{MAX_TRANSDUCTIVE_IMAGES:,}."
            )
        if not images:
            return iter(())
        batches = self._embedder.embed_batches(images, self.intensity_range_, keep_pixels)
        if self.is_transductive:
            return predict_transductively(self._calibrated, batches)
        return map(self._calibrated.predict_batch, batches)

    def save(self, directory: str | os.PathLike) -> None:
        """Writes the fitted classifier to classifier.safetensors in `directory`.

        The file includes the backbone's weights, so `load` needs no other file and no network.

        Raises:
            UserError: That file exists, and issnet did not write it.
        """
        check_is_fitted(self)
        parameters = self.get_params() | {
            "model": os.fspath(self.model),
            "method_options": dict(self.method_options) if self.method_options else None,
            "method": self.method if isinstance(self.method, str) else self.method.name,
        }
        record = {
            "parameters": json.loads(json.dumps(parameters, default=lambda value: value.tolist())),
            **describe_method(self._calibrated.method),
            "classes": [np.asarray(label).item() for label in self.classes_],
            "intensity_range": self.intensity_range_,
            "decoder_version": self._embedder.decoder_version,
            **self._calibrated.build_record(),
        }
        saved = SavedClassifier(self._embedder.backbone, self._calibrated.get_arrays(), record)
        write_classifier(Path(directory).expanduser(), saved)

    @classmethod
    def load(cls, directory: str | os.PathLike, method: type[Method] | None = None) -> Self:
        """Returns the classifier that `save` wrote into `directory`.

        `method` is the subclass of `Method` that it was fitted with, unless that is registered.

        Raises:
            UserError: The file is missing or corrupt, or was fitted with another `method`.
        """
        backbone, arrays, record = read_classifier(Path(directory).expanduser())
        self = cls(**record["parameters"] | ({"method": method} if method else {}))
        self.classes_ = np.array(record["classes"])
        restored_method = restore_method(record, method, backbone, directory)
        self._is_refined = bool(get_inductive_name(self.method))
        self._embedder = Embedder(backbone, self.cache, restored_method, record["decoder_version"])
        self._calibrated = CalibratedMethod.from_record(restored_method, arrays, record)
        self.intensity_range_ = IntensityRange.from_bounds(record["intensity_range"])
        return self

    def _collect_batches(self, X: Any, field: str) -> list[np.ndarray]:
        """Returns `field` of each item of `stream`, or raises for all unreadable images."""
        arrays, failures = [], dict[str, str]()
        for predictions in self.stream(X):
            arrays.append(getattr(predictions, field))
            failures |= predictions.block.failures
        validate_readable(failures.items())
        return arrays


def _encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted classes of `y`, and each label's index among them."""
    if any(label is None or label != label for label in y.tolist()):
        raise UserError("Invalid y: every support image needs a label, but some are None or NaN.")
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise UserError(f"Invalid y: expected two classes or more, but got {classes.tolist()}.")
    numeric_labels = [label for label in classes.tolist() if isinstance(label, int | float)]
    if error_message := find_numeric_label_problem(numeric_labels, len(classes), len(y)):
        raise UserError(f"y: {error_message} To use such numbers as classes, pass them as strings.")
    return classes, labels
