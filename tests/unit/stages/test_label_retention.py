import logging
from typing import NamedTuple

import numpy as np
import pytest
from flax import struct

from issnet_jax.evaluation.label_retention import split_judge_indices
from issnet_jax.stages.label_retention import measure_label_retention

RNG = np.random.default_rng(0)
LABELS = np.arange(120) % 4
# The class is the index of the bright row.
IMAGES = np.uint8(200 * np.eye(4)[LABELS][:, :, None, None] + RNG.uniform(0, 50, (120, 4, 4, 3)))


class RowExtractor(struct.PyTreeNode):
    image_size = 4

    def features(self, images):
        return images.mean((2, 3))


class RollingTeacher(NamedTuple):
    """Rolls the rows of the images of the first `corrupted_class_count` classes."""

    corrupted_class_count: int

    def encode_styles(self, images):
        return None

    def stylize(self, images, styles):
        images = images[:]
        is_corrupted = images.mean((2, 3)).argmax(1) < self.corrupted_class_count
        return np.where(is_corrupted[:, None, None, None], np.roll(images, 1, 1), images)


def test_split_judge_indices_unequal_classes_gives_disjoint_samples_of_20_classes():
    labels = RNG.permutation(np.repeat(np.arange(30), np.arange(1, 31)))
    fit_indices, test_indices = split_judge_indices(labels, 5)
    assert not set(fit_indices) & set(test_indices)
    assert set(labels[fit_indices]) == set(labels[test_indices])
    assert len(set(labels[fit_indices])) == 20
    assert np.bincount(labels[test_indices]).max() == 5


@pytest.mark.parametrize(
    ("corrupted_class_count", "accuracy", "retention"), [(0, 100, 100), (2, 50, 100 / 3), (4, 0, 0)]
)
def test_measure_label_retention_corrupted_classes_lower_it_and_warn(
    caplog, corrupted_class_count, accuracy, retention
):
    caplog.set_level(logging.INFO, "issnet_jax")
    teacher = RollingTeacher(corrupted_class_count)
    actual = measure_label_retention(teacher, RowExtractor(), IMAGES, LABELS, [IMAGES])
    assert actual == pytest.approx(
        {"judge_accuracy": 100, "judge_stylized_accuracy": accuracy, "label_retention": retention}
    )
    assert f"keeps {retention:.0f}% of the labels" in caplog.text
    assert ("Warning" in caplog.text) == bool(corrupted_class_count)


@pytest.mark.parametrize("labels", [RNG.permutation(LABELS), np.arange(120)])
def test_measure_label_retention_unlearnable_labels_measures_nothing(labels):
    assert not measure_label_retention(RollingTeacher(0), RowExtractor(), IMAGES, labels, [IMAGES])
