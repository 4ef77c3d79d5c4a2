"""The cases of stage 3."""

import math
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.speed.cases import (
    EPOCHS,
    FINETUNE_BATCH_SIZE,
    FINETUNE_LEARNING_RATE,
    N_QUERY,
    N_WAY,
    Case,
)
from benchmarks.speed.ours.compile_time import measure_compile_time
from benchmarks.speed.ours.inputs import create_pixels, create_random_variables, save_inputs
from benchmarks.speed.timing import PreparedCase
from issnet_jax import registry, tuning
from issnet_jax.adaptation.method import Method
from issnet_jax.config.options import get_option_values
from issnet_jax.config.values import get_stored_size
from issnet_jax.data.episodes import EpisodeArrays
from issnet_jax.evaluation import episode_runner, features, image_episodes
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.architectures.vit import ViT
from issnet_jax.models.backbone import Backbone
from issnet_jax.runtime.workers import map_batches

_MODULES = {
    "resnet10": ResNet(),
    "resnet18": ResNet(depths=(2, 2, 2, 2)),
    "resnet50": ResNet(depths=(3, 4, 6, 3), bottleneck=True),
    "dinov2-small": ViT(),
}
_EPISODE_COUNT, _CLASS_COUNT, _IMAGES_PER_CLASS = 600, 10, 300


def _create_backbone(name: str, config: ConfigDict) -> Backbone:
    module, image_size = _MODULES[name], config.data.image_size
    variables = create_random_variables(
        module, np.zeros((1, image_size, image_size, 3), np.float32)
    )
    backbone = Backbone(variables, module, image_size, get_stored_size(config))
    return backbone.with_precision(tuning.resolve_precision(config.precision))


def _create_method(name: str, config: ConfigDict, backbone: Backbone) -> Method:
    options = get_option_values(config, name, registry.get_method_class(name).Options)
    return registry.create_method(name, backbone, N_WAY, options)


def prepare_finetune(case: Case, config: ConfigDict, directory: Path) -> PreparedCase:
    """Prepares the fine-tune `case` with `config`, and saves its inputs in `directory`.

    An episode's time is extrapolated from a fit of a few epochs and the scoring of a few queries.
    """
    labels = np.arange(N_WAY * case.n_shot) % N_WAY
    step_count = (28 if case.image_size == 64 else 6) if tuning.is_cpu_backend() else 100
    epochs = math.ceil(
        step_count / math.ceil(len(labels) * (5 if case.augment else 1) / FINETUNE_BATCH_SIZE)
    )
    if config.finetune.epochs:  # an override requests a longer timing
        epochs = config.finetune.epochs
    query_count = N_WAY * (1 if tuning.is_cpu_backend() else N_QUERY)
    config.finetune.update(epochs=epochs, augment=case.augment, propagate=False)
    config.finetune.learning_rate = FINETUNE_LEARNING_RATE
    backbone = _create_backbone("resnet10", config)
    method = _create_method("finetune", config, backbone)
    support, queries = np.split(
        create_pixels(len(labels) + query_count, backbone.stored_size), [len(labels)]
    )
    footprint = method.footprint(len(labels))
    workers = tuning.plan_finetune_workers(
        _EPISODE_COUNT, *footprint, config.finetune.episodes_at_once
    )
    concurrency, states = len(workers.devices) * workers.batch_size, {}
    # The halves of `fit_and_score` are compiled separately, since their weights differ.
    fit_stack, score_stack = (
        jax.jit(function, compiler_options=tuning.COMPILER_OPTIONS)
        for function in (image_episodes.fit_stack, image_episodes.score_stack)
    )
    episode = support, labels, np.int32(0), queries
    *stacked_support, stacked_queries = jax.device_put(
        [np.stack([x] * workers.batch_size) for x in episode]
    )

    def fit_episodes(method: Method, indices: np.ndarray) -> jax.Array:
        state = fit_stack(method, *stacked_support)
        states[state["view_key"].device] = state
        return state["head"]["bias"]

    def score_episodes(method: Method, indices: np.ndarray) -> jax.Array:
        state = states[method.backbone.variables["params"]["stem"]["kernel"].device]
        return score_stack(method, state, stacked_queries)

    def bind_to_workers(process_batch: Callable) -> Callable[[], list]:
        return lambda: list(map_batches(process_batch, method, np.arange(concurrency), workers))

    timed_calls = [
        (bind_to_workers(fit_episodes), EPOCHS / epochs / concurrency),
        (bind_to_workers(score_episodes), N_WAY * N_QUERY / query_count / concurrency),
    ]
    with measure_compile_time() as metrics:
        for call, _ in timed_calls:
            call()
    plan, views = jax.jit(
        lambda key: (
            method.sample_plan(support, labels, key)[0],
            method.sample_views(queries, key),
        ),
        compiler_options=tuning.COMPILER_OPTIONS | {"xla_backend_optimization_level": 0},
    )(jax.random.key(0))
    save_inputs(
        directory,
        backbone=backbone.variables,
        **plan._asdict() | {"head": {"params": plan.head._asdict()}},
        queries=views,
    )
    tuned = jax.tree.map(lambda x: x[0], jax.device_get(next(iter(states.values()))))
    stem_kernels = [v["params"]["stem"]["kernel"] for v in (tuned["variables"], backbone.variables)]
    outputs = {
        "head": tuned["head"]["kernel"] - np.asarray(plan.head.kernel),
        "stem": stem_kernels[0] - stem_kernels[1],
        "variance": tuned["variables"]["batch_stats"]["block4"]["norm2"]["var"],
    }
    return PreparedCase(outputs, timed_calls, metrics)


