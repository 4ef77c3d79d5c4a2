"""The bytes that the paper's compiled steps exchange, and from them an ESTIMATE of its run time.

    python -m benchmarks.speed.traffic

The steps are compiled, with an accelerator's layers, for virtual CPU devices, and never run. The
counts are the compiler's. The times follow from them and from the assumptions below.
"""

import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.speed.cases import EPOCHS
from benchmarks.speed.kernels.hlo import count_bytes
from benchmarks.speed.ours.inputs import VGG19, create_random_variables
from benchmarks.speed.synthetic_images import create_jpegs, write_dataset
from issnet_jax.augment import TARGET_VIEWS
from issnet_jax.config import defaults
from issnet_jax.data.sources.catalog import CATALOG
from issnet_jax.runtime.mesh import create_data_mesh, get_batch_sharding, get_replicated_sharding
from issnet_jax.stages.run import Run
from issnet_jax.stages.student import StudentStage
from issnet_jax.stages.teacher import TeacherStage
from issnet_jax.storage.stylized_images import StylizedImages
from issnet_jax.training.step_program import TrainingSpec

CHIP_COUNTS = (1, 8, 64)
# A TPU v5e, by Google's specification.
_PEAK_FLOPS, _LINK_BYTES_PER_SECOND = 197e12, 200e9
# Assumptions: our steps' utilization of those, a collective's latency, and a host's input rate.
_FLOPS_UTILIZATION, _LINK_UTILIZATION, _SECONDS_PER_COLLECTIVE = 0.2, 0.5, 20e-6
_HOST_BYTES_PER_SECOND, _CHIPS_PER_HOST = 4e9, 8

