"""The Python interface for running configs and evaluating few-shot methods."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from issnet_jax import registry
from issnet_jax.base.buckets import is_url
from issnet_jax.base.errors import UserError, suggest_name
from issnet_jax.base.fields import list_fields
from issnet_jax.base.logs import log_to_terminal
from issnet_jax.base.signals import handle_stop_signals
from issnet_jax.config.loading import apply_overrides, run_config_file
from issnet_jax.config.schema import Config, DataConfig
from issnet_jax.config.validation import validate_fields
from issnet_jax.config.values import compute_stored_size
from issnet_jax.configs import list_named_configs, split_config_name
from issnet_jax.data.image_cache import CachedImages, decode_datasets
from issnet_jax.data.sources.arguments import locate_argument
from issnet_jax.evaluation.episode_keys import compute_episode_keys
from issnet_jax.evaluation.evaluator import Evaluator, describe_model
from issnet_jax.evaluation.targets import sample_target
from issnet_jax.stages.input_size import apply_requested_sizes
from issnet_jax.stages.jobs import plan_jobs, resolve_workdir
from issnet_jax.stages.run_data import log_dataset
from issnet_jax.stages.runner import run_job
from issnet_jax.stages.study import run_study, write_study_report
from issnet_jax.storage.model_loading import open_backbone
from issnet_jax.storage.results import ResultRecord
from issnet_jax.storage.workdir import STAGES
from issnet_jax.tuning import resolve_precision


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    """The result of `evaluate_episodes`. Its fields are those of a record in results.json.

    Attributes:
        accuracy: The mean over the episodes, in percent.
        ci95: Half the width of its 95% interval; None for a single episode.
        method: The method's name.
        settings: Its options, and whatever else determines its scores.
        transductive: Whether a query's label depended on the other queries.
        episodes: The accuracy of each episode, in percent.
        confusion: For each true class, the number of queries by predicted class.
    """

    accuracy: float
    ci95: float | None
    method: str
    settings: dict[str, Any]
    transductive: bool
    episodes: list[float] = dataclasses.field(repr=False)
    confusion: dict[str, dict[str, int]] = dataclasses.field(repr=False)


def load_config(name: str | os.PathLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Returns a new config, as `--config` and its overriding flags would.

    Args:
        name: A shipped config's name, or the path of a Python file, which is run. `:VARIANT` after
            either is passed to its `get_config`.
        overrides: Values by dotted field name. A string is parsed as in a flag.

    Raises:
        UserError: The config or a field does not exist, or a value is invalid.
    """
    path, variant = split_config_name(os.fspath(name))
    if not path.is_file():
        hint = suggest_name(path.stem, list_named_configs())
        raise UserError(f"There is no config or file {path}. {hint}")
    config = run_config_file(path, variant)
    apply_overrides(config, overrides or {})
    validate_fields(config)
    return config


def run_config(
    config: ConfigDict,
    workdir: str | os.PathLike | None = None,
    *,
    restart: str | None = None,
    verbose: bool = True,
) -> list[ResultRecord]:
    """Runs or resumes `config`, as the command does. An interrupt saves a checkpoint first.

    Args:
        config: A run or a study, from `load_config`. It is not changed.
        workdir: A directory or a gs:// URL; by default runs/NAME.
        restart: A stage to discard first, with those after it. A study refuses it.
        verbose: Whether progress is logged to standard error. Warnings always are.

    Returns:
        The records of results.json that `config` evaluates. Those of a study also have the
        `workdir` of their job.
    """
    if not isinstance(config, ConfigDict):
        raise UserError(f"Invalid config={config!r:.40}: expected the result of load_config.")
    if restart and restart not in STAGES:
        raise UserError(f"Invalid restart={restart}. {suggest_name(restart, STAGES)}")
    if restart and "study" in config:
        raise UserError("restart applies to one run. In a study, use issnet --job=I --restart.")
    if jax.process_count() > 1:
        raise UserError(
            "run_config runs in one process. On several hosts, use issnet --distributed."
        )
    location = resolve_workdir(config, os.fspath(workdir) if workdir else None)
    with handle_stop_signals(), log_to_terminal(logging.INFO if verbose else logging.WARNING):
        jobs = plan_jobs(config, location)
        if "study" not in config:
            return run_job(jobs[0], restart).records
        summaries = list(run_study(jobs, location))
        if not is_url(location):
            write_study_report(Path(location))
    return [record | {"workdir": str(s.location)} for s in summaries for record in s.records]


