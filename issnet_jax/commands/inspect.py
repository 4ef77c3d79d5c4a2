"""`issnet inspect`: prints a dataset's classes, skipped files and copies."""

import argparse
import json

from issnet_jax.base.outputs import validate_replaceable
from issnet_jax.data.datasets import Dataset
from issnet_jax.data.inspection import Inspection, inspect_dataset
from issnet_jax.data.sources.arguments import locate_argument
from issnet_jax.reporting.contact_sheet import write_contact_sheet
from issnet_jax.reporting.dataset_thumbnails import render_class_thumbnails


def run_command(arguments: argparse.Namespace) -> None:
    """Prints the contents of `arguments.dataset`, and optionally writes its contact sheet."""
    if arguments.sheet:
        validate_replaceable(arguments.sheet)
    location = locate_argument(arguments.dataset, "inspect", arguments.root)
    inspection = inspect_dataset(location, read_images=not arguments.quick)
    print(_format_json(inspection) if arguments.json else _format_text(inspection))
    if arguments.sheet:
        dataset = inspection.dataset
        rows = render_class_thumbnails(dataset, inspection.intensity)
        write_contact_sheet(arguments.sheet, dataset.name, dataset.describe(), rows)


def _format_json(inspection: Inspection) -> str:
    dataset, unreadable_files, intensity, copy_groups = inspection
    report = {
        "images": len(dataset.files),
        "classes": _count_class_images(dataset),
        "skipped": [file._asdict() for file in (*unreadable_files, *dataset.skipped)],
        "unreadable": len(unreadable_files),
        "catalog": dataset.catalog or None,
        "intensity_range": intensity,
        "copies": copy_groups,
        "notes": dataset.notes,
    }
    return json.dumps(report, indent=1)


def _format_text(inspection: Inspection) -> str:
    dataset, unreadable_files, intensity, _ = inspection
    lines = dataset.describe()
    if intensity:
        black, white = intensity
        lines.append(f"Intensity range: {black:g} (black) to {white:g} (white).")
    lines += [f"{count:>9,}  {name}" for name, count in _count_class_images(dataset).items()]
    lines += [f"Unreadable: {path}: {reason}" for path, reason in unreadable_files]
    return "\n".join(lines)


def _count_class_images(dataset: Dataset) -> dict[str, int]:
    return {name: len(files) for name, files in dataset.group_by_class().items() if name}
