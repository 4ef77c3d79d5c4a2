"""What a GPU or TPU would run: its layers, input path, bfloat16 and stacked episodes."""

import collections
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from issnet_jax import tuning
from issnet_jax.evaluation.image_episodes import fit_stack, plan_stacks
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.architectures.vit import ViT
from issnet_jax.models.backbone import Backbone
from issnet_jax.storage.model_loading import open_backbone
from tests.support import inputs
from tests.support.reference_finetune import measure_finetune_errors
from tests.support.runs import load_metrics, load_results
from tests.support.tiny_episodes import EPISODES, HALF, IMAGES, SIZE, SUPPORTS, create_finetune

pytestmark = pytest.mark.usefixtures("accelerator_path")


def test_fit_stack_matches_single_episodes():
    method = create_finetune(ResNet(2), augment=False)
    stacked = jax.jit(fit_stack)(method, *EPISODES)
    for index in range(3):
        single = jax.jit(fit_stack)(method, *(x[index : index + 1] for x in EPISODES))
        jax.tree.map(lambda a, b, i=index: assert_allclose(a[i], b[0], atol=2e-4), stacked, single)


@pytest.mark.parametrize("module", [ResNet(4), ViT(64, 2, 4, 5)], ids=["resnet", "vit"])
def test_features_in_bfloat16_are_close_to_float32(module):
    backbone = Backbone(inputs.create_variables(module, IMAGES), module, SIZE, SIZE)
    expected_float32, actual_bfloat16 = (
        jax.jit(Backbone.features)(b, IMAGES) for b in (backbone, backbone.with_precision(HALF))
    )
    assert actual_bfloat16.dtype == np.float32
    assert (
        1e-4
        < np.linalg.norm(actual_bfloat16 - expected_float32) / np.linalg.norm(expected_float32)
        < 3e-2
    )


def test_stacked_finetune_matches_the_reference_vectors(real_data):
    vectors = dict(np.load(real_data / "reference/vectors.npz"))
    backbone = open_backbone(real_data / "reference/resnet10.safetensors", 64, 64)

    def stack_episodes(function, *arguments):
        return jax.jit(jax.vmap(function, (None, 0)))(*arguments)

    errors = measure_finetune_errors(backbone, vectors, stack_episodes)
    assert max(errors.values()) < 1e-4, errors
    large = jax.jit(Backbone.features)(backbone, vectors["large"] / 255)
    assert_allclose(large, vectors["large_features_eval"], rtol=0, atol=1e-4)


def test_pipeline_matches_the_cpu_path_and_compiles_each_program_once(
    issnet, finished, tmp_path, caplog
):
    jax.config.update("jax_log_compiles", True)  # the context manager misses other threads
    try:
        output = issnet(tmp_path)
    finally:
        jax.config.update("jax_log_compiles", False)
    assert output.count("training data stay on the device") == 3
    for stage in ("teacher", "teacher/classifier", "student"):
        for actual, expected in zip(
            *(load_metrics(x / stage) for x in (tmp_path, finished)), strict=True
        ):
            assert actual == pytest.approx(expected, rel=1e-3)
    counts = collections.Counter(re.findall(r"XLA compilation of jit\((\w+)", caplog.text))
    expected = {"_run_steps": 3, "_apply_teacher": 4, "_embed_batch": 1, "_predict_from_table": 1}
    assert {name: counts[name] for name in expected} == expected


def test_all_stages_run_in_bfloat16_with_stacked_episodes(issnet, finished, tmp_path):
    stacking = ["finetune.episodes_at_once=3", "finetune.n_episodes=5"]
    issnet(tmp_path, f"precision={HALF}", "finetune.methods=prototypes,finetune", *stacking)
    assert {
        (record["precision"], len(record["episodes"])) for record in load_results(tmp_path)
    } == {(HALF, 5)}
    for stage in ("teacher", "student"):
        actual_bfloat16, expected_float32 = (
            load_metrics(run / stage)[0]["loss"] for run in (tmp_path, finished)
        )
        assert actual_bfloat16 == pytest.approx(expected_float32, rel=0.1)
        assert actual_bfloat16 != expected_float32


def test_plan_stacks_shrinks_the_stack_until_the_compiled_program_fits(monkeypatch):
    method = create_finetune(ResNet(2, (1,)), augment=False, batch_size=5, propagate=False)
    example = *(x[0] for x in EPISODES), SUPPORTS[0]
    workers, spare_bytes = plan_stacks(method, example, 12)
    needed_bytes = tuning.get_free_bytes() - spare_bytes
    assert workers.batch_size == 12
    monkeypatch.setattr(tuning, "get_free_bytes", lambda: int(0.9 * needed_bytes))
    workers, spare_bytes = plan_stacks(method, example, 12)
    assert (workers.batch_size, spare_bytes > 0) == (6, True)


@pytest.mark.parametrize(
    ("gigabytes", "episode_count", "requested", "expected"),
    [(80, 600, 0, 60), (8, 600, 0, 30), (0.1, 600, 0, 1), (80, 5, 0, 3), (8, 600, 50, 50)],
)
def test_plan_finetune_workers_stack_size_divides_episode_count(
    gigabytes, episode_count, requested, expected, monkeypatch
):
    device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": gigabytes * 10**9})
    monkeypatch.setattr(jax, "local_devices", lambda: [device] * 2)
    assert (
        tuning.plan_finetune_workers(episode_count, 22 * 10**7, 4 * 224**2, requested).batch_size
        == expected
    )


@pytest.mark.parametrize(("gigabytes", "expected"), [(256, 16), (16, 8), (1, 1)])
def test_plan_finetune_workers_on_cpu_fits_memory(gigabytes, expected, monkeypatch):
    monkeypatch.setattr(tuning, "is_cpu_backend", lambda: True)
    monkeypatch.setattr(tuning, "count_cores", lambda: 16)
    monkeypatch.setattr(tuning, "get_memory_bytes", lambda: gigabytes * 10**9)
    assert len(tuning.plan_finetune_workers(600, 7 * 10**8, 10**5).devices) == expected


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [
        *(("gpu", "9.0", HALF), ("gpu", "12.0", HALF), ("tpu", "", HALF)),
        *(("gpu", "7.5", "float32"), ("gpu", "gfx942", "float32"), ("cpu", "", "float32")),
    ],
)
def test_resolve_precision_auto_is_bfloat16_only_if_supported(
    platform, capability, expected, monkeypatch
):
    device = SimpleNamespace(platform=platform, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert tuning.resolve_precision("auto") == expected
