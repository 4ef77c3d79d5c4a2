"""Stage 3: evaluate a backbone on the targets' episodes."""

import functools
import logging

from ml_collections import ConfigDict

from issnet_jax import registry
from issnet_jax.config.image_size import get_requested_image_size
from issnet_jax.config.options import get_option_values
from issnet_jax.config.schema import EvaluationConfig
from issnet_jax.config.values import get_episode_seed, select_fingerprinted
from issnet_jax.data.sources.downloads import get_published_name
from issnet_jax.evaluation.episode_keys import compute_episode_keys
from issnet_jax.evaluation.evaluator import Evaluator, describe_model
from issnet_jax.models.backbone import Backbone
from issnet_jax.runtime import distributed
from issnet_jax.stages.changed_images import archive_results_if_changed
from issnet_jax.stages.input_size import apply_requested_sizes
from issnet_jax.stages.run import Run
from issnet_jax.stages.targets import merge_episodes, open_targets
from issnet_jax.storage.episode_files import write_episodes
from issnet_jax.storage.missing_targets import read_missing_targets, record_missing_targets
from issnet_jax.storage.model_loading import open_backbone
from issnet_jax.storage.results import ResultRecord, archive_results, is_superseded, record_result
from issnet_jax.storage.stage_record import Fingerprint
from issnet_jax.storage.workdir import EPISODES_FILE, RESULTS_FILE

log = logging.getLogger(__name__)


def build_episode_fingerprint(config: ConfigDict) -> Fingerprint:
    """Returns the values of `config` that all the results of one workdir must share."""
    fields = select_fingerprinted(config, "finetune", EvaluationConfig)
    return {"seed": get_episode_seed(config), **fields}


class FinetuneStage:
    """Evaluates the methods of `run`. `is_model_ready` is false if the student must train first."""

    def __init__(self, run: Run, *, is_model_ready: bool) -> None:
        self._run, self._config = run, run.config.finetune
        self._record = run.get_record("finetune")
        self._fingerprint = build_episode_fingerprint(run.config)
        self._targets, self._missing_targets = open_targets(run)
        self._method_classes = {
            name: registry.get_method_class(name) for name in self._config.methods
        }
        for method_class in self._method_classes.values():
            if is_model_ready:
                registry.validate_backbone(method_class, self._backbone)
            else:
                registry.validate_image_size(
                    method_class, self._config.image_size or run.image_size
                )
        stored_size = (
            self._config.image_size or (self._backbone if is_model_ready else run).stored_size
        )
        self._images = [
            run.data.request_images(target.dataset, stored_size) for target in self._targets
        ]

    @functools.cached_property
    def _backbone(self) -> Backbone:
        run = self._run
        model = self._config.model or run.workdir
        backbone = open_backbone(model, run.image_size, run.stored_size, "finetune.model")
        sizes = get_requested_image_size(run.config), run.config.data.stored_size
        backbone = apply_requested_sizes(backbone, model, *sizes)
        if size := self._config.image_size:
            return backbone.replace(image_size=size, stored_size=size)
        return backbone

    @distributed.run_on_primary
    def validate_workdir(self) -> None:
        """Raises a `UserError` if the workdir's records are corrupt or used other episodes."""
        self._record.validate_fingerprint(self._fingerprint)
        merge_episodes(self._run, self._targets)
        self._run.read_results()
        read_missing_targets(self._run.workdir)

    def execute(self) -> list[ResultRecord]:
        """Returns this run's results. results.json also keeps those of earlier runs."""
        run, backbone = self._run, self._backbone.with_precision(self._run.evaluation_precision)
        model_name = run.model_name or self._config.model or "student"
        model = describe_model(model_name, backbone, run.evaluation_precision)
        image_fingerprints = {
            images.dataset.name: images.compute_fingerprint() for images in self._images
        }
        distributed.validate_consistent(model | image_fingerprints)
        self._begin_stage(model)
        results, stack_size = [], self._config.episodes_at_once
        for target, images in zip(self._targets, self._images, strict=True):
            evaluator = Evaluator(backbone, model, images, self._record.directory, stack_size)
            published_name = get_published_name(target.dataset.parent or target.dataset)
            for task, episodes in target.tasks.items():
                keyed_episodes = compute_episode_keys(
                    task, episodes, images, get_episode_seed(run.config)
                )
                archive_results_if_changed(self._record, keyed_episodes, backbone.stored_size)
                for name, method_class in self._method_classes.items():
                    options = get_option_values(run.config, name, method_class.Options)
                    method = registry.create_method(
                        name, backbone, task.n_way, options, target.domain
                    )
                    for result in evaluator.evaluate_method(method, keyed_episodes):
                        result["classes_left_out"] = target.excluded_classes.get(task, {})
                        result["published"] = "" if self._config.episodes_file else published_name
                        self._store_result(result)
                        results.append(result)
        evaluated_targets = {result["target"] for result in run.read_results()}
        distributed.run_on_primary(record_missing_targets)(
            run.workdir, self._missing_targets, evaluated_targets
        )
        self._record.finish()
        return results

    @distributed.run_on_primary
    def _begin_stage(self, model: ResultRecord) -> None:
        for previous in self._run.read_results():
            if previous["model"] == model["model"] and previous["weights"] != model["weights"]:
                raise self._record.create_mismatch_error(
                    f"the weights of {model['model']} have changed"
                )
        self._record.begin(self._fingerprint, force=True)
        write_episodes(self._run.workdir / EPISODES_FILE, merge_episodes(self._run, self._targets))

    @distributed.run_on_primary
    def _store_result(self, result: ResultRecord) -> None:
        """Adds `result` to results.json, and archives those of the extension's earlier code."""
        path = self._run.workdir / RESULTS_FILE
        archive_path = self._record.directory / "results-of-earlier-code.json"
        is_extension = "version" in result["settings"]
        if is_extension and archive_results(
            path, lambda previous: is_superseded(previous, result), archive_path
        ):
            log.info(
                f"{result['method']} has changed. Its earlier result is now in {archive_path}."
            )
        record_result(path, result)
