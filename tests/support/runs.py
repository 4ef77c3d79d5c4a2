"""Builds the arguments of tiny runs, and reads their outputs."""

import json

from issnet_jax.models.backbone import compute_weights_digest
from issnet_jax.storage.model_loading import open_backbone
from tests.support.inputs import TINY_CONFIG


def build_arguments(root, workdir, *arguments):
    """Returns the command line that runs the tiny config in `workdir`, on the data in `root`.

    Each of `arguments` without leading dashes is a config override.
    """
    fields = [f"data.root={root}", f"teacher.vgg={root}/vgg.safetensors", *arguments]
    flags = [field if field.startswith("--") else f"--config.{field}" for field in fields]
    return [f"--config={TINY_CONFIG}", f"--workdir={workdir}", *flags]


def load_results(workdir):
    return json.loads((workdir / "results.json").read_text())


def load_metrics(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


def compute_student_digest(workdir):
    return compute_weights_digest(open_backbone(workdir, 0, 0).variables)


def list_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}
