"""Logs how much of the labels a teacher's stylized images keep, and warns if that is little."""

import logging
from collections.abc import Sequence

import numpy as np
from flax import struct

from issnet_jax.base.hashing import derive_rng
from issnet_jax.data.image_cache import ArraySource, Selection
from issnet_jax.data.loaders import sample_styles
from issnet_jax.evaluation.label_retention import LabelJudge, split_judge_indices
from issnet_jax.models.layers import Variables
from issnet_jax.models.vgg import VGG
from issnet_jax.ops import mean_pool
from issnet_jax.shapes import Features, Images
from issnet_jax.stages.frozen_teacher import FrozenTeacher
from issnet_jax.training.monitor import MetricValues

log = logging.getLogger(__name__)

_IMAGES_PER_CLASS = 15  # to fit the judge, and as many to test it
_JUDGE_LAYER = "relu5_2"
_MIN_RETENTION = 40.0  # in percent
# The judge must beat chance on the original images by this many standard errors.
_MIN_Z_SCORE = 5.0


class VggExtractor(struct.PyTreeNode):
    """An `Extractor` that pools a deep layer of `vgg`, with `variables`, at `image_size`."""

    variables: Variables
    vgg: VGG = struct.field(pytree_node=False)
    image_size: int = struct.field(pytree_node=False)

    def features(self, images: Images) -> Features:
        """Returns the [n, channels] features of RGB `images` in [0, 1]."""
        activations: dict = self.vgg.apply(self.variables, images)  # type: ignore[assignment]
        return mean_pool(activations[self.vgg.find_nearest_layer(_JUDGE_LAYER)])


def measure_label_retention(
    teacher: FrozenTeacher,
    extractor: VggExtractor,
    source: ArraySource,
    labels: np.ndarray,
    style_domains: Sequence[ArraySource],
) -> MetricValues:
    """Logs and returns a judge's accuracies on source images and on their stylized copies.

    The retention is the ratio of their margins over chance, in percent. The result is empty if the
    judge cannot classify the original images.

    Args:
        teacher: Stylizes the images.
        extractor: Computes the judge's features.
        source: The uint8 source images.
        labels: Their labels.
        style_domains: The images of each style domain.
    """
    fit_indices, test_indices = split_judge_indices(labels, _IMAGES_PER_CLASS)
    chance = 1 / max(len(np.unique(labels[test_indices])), 1)
    standard_error = np.sqrt(chance * (1 - chance) / max(len(test_indices), 1))
    min_accuracy = chance + _MIN_Z_SCORE * standard_error
    if min_accuracy >= 1:
        return _log_unmeasured("the source has too few images")
    judge = LabelJudge(extractor, Selection(source, fit_indices), labels[fit_indices])
    originals = Selection(source, test_indices)
    original_accuracy = np.mean(judge.predict_labels(originals) == labels[test_indices])
    if original_accuracy < min_accuracy:
        return _log_unmeasured("VGG features classify the source images hardly above chance")
    styles = sample_styles(style_domains, len(originals), derive_rng(0, "held-out styles"))
    copies = teacher.stylize(originals, teacher.encode_styles(styles))
    stylized_accuracy = np.mean(judge.predict_labels(copies) == labels[test_indices])
    retention = 100 * float(max(stylized_accuracy - chance, 0) / (original_accuracy - chance))
    log.info(
        f"teacher: D_al keeps {retention:.0f}% of the labels. A ridge regression on VGG features "
        f"classifies {original_accuracy:.0%} of {len(originals)} source images, and "
        f"{stylized_accuracy:.0%} of their stylized copies. Chance is {chance:.0%}."
    )
    if retention < _MIN_RETENTION:
        log.warning(
            f"Warning: the stylized images keep only {retention:.0f}% of the labels, so the "
            "student would train on images that do not show their class. Look at the grid. Set "
            "teacher.residual=true or lower teacher.style_weight, and pass --restart=teacher."
        )
    return {
        "judge_accuracy": 100 * float(original_accuracy),
        "judge_stylized_accuracy": 100 * float(stylized_accuracy),
        "label_retention": retention,
    }


def _log_unmeasured(reason: str) -> MetricValues:
    log.info(f"teacher: the label retention of D_al is not measured, since {reason}.")
    return {}
