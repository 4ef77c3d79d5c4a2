"""Pins the documented import paths, attributes, hooks and fields, which users' code depends on.

Names may be added, and so may parameters that have defaults. None may be renamed or removed.
"""

import inspect
import pkgutil
import subprocess
import sys
from importlib import import_module

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ml_collections import ConfigDict

import issnet_jax
from tests.support import torch_files

CONFIG_NAMES = (
    "benchmark",
    "best",
    "demo",
    "finetune",
    "paper",
    "small",
    "student",
    "study",
    "teacher",
)
CLASSIFIER = "issnet_jax:FewShotClassifier"
METHOD = "issnet_jax.adaptation.method:Method"
STUDENT_LOSS = "issnet_jax.steps.added_losses:StudentLoss"

# The leading parameter names of each callable, in order, without `self`.
EXPECTED_PARAMETERS = {
    "issnet_jax:load_backbone": "model image_size cache",
    "issnet_jax:read_image": "path size intensity_range",
    "issnet_jax:tune_process": "",
    "issnet_jax:load_config": "name overrides",
    "issnet_jax:run_config": "config workdir restart verbose",
    "issnet_jax:evaluate_episodes": "model dataset method n_way n_shot n_query n_episodes seed "
    "method_options query_concentration image_size precision",
    "issnet_jax.main:main": "",
    "issnet_jax.config:study_section": "variants",
    "issnet_jax.adaptation.prototypes:unit_length": "features",
    **{f"issnet_jax.configs.{name}:get_config": "" for name in CONFIG_NAMES},
    CLASSIFIER: "model method image_size transductive folds seed cache method_options",
    f"{CLASSIFIER}.fit": "X y checked",
    f"{CLASSIFIER}.predict": "X",
    f"{CLASSIFIER}.predict_proba": "X",
    f"{CLASSIFIER}.predict_unlike": "X",
    f"{CLASSIFIER}.stream": "X",
    f"{CLASSIFIER}.save": "directory",
    f"{CLASSIFIER}.load": "directory method",
    f"{CLASSIFIER}.transform": "X",
    f"{CLASSIFIER}.decision_function": "X",
    METHOD: "n_way",
    f"{METHOD}.create": "n_way backbone",
    f"{METHOD}.from_options": "n_way backbone options target",
    f"{METHOD}.settings": "",
    f"{METHOD}.recorded_settings": "",
    f"{METHOD}.extractor": "backbone",
    f"{METHOD}.variants": "",
    f"{METHOD}.footprint": "n_support",
    f"{METHOD}.fit": "support labels key",
    f"{METHOD}.score": "state queries",
    f"{METHOD}.solve": "episode key",
    f"{STUDENT_LOSS}.__call__": "seen",
}


def assert_parameters(function, expected_names):
    """Asserts that calls with `expected_names`, by position or by keyword, still bind."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    assert positional[: len(expected_names)] == expected_names[: len(positional)]
    assert set(expected_names) <= {p.name for p in parameters}
    assert all(p.default is not p.empty for p in parameters if p.name not in expected_names)


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def weights_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet.safetensors"
    torch_files.write_resnet(path)
    return path


@pytest.mark.parametrize("path", EXPECTED_PARAMETERS)
def test_callable_documented_path_has_pinned_parameters(path):
    assert_parameters(pkgutil.resolve_name(path), EXPECTED_PARAMETERS[path].split())


def test_package_all_contains_documented_names():
    expected = {"FewShotClassifier", "UserError", "load_backbone", "read_image", "tune_process"}
    assert expected <= set(issnet_jax.__all__)


def test_user_error_base_class_is_value_error():
    assert issubclass(issnet_jax.UserError, ValueError)


@pytest.mark.parametrize(
    "name",
    [
        "ops",
        *(f"extensions.{name}" for name in ("finetune", "matchingnet", "protonet", "relationnet")),
    ],
)
def test_module_documented_path_imports(name):
    import_module(f"issnet_jax.{name}")


@pytest.mark.parametrize("name", CONFIG_NAMES)
def test_get_config_no_arguments_returns_config_dict(name):
    assert isinstance(import_module(f"issnet_jax.configs.{name}").get_config(), ConfigDict)


def test_main_run_as_module_prints_help():
    process = run_python("-m", "issnet_jax.main", "--help")
    assert process.returncode == 0, process.stderr
    assert "--config" in process.stdout


def test_extensions_path_after_subpackage_import_is_list():
    assert isinstance(import_module("issnet_jax.extensions").__path__, list)


def test_extensions_path_after_package_import_is_appendable():
    process = run_python("-c", "import issnet_jax; issnet_jax.extensions.__path__.append('mine')")
    assert process.returncode == 0, process.stderr


def test_method_without_overrides_has_pinned_attributes():
    method_class = pkgutil.resolve_name(METHOD)
    method = method_class.create(3, None)
    assert "name" in inspect.get_annotations(method_class)
    assert (method_class.takes, method_class.needs) == ("features", "")
    assert (method.n_way, method.version, method.transductive) == (3, "", False)


def test_student_loss_without_overrides_is_non_episodic_flax_module():
    loss_class = pkgutil.resolve_name(STUDENT_LOSS)
    assert issubclass(loss_class, nn.Module)
    assert loss_class.episodic is False


def test_student_loss_argument_has_documented_fields():
    """The classes' names are not documented, so they are resolved from the type annotations."""

    def get_annotations(target):
        return inspect.get_annotations(inspect.unwrap(target), eval_str=True)

    context_class = get_annotations(pkgutil.resolve_name(STUDENT_LOSS).__call__)["seen"]
    fields = get_annotations(context_class)
    assert {"source", "stylized", "key", "n_way", "n_shot"} <= fields.keys()
    assert {"features", "logits", "labels", "maps"} <= get_annotations(fields["source"]).keys()
    assert_parameters(context_class.episode, ["rows"])
    episode_class = get_annotations(context_class.episode)["return"]
    assert episode_class._fields == ("support", "support_labels", "queries", "query_labels")


def test_unit_length_matrix_normalizes_rows():
    unit_length = pkgutil.resolve_name("issnet_jax.adaptation.prototypes:unit_length")
    np.testing.assert_allclose(unit_length(jnp.array([[3.0, 4.0]])), [[0.6, 0.8]], atol=1e-5)


def test_load_backbone_result_has_documented_attributes(weights_path):
    backbone = issnet_jax.load_backbone(weights_path, image_size=36, cache=False)
    assert_parameters(backbone.embed, ["images", "intensity_range"])
    assert backbone.image_size == 36
    assert {"params", "batch_stats"} <= backbone.variables.keys()
    images = np.zeros((2, 36, 36, 3), np.float32)
    assert jax.eval_shape(backbone.module.apply, backbone.variables, images).shape == (2, 96)
    assert "train" in inspect.signature(backbone.module.__call__).parameters


def test_classifier_after_fit_has_documented_attributes(weights_path):
    images = np.random.default_rng(0).integers(256, size=(4, 36, 36, 3), dtype=np.uint8)
    classifier = issnet_jax.FewShotClassifier(
        weights_path, "prototypes", image_size=36, folds=2, cache=False
    ).fit(images, ["a", "a", "b", "b"])
    assert classifier.classes_.tolist() == ["a", "b"]
    assert classifier.intensity_range_ is None
    for name in ("accuracy", "low", "high", "images", "recalls"):
        assert hasattr(classifier.cross_validation_, name), name
    (predictions,) = classifier.stream(images)
    assert predictions.probabilities.shape == (4, 2)
    assert predictions.unlike.shape == (4,)
    assert predictions.block.failures == {}