def prepare_embed(case: Case, config: ConfigDict, directory: Path) -> PreparedCase:
    """Prepares the embedding `case` with `config`, and saves its inputs in `directory`."""
    config.data.stored_size = case.image_size
    backbone, workers = (
        _create_backbone(case.name, config),
        tuning.plan_image_workers(case.image_size),
    )
    batch_size = workers.batch_size
    images = create_pixels(
        batch_size * len(workers.devices) * (1 if tuning.is_cpu_backend() else 4), case.image_size
    )
    settings = {"batch_size": batch_size, "precision": backbone.module.precision}
    save_inputs(directory, backbone=backbone.variables, images=images, **settings)
    backbone = jax.device_put(backbone)

    def call() -> np.ndarray:
        return features.embed_images(backbone, images)

    with measure_compile_time() as metrics:
        return PreparedCase({"features": call()}, [(call, 1 / len(images))], metrics)


def prepare_frozen(case: Case, config: ConfigDict, directory: Path) -> PreparedCase:
    """Prepares the frozen-feature `case` with `config`, and saves its inputs in `directory`."""
    rng = np.random.default_rng(0)
    centers = 0.15 * rng.random((_CLASS_COUNT, 1, 512))
    features = (centers + rng.random((_CLASS_COUNT, _IMAGES_PER_CLASS, 512))).astype(np.float32)
    features = features.reshape(-1, 512)
    classes = rng.random((_EPISODE_COUNT, _CLASS_COUNT)).argsort()[:, :N_WAY, None]
    class_offsets = rng.random((_EPISODE_COUNT, N_WAY, _IMAGES_PER_CLASS)).argsort()[
        ..., : case.n_shot + N_QUERY
    ]
    indices = classes * _IMAGES_PER_CLASS + class_offsets
    labels = np.broadcast_to(np.arange(N_WAY)[:, None], indices.shape)
    episodes = EpisodeArrays(
        *(
            x[..., part].reshape(_EPISODE_COUNT, -1)
            for part in (slice(case.n_shot), slice(case.n_shot, None))
            for x in (indices, labels)
        )
    )
    save_inputs(directory, features=features, **episodes._asdict())
    backbone = Backbone({}, ResNet(), 224, 224)  # unused: these methods take features
    method, episode_indices = _create_method(case.name, config, backbone), np.arange(_EPISODE_COUNT)

    def call() -> np.ndarray:
        results = episode_runner.run_episodes(
            method, features, episodes, episode_indices, episode_indices
        )
        return np.concatenate([part.accuracies[:, 0] for part in results])

    with measure_compile_time() as metrics:
        return PreparedCase({"accuracies": call()}, [(call, 1 / _EPISODE_COUNT)], metrics)