def evaluate_episodes(
    model: str | os.PathLike,
    dataset: str | os.PathLike,
    method: registry.MethodSpec = "best",
    *,
    n_way: int = 5,
    n_shot: int = 5,
    n_query: int = 15,
    n_episodes: int = 600,
    seed: int = 0,
    method_options: Mapping[str, Any] | None = None,
    query_concentration: float = 0.0,
    image_size: int | None = None,
    precision: str = "auto",
) -> EvaluationResult:
    """Returns the accuracy of `method` on the episodes that a run with these values would sample.

    It writes nothing but the cache of decoded images, and reuses no score.

    Args:
        model: A pretrained backbone's name, a workdir, a checkpoint, a saved classifier or a file
            of weights.
        dataset: Class directories, a CSV file, or any other value of `data.targets`.
        method: A method's name, or a subclass of `Method`.
        n_way: The classes of an episode.
        n_shot: The support images of each class.
        n_query: The queries of each class.
        n_episodes: The number of episodes.
        seed: The seed of the episodes, and of any randomness in the method.
        method_options: The method's options, such as `{"views": 4}` for `best`.
        query_concentration: Above 0, queries are unbalanced, as with the config field.
        image_size: The input size of a pretrained backbone or a file of weights; 224 by default.
        precision: "float32", "bfloat16", or "auto" for the faster one on this device.

    Raises:
        UserError: An argument is invalid, or the model or an image cannot be read.
    """
    n_way, n_shots, n_query, n_episodes, seed, concentration, size, precision = _convert_arguments(
        {
            "finetune.n_way": n_way,
            "finetune.n_shot": [n_shot],
            "finetune.n_query": n_query,
            "finetune.n_episodes": n_episodes,
            "seed": seed,
            "finetune.query_concentration": query_concentration,
            "data.image_size": DataConfig.image_size if image_size is None else image_size,
            "precision": precision,
        }
    )
    registry.get_method_class(method)  # before any slow step
    location = locate_argument(os.fspath(dataset), "dataset")
    target = sample_target(
        log_dataset(location.open_labeled()),
        n_way=n_way,
        n_shots=n_shots,
        n_query=n_query,
        n_episodes=n_episodes,
        seed=seed,
        query_concentration=concentration,
    )
    if not target.tasks:
        raise UserError(f"Invalid n_shot={n_shot}: the benchmark {target.domain} has fewer shots.")
    model, precision = (
        model if isinstance(model, str) else Path(model),
        resolve_precision(precision),
    )
    backbone = open_backbone(model, size, compute_stored_size(size))
    backbone = apply_requested_sizes(backbone, model, image_size and size).with_precision(precision)
    instance = registry.create_method(method, backbone, n_way, method_options, target.domain)
    images = CachedImages(target.dataset, backbone.stored_size)
    decode_datasets([images])
    evaluator = Evaluator(backbone, describe_model(str(model), backbone, precision), images)
    ((task, episodes),) = target.tasks.items()
    records = evaluator.evaluate_method(
        instance, compute_episode_keys(task, episodes, images, seed)
    )
    # Among its variants, the method itself may have any index.
    identity = instance.name, instance.recorded_settings()
    record = next((r for r in records if (r["method"], r["settings"]) == identity), records[-1])
    return EvaluationResult(*(record[f.name] for f in dataclasses.fields(EvaluationResult)))


def _convert_arguments(values: Mapping[str, Any]) -> list[Any]:
    """Validates `values` as the config fields that they are listed by. Errors omit the section."""
    specs = list_fields(Config)
    return [
        dataclasses.replace(specs[name], name=specs[name].key).convert_value(value)
        for name, value in values.items()
    ]
