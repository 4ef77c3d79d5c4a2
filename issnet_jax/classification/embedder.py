"""Computes a backbone's features for any number of images, one batch at a time."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from issnet_jax.adaptation.method import Method
from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import compute_digest
from issnet_jax.base.parallel import map_parallel
from issnet_jax.base.progress import Progress
from issnet_jax.classification.cached_scans import scan_intensity_range, scan_signatures
from issnet_jax.classification.feature_cache import FeatureCache, compute_cache_key
from issnet_jax.data.copies import Signature, read_signatures
from issnet_jax.data.image_cache import validate_readable
from issnet_jax.data.image_inputs import ImageInput, compute_intensity_range, wrap_images
from issnet_jax.data.images.blank_images import DATASET_TOLERANCE, QUERY_TOLERANCE, BlankTolerance
from issnet_jax.data.images.decoding import (
    DECODER_VERSION,
    UnreadableImageError,
    is_high_bit_depth,
    render_image,
    validate_not_blank,
)
from issnet_jax.data.images.intensity import IntensityRange
from issnet_jax.data.images.legacy_decoder import LEGACY_DECODER_VERSION, convert_to_legacy
from issnet_jax.evaluation.features import embed_images
from issnet_jax.models.backbone import Backbone, Extractor, compute_weights_digest
from issnet_jax.models.layers import Variables
from issnet_jax.registry import is_registered
from issnet_jax.storage.model_loading import is_pretrained, open_backbone
from issnet_jax.tuning import plan_image_workers

log = logging.getLogger(__name__)

_DEFAULT_IMAGE_SIZE = 224
_VALID_IMAGE_SIZES = range(16, 2049)
_MIN_BATCH_SIZE = 64


@dataclasses.dataclass(frozen=True)
class EmbeddedBatch:
    """The features of a batch of images.

    Attributes:
        images: The readable images, in order. Each has a `name`: its path, or "image INDEX".
        features: [image_count, d].
        pixels: uint8 [image_count, image_size, image_size, 3] if requested, and otherwise empty.
        failures: The reason that each unreadable image was rejected, by its name.
    """

    images: list[ImageInput]
    features: np.ndarray
    pixels: np.ndarray
    failures: dict[str, str]


class Embedder:
    """A backbone that converts images to feature vectors. `load_backbone` creates one.

    Its public interface is `embed`, and `module`, `variables` and `image_size` for applying the
    Flax network directly. Each image is resized whole to a square of `image_size`, uncropped.

    Args:
        backbone: The network and its weights.
        cache: Whether to cache the features of files under $ISSNET_CACHE.
        method: If given, the features are those that this method takes, not the backbone's own.
        decoder_version: The image decoder. A saved classifier passes the one that it was fitted
            with.
    """

    def __init__(
        self,
        backbone: Backbone,
        cache: bool = True,
        method: Method | None = None,
        decoder_version: int = DECODER_VERSION,
    ) -> None:
        self.backbone = backbone.replace(stored_size=backbone.image_size)
        self.decoder_version, self._has_warned = decoder_version, False
        self._is_cache_enabled = cache
        self._extractor = method.extractor(self.backbone) if method else self.backbone
        self._extractor_key: tuple[Any, ...] = ()  # empty for the backbone's own features
        if method and self._extractor is not self.backbone:
            self._extractor_key = method.name, method.recorded_settings()
            # A change to an unregistered method's code would not invalidate the cache.
            self._is_cache_enabled = cache and is_registered(method)

    @property
    def module(self) -> nn.Module:
        """The Flax module, from [n, height, width, 3] RGB in [0, 1] to [n, d] features.

        It normalizes its input. Call it as `module.apply(variables, images)`.
        """
        return self.backbone.module

    @property
    def variables(self) -> Variables:
        """The Flax variables of `module`: `params`, and `batch_stats` if it has batch norms."""
        return self.backbone.variables

    @property
    def image_size(self) -> int:
        """The side in pixels of the square that `embed` resizes each image to."""
        return self.backbone.image_size

    def embed(self, images: Any, intensity_range: tuple[float, float] | None = None) -> np.ndarray:
        """Returns the [n, d] float32 features of `images`, in order.

        Args:
            images: One image or a sequence of n. An image is a path, a Pillow image, or an array
                with its channels last: uint8, uint16, or floats from 0 to 1.
            intensity_range: The intensities that become black and white in images of more than 8
                bits. By default it is computed from all of `images`; pass it to make the features
                of separate calls comparable.

        Raises:
            UserError: `images` is empty, or some are unreadable. The message lists them.
        """
        images = wrap_images(images)
        intensity = IntensityRange.from_bounds(intensity_range)
        return self.embed_all(images, intensity or self.compute_intensity_range(images)).features

    def compute_intensity_range(self, images: Sequence[ImageInput]) -> IntensityRange | None:
        """Returns the range that the high-bit-depth `images` share, or None if there are none."""
        if self._should_cache(images):
            return scan_intensity_range(images, self._model_key)
        return compute_intensity_range(images)

    def read_signatures(
        self, images: Sequence[ImageInput], intensity: IntensityRange | None
    ) -> list[Signature]:
        """Returns the signatures that `find_copies` needs of `images`, in the range `intensity`."""
        if self._should_cache(images):
            return scan_signatures(images, intensity, self._model_key)
        return read_signatures(images, intensity)

    def embed_all(
        self,
        images: Sequence[ImageInput],
        intensity: IntensityRange | None,
        keep_pixels: bool = False,
    ) -> EmbeddedBatch:
        """Returns `images` as one batch. `intensity` and `keep_pixels` are as in `embed_batches`.

        Raises:
            UserError: `images` is empty, or some are unreadable. The message lists them.
        """
        if not images:
            raise UserError("No images were given: expected at least one.")
        batches = list(self.embed_batches(images, intensity, keep_pixels, DATASET_TOLERANCE))
        validate_readable(failure for batch in batches for failure in batch.failures.items())
        features = np.concatenate([batch.features for batch in batches])
        pixels = np.concatenate([batch.pixels for batch in batches])
        return EmbeddedBatch(list(images), features, pixels, {})

    def embed_batches(
        self,
        images: Sequence[ImageInput],
        intensity: IntensityRange | None,
        keep_pixels: bool = False,
        tolerance: BlankTolerance = QUERY_TOLERANCE,
    ) -> Iterator[EmbeddedBatch]:
        """Yields the features of consecutive batches.

        Args:
            images: The images. Unreadable ones are listed in their batch's `failures`.
            intensity: The range of high-bit-depth images, or None for each image's own.
            keep_pixels: Whether each batch also holds its decoded pixels.
            tolerance: Decides which images `intensity` would leave blank. They are failures too.
        """
        if self.decoder_version == LEGACY_DECODER_VERSION:  # its range may span no-data values
            tolerance = tolerance._replace(min_levels=0)
        workers = plan_image_workers(self.image_size)
        batch_size = max(_MIN_BATCH_SIZE, 2 * len(workers.devices) * workers.batch_size)
        with contextlib.ExitStack() as stack:
            progress = stack.enter_context(Progress("embedding", len(images), "image", brief=True))
            cache = None
            if self._should_cache(images):
                range_key = compute_digest(intensity, tolerance)
                cache = stack.enter_context(FeatureCache(self._model_key, range_key))
            for start in range(0, len(images), batch_size):
                batch_images = images[start : start + batch_size]
                yield self._embed_batch(batch_images, intensity, tolerance, keep_pixels, cache)
                progress.advance(len(batch_images))

    def _should_cache(self, images: Sequence[ImageInput]) -> bool:
        return bool(self._is_cache_enabled and images and compute_cache_key(images[0]))

    @functools.cached_property
    def _model_key(self) -> str:
        # Accelerators multiply in lower precision, so each device kind has its own cache.
        device_kind = jax.devices()[0].device_kind
        model = self.backbone.describe(), compute_weights_digest(self.variables)
        return compute_digest(*model, device_kind, self.decoder_version, *self._extractor_key)

    @functools.cached_property
    def _device_extractor(self) -> Extractor:
        return jax.device_put(self._extractor)

    def _decode_image(
        self, source: ImageInput, intensity: IntensityRange | None, tolerance: BlankTolerance
    ) -> tuple[np.ndarray, bool]:
        """Returns the pixels of `source`, and whether they depend on `intensity`."""
        with source.open() as opened_image:
            image = opened_image
            if self.decoder_version == LEGACY_DECODER_VERSION:
                image, intensity = convert_to_legacy(opened_image, intensity)
                has_lost_data = image is not opened_image and not is_high_bit_depth(image)
                if has_lost_data and not self._has_warned:
                    self._has_warned = True
                    log.warning(
                        f"This classifier was saved by an earlier version, and reads {source.name} "
                        "as that version did: as 8 bits, with a fourth band as alpha. Fit it "
                        "again to use all of the image's data."
                    )
            validate_not_blank(image, source.name, intensity, tolerance)
            return render_image(image, self.image_size, intensity), is_high_bit_depth(image)

    def _embed_batch(
        self,
        images: Sequence[ImageInput],
        intensity: IntensityRange | None,
        tolerance: BlankTolerance,
        keep_pixels: bool,
        cache: FeatureCache | None,
    ) -> EmbeddedBatch:
        # Each of these dicts is keyed by the index into `images`.
        keys, features, pixels, uses_range, failures = {}, {}, {}, {}, {}
        for index, image in enumerate(images):
            if cache and (key := compute_cache_key(image)):
                keys[index] = key
                if (cached_features := cache.get(key)) is not None:
                    features[index] = cached_features

        def decode_image(index: int) -> None:
            try:
                result = self._decode_image(images[index], intensity, tolerance)
                pixels[index], uses_range[index] = result
            except UnreadableImageError as error:
                failures[index] = error.reason

        decode_indices = [i for i in range(len(images)) if keep_pixels or i not in features]
        list(map_parallel(decode_image, decode_indices))
        if new_indices := sorted(pixels.keys() - features.keys()):
            new_pixels = np.stack([pixels[index] for index in new_indices])
            new_features = embed_images(self._device_extractor, new_pixels)
            if not np.isfinite(new_features).all():
                raise UserError("The model's features are not finite. Use another model.")
            features |= zip(new_indices, new_features, strict=True)
            if cache:
                cache.put((keys[i], uses_range[i], features[i]) for i in new_indices if i in keys)
        readable_indices = sorted(features.keys() - failures.keys())
        return EmbeddedBatch(
            [images[index] for index in readable_indices],
            np.array([features[index] for index in readable_indices]),
            np.array([pixels[index] for index in readable_indices if keep_pixels], np.uint8),
            {images[index].name: failures[index] for index in sorted(failures)},
        )


def load_backbone(
    model: str | os.PathLike, image_size: int | None = None, *, cache: bool = True
) -> Embedder:
    """Loads a model as a feature extractor.

    Example:
        features = load_backbone("resnet18").embed(["a.jpg", "b.jpg"])  # [2, 512]

    Args:
        model: A pretrained backbone's name, such as "dinov2-small", "resnet18" or "resnet50"; or
            the path of a workdir, a student's checkpoint, a saved classifier or a file of weights.
            Pretrained weights are downloaded on first use.
        image_size: The input size in pixels, from 16 to 2048, of a pretrained backbone or a file
            of weights; 224 by default. A workdir or a saved classifier has a fixed size.
        cache: Whether to cache the features of files under $ISSNET_CACHE. A changed file is
            embedded again.

    Returns:
        An `Embedder`, with `embed`, `module`, `variables` and `image_size`.

    Raises:
        UserError: `model` cannot be loaded, or does not accept `image_size`.
    """
    input_size = _DEFAULT_IMAGE_SIZE if image_size is None else image_size
    if input_size not in _VALID_IMAGE_SIZES:
        raise UserError(
            f"Invalid image_size={image_size}: expected an integer from {_VALID_IMAGE_SIZES[0]} "
            f"to {_VALID_IMAGE_SIZES[-1]}."
        )
    model = model if isinstance(model, str) else Path(model)
    backbone = open_backbone(model, input_size, input_size)
    if image_size is not None and is_pretrained(model):
        backbone = backbone.replace(image_size=input_size, stored_size=input_size)
    if image_size not in (None, backbone.image_size):
        raise UserError(
            f"Invalid image_size={image_size}: {model} has the fixed image size "
            f"{backbone.image_size}. Only a pretrained backbone or a weights file accepts another."
        )
    return Embedder(backbone, cache)
