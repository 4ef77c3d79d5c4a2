"""Refuses a `--restart` that would delete one of the run's own inputs."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath, PurePosixPath

from ml_collections import ConfigDict

from issnet_jax.base.buckets import is_url
from issnet_jax.base.errors import UserError
from issnet_jax.data.datasets import Dataset
from issnet_jax.plugins import list_plugin_directories
from issnet_jax.storage.model_loading import HUB_VGGS, RANDOM_VGG, is_pretrained
from issnet_jax.storage.workdir import RESULT_FILES, list_stages_from

# A description for the error message, and the path or URL that is read.
RunInput = tuple[str, str | Path]


def validate_restart(workdir: str | Path, restart: str, inputs: Iterable[RunInput]) -> None:
    """Raises a `UserError` if restarting `workdir` from the stage `restart` deletes `inputs`."""
    deleted_paths = [
        _resolve_location(f"{workdir}/{name}")
        for name in (*list_stages_from(restart), *RESULT_FILES)
    ]
    for description, location in inputs:
        resolved = _resolve_location(location)
        for deleted_path in deleted_paths:
            if resolved.is_relative_to(deleted_path):
                raise UserError(
                    f"--restart={restart} would delete {location}, which the run reads as "
                    f"{description}. Use another --workdir, or change that input."
                )


def list_config_inputs(config: ConfigDict) -> Iterator[RunInput]:
    """Yields the inputs that `config` names, except local datasets, which need to be located."""
    if config.student.teacher:
        yield "student.teacher", f"{config.student.teacher.rstrip('/')}/teacher"
    models = {"student.init": config.student.init, "finetune.model": config.finetune.model}
    for field, model in models.items():
        if model and not is_pretrained(model):
            yield field, model
            yield field, f"{model.rstrip('/')}/student"  # in case it is a workdir
    if config.teacher.vgg not in (*HUB_VGGS, RANDOM_VGG):
        yield "teacher.vgg", config.teacher.vgg
    if config.finetune.episodes_file:
        yield "finetune.episodes_file", config.finetune.episodes_file
    yield "data.root", config.data.root
    for role in ("source", "styles", "targets", "validation"):
        value = config.data[role]
        for spec in (value,) if isinstance(value, str) else value:
            if url := re.search(r"gs://.*", spec):
                yield f"data.{role}", url[0]
    for directory in list_plugin_directories():
        yield "a directory of extensions", directory


def list_dataset_inputs(datasets: Iterable[Dataset]) -> Iterator[RunInput]:
    """Yields the origin and image directories of `datasets`; a CSV may refer to any directory."""
    for dataset in datasets:
        dataset = dataset.parent or dataset
        directories = {os.path.dirname(dataset.store.get_path(file)) for file in dataset.files}
        for location in (dataset.location, *sorted(directories)):
            yield f"the dataset {dataset.name}", location


def _resolve_location(location: str | Path) -> PurePath:
    if is_url(location):
        return PurePosixPath(location)
    return Path(os.path.realpath(os.path.expanduser(location)))
