"""Reads datasets that TFDS has prepared as ArrayRecord files. It never downloads one.

This is the only importer of TFDS.
"""

import contextlib
import dataclasses
import io
import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from issnet_jax.base.errors import UserError, get_first_line
from issnet_jax.base.files import get_cache_directory, is_writable_directory, read_json, write_json
from issnet_jax.base.hashing import compute_digest
from issnet_jax.base.progress import Progress
from issnet_jax.data.datasets import Dataset, SkippedFile, read_file_signature
from issnet_jax.data.images.decoding import OpenedImage, open_image
from issnet_jax.data.loaders import iterate_in_order
from issnet_jax.data.placeholders import refresh_listing, resolve_path, restore_urls

PREFIX = "tfds:"
LABELS_DIRECTORY = "tfds"  # in the cache
_REQUEST = re.compile(r"(?P<directory>\w+(/[\w.-]+)?)(:(?P<version>\d+\.\d+\.\d+))?")


def get_short_name(request: str) -> str:
    """Returns the NAME of `request`, which is NAME[/CONFIG][:VERSION]."""
    return re.split("[/:]", request)[0]


def _format_build_command(request: str) -> str:
    """Returns the build command. uvx isolates it, because it needs an older NumPy than issnet."""
    return (
        "`uvx --python 3.14 --from tensorflow-datasets "
        "--with 'tensorflow,apache-beam,mlcroissant,importlib-resources,pillow,numpy<2.6' "
        f"tfds build {shlex.quote(request)} --file_format=array_record`"
    )


def find_prepared(request: str, roots: Sequence[Path]) -> tuple[Path | None, str]:
    """Returns the newest directory of `request` and "", or else None and an error message.

    `request` is NAME[/CONFIG][:VERSION]. It is searched for in $TFDS_DATA_DIR, and then in `roots`.
    """
    parts = _REQUEST.fullmatch(request)
    if not parts:
        raise UserError(
            f"Invalid {PREFIX}{request}: expected {PREFIX}NAME[/CONFIG][:VERSION][@SPLIT]."
        )
    data_directory = resolve_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    info_pattern = f"{parts['version'] or '[0-9]*.*.*'}/dataset_info.json"
    for directory in (root / parts["directory"] for root in (data_directory, *roots)):
        refresh_listing(directory, recursive=True)
        versions = [
            path.parent
            for pattern in (info_pattern, f"*/{info_pattern}")
            for path in directory.glob(pattern)
        ]
        configs = sorted({path.parent.name for path in versions})
        if len(configs) > 1:
            choices = " or ".join(f"{PREFIX}{directory.name}/{config}" for config in configs)
            raise UserError(f"{restore_urls(directory)} holds several configs. Write {choices}.")
        if versions:
            return max(versions, key=lambda path: list(map(int, re.findall(r"\d+", path.name)))), ""
    return None, (
        f"{PREFIX}{request} is not in {data_directory} ($TFDS_DATA_DIR). Prepare it with "
        f"{_format_build_command(request)}. `pip install uv` provides uvx. If the dataset "
        "has several configs, build only one, as NAME/CONFIG."
    )


@dataclasses.dataclass(frozen=True)
class _RecordStore:
    """A store whose files are named SPLIT/INDEX."""

    origin: Path
    records: Any
    image_key: str
    thread_count = 0

    def get_path(self, file: str) -> str:
        return f"{self.origin}, record {file}"

    def open(self, file: str) -> contextlib.AbstractContextManager[OpenedImage]:
        content = self.records[int(file.rpartition("/")[2])][self.image_key]
        return open_image(self.get_path(file), io.BytesIO(content))

    def read_signatures(self, files: Sequence[str]) -> np.ndarray:
        return np.array([read_file_signature(str(path)) for path in sorted(self.origin.iterdir())])


def read_prepared(name: str, directory: Path, split: str) -> Dataset:
    """Returns the dataset `name` from the `split` of the prepared dataset in `directory`.

    An empty `split` selects train, or all splits if there is no train split.
    """
    # TFDS imports whichever module the features name.
    for feature in re.findall(
        r'"(?:pythonClassName|python_class_name|type)": "(.*?)"', _read_feature_json(directory)
    ):
        if not feature.startswith("tensorflow_datasets."):
            raise UserError(f"{directory} has a feature that is not one of TFDS's own: {feature}.")
    import tensorflow_datasets as tfds  # slow to import, and most runs never need it

    try:
        builder = tfds.builder_from_directory(directory)
        info = builder.info
        if tfds.core.FileFormat.ARRAY_RECORD not in info.available_file_formats():
            raise UserError(
                f"{directory} is not in ArrayRecord files. Move it elsewhere, and run "
                f"{_format_build_command(info.name)}."
            )
        split = split or ("train" if "train" in info.splits else "all")
        image_key = _find_feature_key(info, tfds.features.Image, "image")
        label_key = _find_feature_key(info, tfds.features.ClassLabel, "label")
        if image_key is None:
            raise UserError(f"{directory} has no image feature.")
        # Its own decoder leaves RGBA and CMYK as they are.
        records = builder.as_data_source(
            split, decoders={image_key: tfds.decode.SkipDecoding()}, file_format="array_record"
        )
        store = _RecordStore(directory, records, image_key)
        files = [f"{split}/{index:08}" for index in range(len(records))]
        if label_key is None:
            return Dataset(name, store, dict.fromkeys(files, ""))
        labels = dict(zip(files, _read_labels(store, split, label_key), strict=True))
    except UserError:
        raise
    except Exception as error:  # TFDS and ArrayRecord raise many exception types
        raise UserError(f"Cannot read {directory}: {get_first_line(error)}.") from error
    names = info.features[label_key].names
    file_classes = {file: names[label] for file, label in labels.items() if label >= 0}
    skipped = [
        SkippedFile(store.get_path(file), "it has no label")
        for file in files
        if file not in file_classes
    ]
    return Dataset(name, store, file_classes, tuple(skipped))


def _read_feature_json(directory: Path) -> str:
    """Returns the JSON that describes the features in `directory`, in normalized form."""
    return json.dumps(
        [read_json(directory / name) for name in ("features.json", "dataset_info.json")]
    )


def _find_feature_key(info: Any, feature_type: type, default_key: str) -> str | None:
    """Returns the supervised feature of `feature_type`, or else `default_key`, or the first."""
    keys = [key for key, feature in info.features.items() if isinstance(feature, feature_type)]
    return next(
        (key for key in (*(info.supervised_keys or ()), default_key, *keys) if key in keys), None
    )


def _read_labels(store: _RecordStore, split: str, key: str) -> list[int]:
    """Returns the feature `key` of each record. It is cached, since this reads every record."""
    identity = compute_digest(str(store.origin.resolve()), split, key, store.read_signatures(()))
    path = get_cache_directory() / LABELS_DIRECTORY / f"{identity}.json"
    with contextlib.suppress(UserError, KeyError, TypeError):  # missing or corrupt
        record = read_json(path)
        if record["digest"] == compute_digest(identity, record["labels"]):
            return record["labels"]
    labels = []
    with Progress(f"reading the labels of {store.origin}", len(store.records), "image") as progress:
        for record in iterate_in_order(store.records):
            labels.append(int(record[key]))
            progress.advance()
    if is_writable_directory(path.parent):
        write_json(path, {"digest": compute_digest(identity, labels), "labels": labels})
    return labels
