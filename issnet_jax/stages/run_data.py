"""The datasets that a run's stages share, each opened and decoded once."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from issnet_jax.base.errors import UserError
from issnet_jax.config.values import get_stored_size
from issnet_jax.data.datasets import Dataset
from issnet_jax.data.image_cache import CachedImages, decode_datasets
from issnet_jax.data.placeholders import refresh_listing, resolve_path, restore_urls
from issnet_jax.data.sources.locations import (
    Location,
    list_search_roots,
    locate_dataset,
    locate_datasets,
)
from issnet_jax.data.sources.synthetic import generate_synthetic_datasets

log = logging.getLogger(__name__)


def log_dataset(dataset: Dataset) -> Dataset:
    """Logs the counts and notes of `dataset`, and returns it."""
    log.info("\n  ".join(dataset.describe()))
    return dataset


class RunData:
    """Opens the datasets of `config`. Synthetic ones are generated in `workdir`.

    Stages first request their images, so that every input is checked before `decode_images` does
    the slow work.
    """

    def __init__(self, config: ConfigDict, workdir: Path) -> None:
        self._config, self._workdir = config.data, workdir
        self._stored_size = int(get_stored_size(config))
        self._source: CachedImages | None = None
        self._styles: list[CachedImages] = []
        self.requested_images: list[CachedImages] = []

    def request_images(self, dataset: Dataset, stored_size: int = 0) -> CachedImages:
        """Returns the images of `dataset` at `stored_size`, or else at the config's.

        They can be read after `decode_images`.
        """
        self.requested_images.append(CachedImages(dataset, stored_size or self._stored_size))
        return self.requested_images[-1]

    def request_source(self) -> CachedImages:
        """Returns the images of `data.source`, which the first call opens and requests."""
        if self._source is None:
            dataset = log_dataset(self._locate_dataset("source").open_labeled())
            if self._config.max_per_class:
                dataset = dataset.limit_per_class(self._config.max_per_class)
            self._source = self.request_images(dataset)
        return self._source

    def request_styles(self) -> list[CachedImages]:
        """Returns the images of each of `data.styles`, which the first call opens and requests."""
        if not self._styles:
            locations = self.locate_datasets("styles", self._config.styles)
            if errors := [
                f"data.styles: {location.hint}" for location in locations if not location.path
            ]:
                raise UserError("\n".join(errors))
            self._styles = [
                self.request_images(log_dataset(location.open_unlabeled()))
                for location in locations
            ]
        return self._styles

    def open_validation(self) -> Dataset | None:
        """Returns the dataset `data.validation`, or that under the root, or None."""
        default_path = self._root / "validation"
        if self._config.validation:
            location = self._locate_dataset("validation")
        elif refresh_listing(default_path).is_dir():
            location = Location("validation", "data.validation", default_path)
        else:
            log.info(
                f"There is no {restore_urls(default_path)}, so the student's few-shot accuracy is "
                "not logged."
            )
            return None
        return log_dataset(location.open_labeled())

    def locate_datasets(self, role: str, specs: Sequence[str]) -> list[Location]:
        """Returns the locations of `specs`, which are the value of the field `role` of `data`."""
        return locate_datasets(specs, f"data.{role}", list_search_roots(self._root, role))

    def decode_images(self) -> None:
        """Decodes all the requested images that the cache lacks."""
        decode_datasets(self.requested_images)

    @functools.cached_property
    def source_fingerprint(self) -> dict[str, Any]:
        """Identifies the decoded source images in a stage's fingerprint."""
        return {
            "data.image_size": int(self._config.image_size),
            "data.stored_size": self._stored_size,
            "data.source": self.request_source().compute_fingerprint(),
        }

    @functools.cached_property
    def styles_fingerprint(self) -> dict[str, Any]:
        """Identifies the decoded style images in a stage's fingerprint."""
        return {"data.styles": [domain.compute_fingerprint() for domain in self.request_styles()]}

    @functools.cached_property
    def _root(self) -> Path:
        if not self._config.drawn:
            return resolve_path(self._config.root)
        generate_synthetic_datasets(self._workdir / "drawn", seed=0)
        return self._workdir / "drawn"

    def _locate_dataset(self, role: str) -> Location:
        roots = list_search_roots(self._root, role)
        return locate_dataset(self._config[role], f"data.{role}", roots)
