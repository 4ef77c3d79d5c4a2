"""The disk space and memory that each host needs, from configs and image counts."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from issnet_jax import tuning
from issnet_jax.config.values import get_stored_size
from issnet_jax.data.loaders import MAX_BUFFERED_BATCHES
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.student import Student
from issnet_jax.models.teacher import ARCHITECTURE_FIELDS, Teacher
from issnet_jax.storage.stylized_images import SHARD_SIZE

GIB = 2**30
_RUNTIME_MEMORY_BYTES = 8 * GIB
_AUXILIARY_DISK_BYTES = 2 * GIB
_DEVICES_PER_HOST = 8  # the maximum on a TPU host
_ARRAYS_PER_PARAMETER = 3  # with Adam's two moments
_CHECKPOINTS_ON_DISK = 3  # two are kept while the next is written
_STATE_COPIES_IN_MEMORY = 4  # while it is restored, broadcast or saved
_GATHER_COPIES = 6  # of one style's part of a D_al shard, while the processes exchange it


@dataclasses.dataclass(frozen=True)
class Workload:
    """One run: its `config`, the `stages` that it executes, and the size of its training data."""

    config: ConfigDict
    stages: Collection[str]
    source_count: int = 0
    class_count: int = 0
    copy_count: int = 0  # of each source image, in a D_al that no other workload accounts for


class Requirements(NamedTuple):
    """The bytes required on each host, by description."""

    disk: dict[str, int]
    memory: dict[str, int]

    def format_table(self) -> str:
        """Returns a Markdown table, in GiB."""
        lines = ["| on each host | GiB |", "|---|---|"]
        for resource, items in self._asdict().items():
            lines += [f"| {name} | {size / GIB:.2f} |" for name, size in items.items() if size]
            lines.append(f"| **{resource} in all** | **{sum(items.values()) / GIB:.2f}** |")
        return "\n".join(lines)


def count_image_bytes(image_count: int, image_size: int) -> int:
    """Returns the bytes of `image_count` uint8 RGB images, each `image_size` pixels square."""
    return image_count * image_size**2 * 3


def compute_requirements(
    workloads: Sequence[Workload], data_bytes: Mapping[str, int]
) -> Requirements:
    """Returns upper bounds for a host with accelerators.

    Args:
        workloads: Runs that share the host's disk, and execute one after another.
        data_bytes: The size of the datasets in the cache, by description.
    """
    disk = collections.Counter(data_bytes)
    memory = collections.Counter(
        {"libraries and compilation (an allowance)": _RUNTIME_MEMORY_BYTES}
    )
    for workload in workloads:
        state_sizes = _list_state_sizes(workload)
        copy_count = workload.source_count * workload.copy_count
        disk["D_al"] += count_image_bytes(copy_count, workload.config.data.image_size)
        disk["checkpoints"] += _CHECKPOINTS_ON_DISK * sum(state_sizes)
        memory |= collections.Counter(_compute_buffer_sizes(workload, max(state_sizes, default=0)))
    disk["hub weights, compiled programs and results (an allowance)"] = _AUXILIARY_DISK_BYTES
    return Requirements(dict(disk), dict(memory))


def _count_state_bytes(model: nn.Module, *inputs: Any) -> int:
    variables = jax.eval_shape(lambda: model.init(jax.random.key(0), *inputs))
    return _ARRAYS_PER_PARAMETER * sum(
        leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(variables)
    )


def _list_state_sizes(workload: Workload) -> list[int]:
    """Returns the bytes of one checkpoint, for each training that `workload` runs."""
    config, sizes = workload.config, []
    image = np.zeros((1, config.data.image_size, config.data.image_size, 3), np.float32)
    if "teacher" in workload.stages:
        architecture = {name: config.teacher[name] for name in ARCHITECTURE_FIELDS}
        teacher_bytes = _count_state_bytes(
            Teacher(workload.class_count, **architecture), image, image
        )
        sizes += [teacher_bytes] * (2 if config.teacher.classifier_steps else 1)
    if "student" in workload.stages:
        student = Student(workload.class_count, ResNet(config.student.width))
        sizes.append(_count_state_bytes(student, image))
    return sizes


def _compute_buffer_sizes(workload: Workload, state_bytes: int) -> dict[str, int]:
    """Returns the largest size of each host buffer, with no data resident on the devices."""
    config, image_size = workload.config, get_stored_size(workload.config)
    batch_sizes = [config[s].batch_size for s in ("teacher", "student") if s in workload.stages]
    # Each image comes with a style or a stylized copy.
    batch_bytes = count_image_bytes(2 * max(batch_sizes, default=0), image_size)
    sizes = {
        "training state": _STATE_COPIES_IN_MEMORY * state_bytes,
        "training batches": (MAX_BUFFERED_BATCHES + tuning.MAX_DISPATCH_STEPS) * batch_bytes,
    }
    if workload.copy_count:
        shard_count = 2 * workload.copy_count + _GATHER_COPIES  # the copies are then stacked
        image_count = shard_count * min(SHARD_SIZE, workload.source_count)
        sizes["a shard of D_al"] = count_image_bytes(image_count, config.data.image_size)
    if "finetune" in workload.stages:
        options = config.finetune
        stack_size = options.episodes_at_once or tuning.compute_max_stack_size(
            options.batch_size * config.data.image_size**2
        )
        episode_count = min(_DEVICES_PER_HOST * stack_size, options.n_episodes)
        image_count = episode_count * options.n_way * (max(options.n_shot) + options.n_query)
        sizes[f"episodes for {_DEVICES_PER_HOST} devices"] = count_image_bytes(
            image_count, image_size
        )
    return sizes
