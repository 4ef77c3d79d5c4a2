"""Layouts, which select the images of a download and assign their classes.

A layout takes a listing and yields its images, or nothing if the download has another layout.
"""

import dataclasses
import fnmatch
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from issnet_jax.base.csv_files import read_columns
from issnet_jax.base.errors import UserError
from issnet_jax.data.datasets import normalize_unicode
from issnet_jax.data.placeholders import fetch_content
from issnet_jax.data.sources.directories import Listing


class LabeledImage(NamedTuple):
    file: str
    label: str
    image_id: str  # two files that share it are copies of one image


Layout = Callable[[Listing], Iterator[LabeledImage]]


@dataclasses.dataclass(frozen=True)
class PathLayout:
    """Selects paths that end in the regex `pattern`, in any case. Group `label` is the class."""

    pattern: str

    def __call__(self, listing: Listing) -> Iterator[LabeledImage]:
        """Yields the selected images of `listing`."""
        suffix_pattern = re.compile(f"/(?:{self.pattern})$", re.IGNORECASE)
        for file in listing.images:
            if match := suffix_pattern.search(f"/{file}"):
                yield LabeledImage(
                    file, normalize_unicode(match.groupdict().get("label", "")), match[0].lower()
                )


@dataclasses.dataclass(frozen=True)
class TableLayout:
    """Selects the images that a label file names, in any directory.

    The file matches the shell pattern `file_pattern`. The first of `columns` holds the image's
    name, and `parse_label` computes its class from the others.
    """

    file_pattern: str
    columns: Sequence[str]
    parse_label: Callable[..., str] = str

    def __call__(self, listing: Listing) -> Iterator[LabeledImage]:
        """Yields the selected images of `listing`."""
        pattern = self.file_pattern.lower()
        tables = [
            file
            for file in listing.others
            if fnmatch.fnmatch(file.rpartition("/")[2].lower(), pattern)
        ]
        if not tables:
            return
        path, labels = listing.directory / min(tables, key=len), {}
        rows = read_columns(fetch_content(path), *([column] for column in self.columns))
        for line_number, (image, *cells) in rows:
            try:
                labels[_get_image_id(image)] = self.parse_label(*cells)
            except ValueError as error:
                raise UserError(f"{path}, line {line_number}: {error}.") from error
        for file in listing.images:
            if label := labels.get(image_id := _get_image_id(file)):
                yield LabeledImage(file, label, image_id)


def _get_image_id(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0].lower()
