"""What each ingredient of `best` and `best-transductive` adds, on paired episodes.

    python -m benchmarks.accuracy.ingredients --config=finetune --config.finetune.model=M
        [--config.a.b=VALUE ...]

Each row adds one ingredient to the row above. Nothing is stored.
"""

import argparse
import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from issnet_jax import tune_process
from issnet_jax.adaptation import best_transductive
from issnet_jax.adaptation.best import Best
from issnet_jax.adaptation.descriptors import MAX_VIEWS, DescriptorExtractor
from issnet_jax.adaptation.linear import Linear
from issnet_jax.adaptation.method import Method
from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.api import load_config
from issnet_jax.commands.flags import parse_overrides
from issnet_jax.data.episodes import build_episode_arrays
from issnet_jax.evaluation.episode_runner import run_episodes
from issnet_jax.evaluation.features import embed_images
from issnet_jax.evaluation.statistics import compute_ci95
from issnet_jax.stages.run import Run
from issnet_jax.stages.targets import open_targets
from issnet_jax.storage.model_loading import open_backbone

# A row name, a method factory that takes n_way, a view count, a mask of descriptor columns, and
# overrides of constants in `best_transductive`.
Ablation = tuple[str, Callable[[int], Method], int, np.ndarray, dict[str, int]]


def generate_ablations(extractor: DescriptorExtractor) -> Iterator[Ablation]:
    """Yields the table's rows, each on a subset of the descriptors of `extractor`."""
    blocks = extractor.list_blocks()
    block_indices = np.repeat(np.arange(len(blocks)), [size for size, _ in blocks])
    all_columns, best = block_indices >= 0, functools.partial(Best, blocks=blocks)
    transductive = functools.partial(best_transductive.BestTransductive, blocks=blocks)
    yield "`prototypes`", Prototypes, 1, block_indices == 0, {}
    yield "ridge regression: `linear`", Linear, 1, block_indices == 0, {}
    yield (
        "covariances of whole maps",
        Linear,
        1,
        (block_indices == 0) | (block_indices % 2 == 1),
        {},
    )
    yield "and of their centers", Linear, 1, all_columns, {}
    yield "weights from the support", best, 1, all_columns, {}
    yield "a zoomed and flipped view", best, 2, all_columns, {}
    yield "16 views, with turned ones: `best`", best, MAX_VIEWS, all_columns, {}
    yield (
        "a pull towards equal classes",
        transductive,
        MAX_VIEWS,
        all_columns,
        {"_ITERATION_COUNT": 0},
    )
    yield (
        "regression on the other queries",
        transductive,
        MAX_VIEWS,
        all_columns,
        {"_DIFFUSION_WEIGHT": 0},
    )
    yield "smoothing: `best-transductive`", transductive, MAX_VIEWS, all_columns, {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--config", required=True)
    arguments, overrides = parser.parse_known_args()
    tune_process()
    run = Run(load_config(arguments.config, parse_overrides(overrides)), Path())
    backbone = open_backbone(run.config.finetune.model, run.image_size, run.stored_size)
    targets, _ = open_targets(run)
    images = [run.data.request_images(target.dataset, backbone.stored_size) for target in targets]
    run.data.decode_images()
    embed_targets = functools.lru_cache(1)(
        lambda views: [
            embed_images(DescriptorExtractor(backbone, views), pixels) for pixels in images
        ]
    )

    n_shots = run.config.finetune.n_shot
    print(
        "| ingredient |",
        *(f"{n}-shot | adds |" for n in n_shots),
        f"\n|{'---|' * (1 + 2 * len(n_shots))}",
    )
    previous = {}
    for name, create_method, views, columns, constants in generate_ablations(
        DescriptorExtractor(backbone, 1)
    ):
        accuracies = collections.defaultdict(list)
        tables = embed_targets(views)
        jax.clear_caches()  # of programs compiled with other constants
        with contextlib.ExitStack() as patches:
            for constant, value in constants.items():
                patches.enter_context(mock.patch.object(best_transductive, constant, value))
            for target, table in zip(targets, tables, strict=True):
                for task, episodes in target.tasks.items():
                    arrays = build_episode_arrays(episodes, target.dataset)
                    indices = np.arange(len(episodes))
                    results = run_episodes(
                        create_method(task.n_way), table[:, columns], arrays, indices, indices
                    )
                    accuracies[task.n_shot] += [
                        x for result in results for x in result.accuracies[:, 0]
                    ]
        cells = []
        for n_shot, current in accuracies.items():
            gains = np.subtract(current, previous.get(n_shot, current))
            gain = f"{gains.mean():+.2f} ± {compute_ci95(gains):.2f}" if previous else ""
            cells.append(f"{np.mean(current):.2f} | {gain} |")
        print(f"| {name} |", *cells, flush=True)
        previous = accuracies


if __name__ == "__main__":
    main()
