"""Computes a backbone's features of many cached images."""

import functools

import jax
import numpy as np
from jax import Array

from issnet_jax.augment import preprocess_images
from issnet_jax.data.image_cache import ArraySource
from issnet_jax.models.backbone import Extractor
from issnet_jax.runtime.compilation import compile_async, describe_arrays
from issnet_jax.runtime.workers import map_indices
from issnet_jax.tuning import COMPILER_OPTIONS, plan_image_workers


@functools.partial(jax.jit, compiler_options=COMPILER_OPTIONS)
def _embed_batch(extractor: Extractor, images: Array) -> Array:
    return extractor.features(preprocess_images(images, extractor.image_size))


def precompile_embedding(extractor: Extractor, stored_size: int) -> None:
    """Starts compiling `embed_images` for the shapes of `extractor` and `stored_size` pixels."""
    devices, batch_size = plan_image_workers(extractor.image_size)
    shapes = describe_arrays(extractor, jax.sharding.make_single_device_sharding(devices[0]))
    images = jax.ShapeDtypeStruct((batch_size, stored_size, stored_size, 3), np.uint8)
    compile_async(lambda: _embed_batch.lower(shapes, images))


def embed_images(extractor: Extractor, pixels: ArraySource) -> np.ndarray:
    """Returns the [n, d] features that `extractor` computes of the n uint8 images `pixels`."""
    workers = plan_image_workers(extractor.image_size)
    return map_indices(
        lambda e, indices: _embed_batch(e, pixels[indices]), extractor, len(pixels), workers
    )
