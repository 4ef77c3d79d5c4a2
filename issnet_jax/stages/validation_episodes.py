"""Few-shot accuracy on the validation classes, measured while the student trains."""

import jax
import numpy as np

from issnet_jax.adaptation.prototypes import Prototypes
from issnet_jax.config.values import get_episode_seed
from issnet_jax.data.datasets import Dataset
from issnet_jax.data.episodes import (
    Task,
    build_episode_arrays,
    collect_episode_files,
    sample_episodes,
)
from issnet_jax.evaluation.episode_runner import precompile_episodes, run_episodes
from issnet_jax.evaluation.features import embed_images, precompile_embedding
from issnet_jax.models.backbone import Backbone
from issnet_jax.stages.run import Run
from issnet_jax.training.monitor import MetricValues


class ValidationEpisodes:
    """Fixed episodes on `dataset`, shaped like those of `run`, and evaluated with prototypes."""

    def __init__(self, run: Run, dataset: Dataset) -> None:
        options, episode_count = run.config.finetune, run.config.student.validation_episodes
        tasks = [Task(dataset.name, options.n_way, n_shot) for n_shot in options.n_shot]
        sampled_episodes = {
            task: sample_episodes(
                dataset, task, options.n_query, episode_count, get_episode_seed(run.config)
            )
            for task in tasks
        }
        dataset = dataset.select_files(collect_episode_files(sampled_episodes))
        self._images = run.data.request_images(dataset)
        self._episodes = {
            task: build_episode_arrays(sampled_episodes[task], dataset) for task in tasks
        }

    def precompile(self, backbone: Backbone) -> None:
        """Starts compiling `measure_accuracy` for `backbone`, whose variables may be abstract."""
        precompile_embedding(backbone, backbone.stored_size)
        shape = len(self._images), backbone.image_size, backbone.image_size, 3
        features = jax.eval_shape(Backbone.features, backbone, jax.ShapeDtypeStruct(shape, "f4"))
        for task, episodes in self._episodes.items():
            precompile_episodes(Prototypes(task.n_way), features, episodes)

    def measure_accuracy(self, backbone: Backbone) -> MetricValues:
        """Returns the mean accuracy of `backbone` in percent, with one metric per `n_shot`."""
        features, metrics = embed_images(backbone, self._images), {}
        for task, episodes in self._episodes.items():
            indices = np.arange(len(episodes.support))
            batches = run_episodes(
                Prototypes(task.n_way), features, episodes, seeds=indices, episode_indices=indices
            )
            accuracies = np.concatenate([batch.accuracies for batch in batches])
            metrics[f"validation_{task.n_shot}_shot"] = float(accuracies.mean())
        return metrics
