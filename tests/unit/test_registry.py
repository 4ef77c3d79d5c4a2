"""Methods and losses by name: built in, in a directory, or installed."""

import importlib.metadata
import sys

import pytest

from issnet_jax import UserError, load_config, plugins, registry
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.backbone import Backbone
from tests.support.plugins import METHOD_SOURCE

BACKBONE = Backbone({}, ResNet(), 64, 64)


def test_create_method_plugin_options_are_converted_and_recorded(plugin_directory):
    method = registry.create_method("constant", BACKBONE, 3, {"label": "2", "margins": [1, 2]})
    assert (method.options.label, method.options.margins) == (2, (1.0, 2.0))
    expected = {"label": 2, "margins": [1.0, 2.0], "version": method.version}
    assert method.version and method.recorded_settings() == expected


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("constant", {"label": -1}, "Invalid label=-1: expected a value >= 0."),
        ("constant", {"label": 1.5}, "Invalid label=1.5: expected a valid integer"),
        ("constant", {"labl": 1}, "constant has no option labl. Did you mean label?"),
        ("prototypes", {"label": 1}, "prototypes has no option label. It has none."),
        ("constnat", {}, "There is no method constnat. Did you mean constant?"),
        (int, {}, "expected a name, or a subclass of Method"),
    ],
)
def test_create_method_invalid_argument_raises(plugin_directory, name, options, message):
    with pytest.raises(UserError) as error:
        registry.create_method(name, BACKBONE, 3, options)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("protonet", "", "defined by both .*protonet.py and .*protonet.py"),
        ("linear", METHOD_SOURCE, "linear is a built-in method"),
        ("other", METHOD_SOURCE, 'needs the line name = "other"'),
        ("constant", METHOD_SOURCE.replace("(frozen=True)", ""), r"Options must be a @dataclass"),
        ("constant", "1 / 0", "constant.py cannot be imported: ZeroDivisionError"),
    ],
)
def test_load_component_invalid_plugin_raises(plugin_directory, name, source, message):
    (plugin_directory / f"{name}.py").write_text(source)
    with pytest.raises(UserError, match=message):
        registry.load_component(name)


def test_load_config_broken_plugin_fails_only_where_it_is_used(plugin_directory):
    (plugin_directory / "broken.py").write_text("import missing_library")
    assert load_config("small").extensions.constant.label == 0
    with pytest.raises(UserError, match=r"broken.py cannot be imported"):
        load_config("small", {"finetune.methods": "broken"})


def test_list_names_missing_directory_raises(monkeypatch):
    monkeypatch.setenv("ISSNET_EXTENSIONS", "nowhere")
    with pytest.raises(UserError, match="ISSNET_EXTENSIONS: nowhere is not a directory"):
        registry.list_names()


def test_load_component_entry_point_version_follows_distribution(tmp_path, monkeypatch, request):
    (tmp_path / "lab_methods.py").write_text(METHOD_SOURCE)
    metadata_directory = tmp_path / "lab-1.dist-info"
    metadata_directory.mkdir()
    entry_points = "[issnet_jax.extensions]\nconstant = lab_methods\n"
    (metadata_directory / "entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(plugins._list_entry_points.cache_clear)
    request.addfinalizer(lambda: sys.modules.pop("lab_methods"))
    versions = set()
    for version in ("1", "2"):
        (metadata_directory / "METADATA").write_text(f"Name: lab\nVersion: {version}\n")
        assert importlib.metadata.version("lab") == version
        plugins._list_entry_points.cache_clear()
        assert registry.get_method_class("constant").__module__ == "lab_methods"
        versions.add(registry.load_component("constant").version)
    assert len(versions) == 2