_SOURCE_IMAGE_COUNT, _CLASS_COUNT = 38_400, 64
_COLLECTIVE = re.compile(
    r" = (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)


class Cost(NamedTuple):
    """The cost of one step on each chip."""

    flops: float
    collective_count: int
    sent_bytes: float  # bytes that it sends, on a ring
    input_bytes: float  # bytes that its host transfers to its chips

    @property
    def seconds(self) -> float:
        """The estimated duration of the step."""
        compute_seconds = self.flops / (_PEAK_FLOPS * _FLOPS_UTILIZATION)
        transfer_seconds = self.sent_bytes / (_LINK_BYTES_PER_SECOND * _LINK_UTILIZATION)
        latency_seconds = self.collective_count * _SECONDS_PER_COLLECTIVE
        return max(
            compute_seconds + transfer_seconds + latency_seconds,
            self.input_bytes / _HOST_BYTES_PER_SECOND,
        )


def compute_step_cost(training: TrainingSpec, batch: dict, chip_count: int) -> Cost:
    """Compiles the step of `training` on `batch` for `chip_count` chips, and returns its cost."""
    mesh = create_data_mesh(training.batch_size, jax.devices()[:chip_count])
    step = jax.jit(
        training.step,
        in_shardings=(
            get_replicated_sharding(mesh),
            get_batch_sharding(mesh),
            get_replicated_sharding(mesh),
        ),
        out_shardings=get_replicated_sharding(mesh),
    )
    compiled = step.lower(
        jax.eval_shape(training.create_initial_state), batch, training.constants
    ).compile()
    collectives, ring_fraction = _COLLECTIVE.findall(compiled.as_text()), 1 - 1 / mesh.shape["data"]
    sent_bytes = sum(
        count_bytes(shapes) * ring_fraction * (2 if kind == "all-reduce" else 1)
        for shapes, kind in collectives
    )
    input_bytes = (
        sum(x.nbytes for x in batch.values())
        / mesh.shape["data"]
        * min(chip_count, _CHIPS_PER_HOST)
    )
    return Cost(compiled.cost_analysis()["flops"], len(collectives), sent_bytes, input_bytes)


def _build_trainings(directory: Path) -> dict[str, tuple[TrainingSpec, int]]:
    """Returns the teacher's and the student's training, each with its step count."""
    config = defaults()
    image_size = config.data.image_size
    write_dataset(
        directory / "source", 2 * _CLASS_COUNT, _CLASS_COUNT, create_jpegs(image_size, image_size)
    )
    write_dataset(directory / "styles", 2, 1, create_jpegs(image_size, image_size))
    config.data.update(root=str(directory), source="source", styles=("styles",))
    run = Run(config, directory / "run")
    teacher, student = TeacherStage(run), StudentStage(run)
    run.data.decode_images()
    vgg_variables = create_random_variables(
        VGG19, np.zeros((1, image_size, image_size, 3), np.float32)
    )
    teacher.open_vgg = lambda: (VGG19, vgg_variables)
    stylized = StylizedImages.create_placeholder(
        len(run.data.request_source()), image_size, _CLASS_COUNT
    )
    student_steps = config.student.epochs * _SOURCE_IMAGE_COUNT // config.student.batch_size
    return {
        "teacher": (teacher.build_joint_training(), config.teacher.steps),
        "student": (student.build_training(stylized), student_steps),
    }


def _count_independent_flops(teacher: TrainingSpec, student_step_flops: float) -> dict[str, float]:
    """Returns the FLOPs of the stages whose chips do not communicate."""
    config, model = defaults(), teacher.step.keywords["model"]
    variables = jax.eval_shape(teacher.create_initial_state).variables
    image = np.zeros((1, config.data.image_size, config.data.image_size, 3), np.float32)
    style = jax.eval_shape(lambda v: model.apply(v, image, method="encode_style"), variables)
    stylize = jax.jit(lambda *arguments: model.apply(*arguments, method="stylize"))
    flops_per_copy = stylize.lower(variables, image, style).compile().cost_analysis()["flops"]
    fields = config.finetune
    max_shots = [CATALOG[name].max_shots or max(fields.n_shot) for name in config.data.targets]
    shot_count = sum(n for limit in max_shots for n in fields.n_shot if n <= limit)
    image_pass_count = fields.n_episodes * EPOCHS * fields.n_way * shot_count * len(TARGET_VIEWS)
    return {
        "D_al": flops_per_copy * _SOURCE_IMAGE_COUNT * len(config.data.styles),
        "fine-tunes": image_pass_count * student_step_flops / (2 * config.student.batch_size),
    }


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(CHIP_COUNTS))
    os.environ["ISSNET_FORCE_ACCELERATOR_PATH"] = "1"
    costs, hours = {}, {}
    with tempfile.TemporaryDirectory() as directory:
        trainings = _build_trainings(Path(directory))
        for name, (training, step_count) in trainings.items():
            batch = {name: selection[:] for name, selection in training.sample_batch().items()}
            costs[name] = [
                compute_step_cost(training, batch, chip_count) for chip_count in CHIP_COUNTS
            ]
            hours[name] = [cost.seconds * step_count / 3600 for cost in costs[name]]
    for name, flops in _count_independent_flops(
        trainings["teacher"][0], costs["student"][0].flops
    ).items():
        hours[name] = [
            Cost(flops / chip_count, 0, 0, 0).seconds / 3600 for chip_count in CHIP_COUNTS
        ]
    hours["all"] = np.sum(list(hours.values()), 0)

    print(
        "| step | chips | GFLOP | collectives | MB sent | MB from its host |\n" + "|---" * 6 + "|"
    )
    for name, row in costs.items():
        for chip_count, (flops, collective_count, sent_bytes, input_bytes) in zip(
            CHIP_COUNTS, row, strict=True
        ):
            counts = f"{flops / 1e9:,.0f} | {collective_count}"
            megabytes = f"{sent_bytes / 1e6:.0f} | {input_bytes / 1e6:.1f}"
            print(f"| {name} | {chip_count} | {counts} | {megabytes} |")
    print(
        f"\n| estimated hours on chips: | {' | '.join(map(str, CHIP_COUNTS))} |\n"
        + "|---" * 4
        + "|"
    )
    for name, row in hours.items():
        print(f"| {name} | {' | '.join(f'{value:.2f}' for value in row)} |")


if __name__ == "__main__":
    main()
