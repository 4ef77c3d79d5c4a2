"""The episodes that a run evaluates, and the workdir's record of them."""

import logging
from collections.abc import Iterable

from ml_collections import ConfigDict

from issnet_jax.base.buckets import fetch_local_copy
from issnet_jax.base.errors import UserError
from issnet_jax.config.values import get_episode_seed
from issnet_jax.data.datasets import Dataset
from issnet_jax.data.episodes import (
    Episode,
    Task,
    collect_episode_files,
)
from issnet_jax.data.sources.locations import Location
from issnet_jax.evaluation.targets import Target, sample_target
from issnet_jax.stages.run import Run
from issnet_jax.stages.run_data import log_dataset
from issnet_jax.storage.episode_files import read_episodes
from issnet_jax.storage.workdir import EPISODES_FILE

log = logging.getLogger(__name__)


def open_targets(run: Run) -> tuple[list[Target], dict[str, str]]:
    """Returns the targets of `run` with their episodes, and the missing catalog targets.

    The missing targets map each name to a hint on how to obtain the dataset.
    """
    episodes_file = run.config.finetune.episodes_file
    locations = run.data.locate_datasets("targets", run.config.data.targets)
    replayed_episodes = read_episodes(fetch_local_copy(episodes_file)) if episodes_file else {}
    if replayed_episodes:
        locations = _select_replayed_locations(episodes_file, replayed_episodes, locations)
    missing_targets = {
        location.name: location.hint
        for location in locations
        if location.is_optional and not location.path
    }
    if len(missing_targets) == len(locations):
        raise UserError("\n".join(f"data.targets: {hint}" for hint in missing_targets.values()))
    for hint in missing_targets.values():
        log.warning(f"Missing target: {hint} A later run then adds its results.")

    datasets = [
        log_dataset(location.open_labeled())
        for location in locations
        if location.name not in missing_targets
    ]
    targets = [
        _build_replayed_target(episodes_file, replayed_episodes, dataset)
        if replayed_episodes
        else _sample_target(run.config, dataset)
        for dataset in datasets
    ]
    if not any(target.tasks for target in targets):
        raise UserError(
            f"No target is evaluated at any of finetune.n_shot={run.config.finetune.n_shot}."
        )
    return [target for target in targets if target.tasks], missing_targets


def _select_replayed_locations(
    episodes_file: str, tasks: Iterable[Task], locations: list[Location]
) -> list[Location]:
    target_names = {task.target for task in tasks}
    locations = [location for location in locations if location.name in target_names]
    unlisted_names = ", ".join(sorted(target_names - {location.name for location in locations}))
    if not locations:
        raise UserError(f"data.targets has none of {episodes_file}'s targets: {unlisted_names}.")
    if unlisted_names:
        log.info(f"Skipping the episodes of {unlisted_names}: not among data.targets.")
    return locations


def _build_replayed_target(
    episodes_file: str, replayed_episodes: dict[Task, list[Episode]], dataset: Dataset
) -> Target:
    tasks = {
        task: episodes
        for task, episodes in replayed_episodes.items()
        if task.target == dataset.name
    }
    files = collect_episode_files(tasks)
    if missing_files := sorted(files - set(dataset.files)):
        raise UserError(
            f"{episodes_file} names {len(missing_files)} images that {dataset.location} "
            f"lacks, such as {missing_files[0]}."
        )
    return Target(dataset.select_files(files), tasks, {})


def _sample_target(config: ConfigDict, dataset: Dataset) -> Target:
    return sample_target(
        dataset,
        n_way=config.finetune.n_way,
        n_shots=config.finetune.n_shot,
        n_query=config.finetune.n_query,
        n_episodes=config.finetune.n_episodes,
        seed=get_episode_seed(config),
        query_concentration=config.finetune.query_concentration,
    )


def merge_episodes(run: Run, targets: list[Target]) -> dict[Task, list[Episode]]:
    """Returns the episodes in the workdir of `run`, extended by those of `targets`.

    Raises:
        UserError: The episodes of a task differ. All its results must share one sequence.
    """
    path = run.workdir / EPISODES_FILE
    try:
        merged = read_episodes(path) if path.exists() else {}
    except UserError as error:
        raise UserError(f"{error} Restore it, or pass --restart=finetune.") from error
    for target in targets:
        for task, episodes in target.tasks.items():
            recorded = merged.get(task, [])
            if any(old != new for old, new in zip(recorded, episodes, strict=False)):
                raise run.get_record("finetune").create_mismatch_error(
                    f"the episodes of {task} differ, so finetune.episodes_file or the files in "
                    f"{target.dataset.location} have changed"
                )
            merged[task] = max(recorded, episodes, key=len)
    return merged
