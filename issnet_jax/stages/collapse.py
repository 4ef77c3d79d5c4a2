"""Stops a run whose teacher outputs flat or saturated images, before a student trains on them."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import derive_rng
from issnet_jax.data.image_cache import ArraySource
from issnet_jax.data.loaders import sample_styles
from issnet_jax.steps.collapse import measure_collapse
from issnet_jax.training.monitor import MetricValues

_MAX_COLLAPSED_FRACTION = 0.5
_WINDOW_STEPS = 50
_SAMPLE_SIZE = 32
_HINT = "Train it again with --restart=teacher and, if this recurs, a lower teacher.learning_rate."


class CollapseDetector:
    """Averages the teacher's metric `collapsed` over the latest steps."""

    def __init__(self) -> None:
        self._fractions: collections.deque[float] = collections.deque(maxlen=_WINDOW_STEPS)

    def update(self, step: int, metrics: MetricValues) -> None:
        """Adds the `metrics` of `step`. Raises `UserError` if most of the window has collapsed."""
        self._fractions.append(metrics["collapsed"])
        if (fraction := sum(self._fractions) / _WINDOW_STEPS) > _MAX_COLLAPSED_FRACTION:
            raise UserError(
                f"The teacher has collapsed at step {step}: {fraction:.0%} of the stylized images "
                f"of the last {_WINDOW_STEPS} steps are flat or saturated. {_HINT}"
            )


def validate_stylized_images(
    workdir: Path, stylized: ArraySource, content: ArraySource, style_domains: Sequence[ArraySource]
) -> None:
    """Raises `UserError` if most of a sample of `stylized` has collapsed.

    Args:
        workdir: The workdir of the teacher that made the images.
        stylized: uint8 images, one for each of `content`.
        content: The source images.
        style_domains: The images of each style domain.
    """
    rng = derive_rng(0, "collapse")
    indices = rng.permutation(len(content))[:_SAMPLE_SIZE]
    samples = (
        stylized[indices],
        content[indices],
        sample_styles(style_domains, _SAMPLE_SIZE, rng)[:],
    )
    fraction = measure_collapse(*(images / np.float32(255) for images in samples))
    if fraction > _MAX_COLLAPSED_FRACTION:
        raise UserError(
            f"The teacher in {workdir} has collapsed: {fraction:.0%} of a sample of its stylized "
            f"images are flat or saturated. {_HINT}"
        )
