"""Evaluates few-shot methods with one backbone, on the episodes of one dataset."""

import contextlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from issnet_jax.adaptation.method import Method
from issnet_jax.base.buckets import is_url
from issnet_jax.base.errors import UserError
from issnet_jax.base.hashing import compute_digest
from issnet_jax.base.progress import Progress
from issnet_jax.data.image_cache import CachedImages
from issnet_jax.evaluation.episode_keys import KeyedEpisodes
from issnet_jax.evaluation.episode_runner import run_episodes
from issnet_jax.evaluation.features import embed_images
from issnet_jax.evaluation.result_records import build_result_record, compute_confusion
from issnet_jax.models.backbone import Backbone, Extractor, compute_weights_digest
from issnet_jax.storage.migrations import get_score_identity
from issnet_jax.storage.results import ResultRecord
from issnet_jax.storage.score_cache import ScoreCache


def describe_model(name: str, backbone: Backbone, precision: str) -> dict[str, Any]:
    """Returns the fields of a result that identify `backbone`, called `name`, in `precision`."""
    return {
        "model": name.rstrip("/") if is_url(name) else str(Path(name)),
        "weights": compute_weights_digest(backbone.variables),
        "image_size": backbone.image_size,
        "stored_size": backbone.stored_size,
        "precision": precision,
    }


class Evaluator:
    """Runs methods on episodes, and shares the images' features between them.

    Args:
        backbone: The model.
        model_fields: What `describe_model` returns for it.
        images: The decoded images that the episodes index.
        score_directory: Where scores are stored and reused; None keeps them in memory.
        stack_size: The episodes on images that a device runs concurrently; 0 selects by memory.
    """

    def __init__(
        self,
        backbone: Backbone,
        model_fields: dict[str, Any],
        images: CachedImages,
        score_directory: Path | None = None,
        stack_size: int = 0,
    ) -> None:
        self._backbone, self._model_fields, self._images = backbone, model_fields, images
        self._score_directory, self._stack_size = score_directory, stack_size
        self._features: dict[Hashable, np.ndarray] = {}

    def evaluate_method(self, method: Method, episodes: KeyedEpisodes) -> list[ResultRecord]:
        """Returns a result for each variant of `method`. Only `episodes` without a score run."""
        task, arrays, _, keys = episodes
        variants, identity = method.variants(), get_score_identity(self._model_fields)
        caches = [
            ScoreCache(self._score_directory, identity, task, v.name, v.recorded_settings())
            for v in variants
        ]
        missing = np.flatnonzero([any(key not in cache for cache in caches) for key in keys])
        if len(missing):
            self._score_episodes(method, episodes, missing, caches)
        records = []
        for variant, cache in zip(variants, caches, strict=True):
            record = build_result_record(
                self._model_fields, task, variant, [cache[k] for k in keys]
            )
            confusion = compute_confusion(self._images.dataset, arrays, cache.get_predictions(keys))
            records.append(record | {"confusion": confusion})
        return records

    def get_features(self, method: Method) -> np.ndarray:
        """Returns the images' features for `method`, computed once for equal extractors."""
        extractor = method.extractor(self._backbone)
        if (key := _compute_extractor_key(extractor, self._backbone)) not in self._features:
            self._features[key] = embed_images(extractor, self._images)
        return self._features[key]

    def _score_episodes(
        self, method: Method, episodes: KeyedEpisodes, indices: np.ndarray, caches: list[ScoreCache]
    ) -> None:
        """Adds the scores of the episodes at `indices` to `caches`, one for each variant."""
        task, arrays, seeds, keys = episodes
        name = f"{method.name}, {task}"
        with contextlib.ExitStack() as stack:
            done_count = len(keys) - len(indices)
            progress = stack.enter_context(Progress(name, len(keys), "episode", done_count))
            for cache in caches:
                stack.callback(cache.save)
            inputs = self.get_features(method) if method.takes == "features" else self._images
            for batch in run_episodes(method, inputs, arrays, seeds, indices, self._stack_size):
                if np.isnan(batch.accuracies).any():
                    raise UserError(
                        f"{name}: the scores are not finite. If the model's weights are valid, "
                        "try a lower finetune.learning_rate."
                    )
                batch_keys = [keys[index] for index in batch.indices]
                for column, cache in enumerate(caches):
                    scores = batch.accuracies[:, column], batch.predictions[:, column]
                    cache.add_scores(batch_keys, *scores)
                progress.advance(len(batch_keys))


def _compute_extractor_key(extractor: Extractor, backbone: Backbone) -> Hashable:
    """Returns a key that is equal for extractors with the same structure and weights.

    The arrays of `backbone` count by their index in it, which avoids hashing them.
    """
    indices = {id(leaf): index for index, leaf in enumerate(jax.tree.leaves(backbone))}

    def identify_leaf(leaf: Any) -> int | str:
        if id(leaf) in indices:
            return indices[id(leaf)]
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        return compute_digest(np.asarray(leaf))

    leaves, structure = jax.tree.flatten(extractor)
    return structure, tuple(map(identify_leaf, leaves))
