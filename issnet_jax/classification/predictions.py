"""Per-image predictions, as the rows of predictions.csv and of a contact sheet."""

import contextlib
import csv
import heapq
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from issnet_jax.base.csv_files import escape_formula, escape_name
from issnet_jax.classification.calibrated_method import BatchPredictions
from issnet_jax.data.image_inputs import ImageInput
from issnet_jax.data.images.decoding import UnreadableImageError, render_image
from issnet_jax.data.images.intensity import IntensityRange
from issnet_jax.reporting.contact_sheet import THUMBNAIL_SIZE, Thumbnail

log = logging.getLogger(__name__)

_COLUMNS = (
    *("path", "label", "confidence", "unlike_any_class", "second_label", "problem"),
    *("predicted_label", "confirmed"),  # `data.sources.review` finds the checked rows by these
)
_MAX_THUMBNAILS_PER_ROW = 12


class Prediction(NamedTuple):
    """The result for one image. An unreadable image has only an `error_message`."""

    image: ImageInput
    label: str = ""
    confidence: float = 0.0  # the probability of `label`
    is_outlier: bool = False
    second_label: str = ""
    error_message: str = ""


def iterate_predictions(
    images: Sequence[ImageInput], batches: Iterable[BatchPredictions], class_names: Sequence[str]
) -> Iterator[Prediction]:
    """Yields a prediction for each image in order, and logs a warning for each unreadable one.

    Args:
        images: Images with distinct names.
        batches: The result of `FewShotClassifier.stream` for `images`.
        class_names: The label of each column of the probabilities.
    """
    remaining_images = iter(images)
    for batch, batch_probabilities, outlier_flags in batches:
        rows = zip(batch_probabilities, outlier_flags.tolist(), strict=True)
        for _ in range(len(batch.images) + len(batch.failures)):
            image = next(remaining_images)
            if error_message := batch.failures.get(image.name):
                log.warning(f"Cannot read {image.name}: {error_message}.")
                yield Prediction(image, error_message=error_message)
                continue
            probabilities, is_outlier = next(rows)
            best, second = (-probabilities).argsort(kind="stable")[:2]
            confidence = float(probabilities[best])
            yield Prediction(image, class_names[best], confidence, is_outlier, class_names[second])


def write_predictions(path: Path, predictions: Sequence[Prediction]) -> None:
    """Writes `predictions` to the CSV file `path`.

    Relative image paths start from the file's directory, so that it can be read as a dataset.
    """
    csv_directory = path.parent.resolve()
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        writer.writerows(_format_row(prediction, csv_directory) for prediction in predictions)


def _format_row(prediction: Prediction, csv_directory: Path) -> list[str]:
    label, is_readable = escape_formula(prediction.label), not prediction.error_message
    return [
        _format_path(prediction.image.name, csv_directory),
        label,
        f"{prediction.confidence:.4f}" if is_readable else "",
        str(prediction.is_outlier).lower() if is_readable else "",
        escape_formula(prediction.second_label),
        escape_formula(prediction.error_message),
        label,
        "",
    ]


def _format_path(path: str, csv_directory: Path) -> str:
    if not os.path.isabs(path) and csv_directory != Path.cwd():
        parent, name = os.path.split(path)
        path = os.path.relpath(os.path.join(os.path.realpath(parent), name), csv_directory)
    path = "/".join(map(escape_name, path.split("/")))
    # Unlike an apostrophe, the prefix ./ escapes a spreadsheet formula and keeps the path valid.
    return path if escape_formula(path) == path else f"./{path}"


def render_least_confident(
    predictions_by_class: dict[str, list[Prediction]], intensity: IntensityRange | None
) -> dict[str, list[Thumbnail]]:
    """Returns the rows of a contact sheet by heading, rendered in the range `intensity`.

    They show the least confident of each class of `predictions_by_class`, and of the outliers.
    """
    groups = {f"{label} ({len(group):,})": group for label, group in predictions_by_class.items()}
    if outliers := [item for group in groups.values() for item in group if item.is_outlier]:
        groups[f"Unlike any class: {len(outliers):,}"] = outliers
    rows: dict[str, list[Thumbnail]] = {heading: [] for heading in groups}
    for heading, group in groups.items():
        for prediction in heapq.nsmallest(
            _MAX_THUMBNAILS_PER_ROW, group, key=lambda prediction: prediction.confidence
        ):
            caption = (
                f"{Path(prediction.image.name).name}\n"
                f"{prediction.confidence:.0%} {prediction.label}, or {prediction.second_label}"
            )
            # The file may have been deleted since it was classified.
            with contextlib.suppress(UnreadableImageError), prediction.image.open() as image:
                pixels = render_image(image, THUMBNAIL_SIZE, intensity)
                rows[heading].append(Thumbnail(pixels, caption))
    return rows
