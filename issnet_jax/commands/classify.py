"""`issnet classify`: labels the user's images from a few examples."""

import argparse
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from issnet_jax.base.errors import UserError
from issnet_jax.base.outputs import replace_output
from issnet_jax.classification.classifier import FewShotClassifier
from issnet_jax.classification.cross_validation import describe_accuracy
from issnet_jax.classification.output_paths import (
    OutputPaths,
    is_saved_support,
    prepare_outputs,
    validate_support_images,
)
from issnet_jax.classification.predictions import (
    Prediction,
    iterate_predictions,
    render_least_confident,
    write_predictions,
)
from issnet_jax.classification.sorted_copies import write_sorted_copies
from issnet_jax.data.datasets import describe_skipped
from issnet_jax.data.image_inputs import FileImage, find_images, list_dataset_images
from issnet_jax.data.sources.locations import locate_dataset
from issnet_jax.reporting.contact_sheet import write_contact_sheet
from issnet_jax.runtime.process_settings import tune_process

log = logging.getLogger(__name__)

_FIT_FLAGS = ("model", "method", "option", "image_size", "folds", "seed")


def run_command(arguments: argparse.Namespace) -> None:
    """Classifies `arguments.images`, writes the requested outputs, and prints a summary."""
    tune_process()
    outputs = OutputPaths(arguments.out, arguments.sheet, arguments.sort_into, arguments.save)
    prepare_outputs(outputs, Path(arguments.support).expanduser(), arguments.images)
    images = _find_query_images(arguments.images, outputs.sort_into)
    classifier = _load_or_fit_classifier(arguments).set_params(transductive=arguments.transductive)
    if outputs.save:
        classifier.save(outputs.save)

    class_names = list(map(str, classifier.classes_))
    predictions = list(iterate_predictions(images, classifier.stream(images), class_names))
    labeled_predictions = [prediction for prediction in predictions if not prediction.error_message]
    with replace_output(outputs.out) as temporary_path:
        write_predictions(temporary_path, predictions)
    if not labeled_predictions:
        raise UserError(f"None of the images can be read. {outputs.out} lists the reasons.")
    predictions_by_class: dict[str, list[Prediction]] = {name: [] for name in class_names}
    for prediction in labeled_predictions:
        predictions_by_class[prediction.label].append(prediction)
    notes = list(_describe_results(classifier, predictions))
    if outputs.sheet:
        rows = render_least_confident(predictions_by_class, classifier.intensity_range_)
        write_contact_sheet(outputs.sheet, "The least confident images of each class", notes, rows)
    if outputs.sort_into:
        write_sorted_copies(outputs.sort_into, labeled_predictions)

    count_lines = [f"{len(group):>9,}  {name}" for name, group in predictions_by_class.items()]
    print("\n".join([*count_lines, *notes, *_describe_outputs(outputs)]))


def _find_query_images(paths: Sequence[Path], sort_into: Path | None) -> list[FileImage]:
    images, skipped_files = find_images(paths)
    if sort_into and sort_into.exists():  # an earlier run's copies may be under `paths`
        directory = sort_into.resolve()
        images = [i for i in images if not Path(i.name).resolve().is_relative_to(directory)]
    for line in describe_skipped(skipped_files):
        log.info(line)
    return images


def _load_or_fit_classifier(arguments: argparse.Namespace) -> FewShotClassifier:
    parameters = {key: value for key in _FIT_FLAGS if (value := vars(arguments)[key]) is not None}
    if is_saved_support(Path(arguments.support).expanduser()):
        if parameters:
            flag = next(iter(parameters)).replace("_", "-")
            raise UserError(
                f"{arguments.support} is a saved classifier, so --{flag} cannot be set."
            )
        return FewShotClassifier.load(arguments.support)
    if "option" in parameters:
        parameters["method_options"] = dict(parameters.pop("option"))
    # The user's own directory may have the name of a dataset in the catalog.
    spec = os.path.join(".", arguments.support) if Path(arguments.support).exists() else None
    support = locate_dataset(spec or arguments.support, "SUPPORT", [Path()]).open_labeled()
    validate_support_images(support, arguments.sort_into)
    log.info("\n  ".join(support.describe()))
    labels = [support.file_classes[file] for file in support.files]
    if support.unchecked_files:
        log.warning(
            "Unchecked predictions are trained on, but do not count toward the accuracy. Write x "
            "in the column confirmed of each row whose label you have checked."
        )
    is_checked = [file not in support.unchecked_files for file in support.files]
    return FewShotClassifier(**parameters).fit(list_dataset_images(support), labels, is_checked)


def _describe_results(
    classifier: FewShotClassifier, predictions: Sequence[Prediction]
) -> Iterator[str]:
    yield from describe_accuracy(classifier.cross_validation_, classifier.classes_.tolist())
    if classifier.is_transductive:
        yield "Transductive: labels depend on the other images, and confidences are uncalibrated."
    if outlier_count := sum(prediction.is_outlier for prediction in predictions):
        yield f"Unlike any class: {outlier_count:,} of {len(predictions):,} images."
    if unreadable_count := sum(bool(prediction.error_message) for prediction in predictions):
        yield f"Unreadable, and left without a label: {unreadable_count:,}."


def _describe_outputs(outputs: OutputPaths) -> list[str]:
    paths = {
        "Predictions:": outputs.out,
        "Sheet:": outputs.sheet,
        "Copies:": outputs.sort_into,
        "Classifier:": outputs.save,
    }
    return [f"{label:13}{path}" for label, path in paths.items() if path]
