"""Adding a backbone as one file, and the records of the built-in architectures."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

from issnet_jax import FewShotClassifier, load_backbone
from issnet_jax.base.errors import UserError
from issnet_jax.models import architectures
from issnet_jax.models.architecture import find_architectures
from issnet_jax.models.architectures.resnet import ResNet
from issnet_jax.models.architectures.vit import ViT
from issnet_jax.models.backbone import Backbone
from issnet_jax.storage import model_loading
from tests.support import inputs

PATCH_NET = """
import flax.linen as nn

from issnet_jax.models.architecture import Architecture, Pretrained
from issnet_jax.models.conversion import build_name_mapper, convert_variables


class PatchNet(nn.Module):
    width: int
    precision: str = "float32"

    @nn.compact
    def __call__(self, images, *, train=False):
        conv = nn.Conv(self.width, (4, 4), 4, dtype=self.precision, name="stem")
        maps = nn.relu(conv(images))
        self.sow("intermediates", "maps", maps)
        return maps.mean((1, 2), dtype="float32")


def convert_tensors(tensors):
    if "patchify.weight" not in tensors:
        return None
    module = PatchNet(len(tensors["patchify.weight"]))
    return module, convert_variables(module, tensors, build_name_mapper({"stem": "patchify"}))


ARCHITECTURE = Architecture(
    name="patchnet",
    module_class=PatchNet,
    convert_tensors=convert_tensors,
    backbone_rates={"paper": 1e-3, "pretrained": 1e-3},
    pretrained={"patchnet-tiny": Pretrained("owner/patchnet", "COMMIT", "SHA256", image_size=48)},
)
"""


@pytest.fixture
def architecture_file(tmp_path, monkeypatch):
    """The path of a module, not yet written, in a directory on the package's `__path__`."""
    (directory := tmp_path / "architectures").mkdir()
    monkeypatch.setattr(architectures, "__path__", [*architectures.__path__, str(directory)])
    yield directory / "user_defined.py"
    sys.modules.pop(f"{architectures.__name__}.user_defined", None)
    vars(architectures).pop("user_defined", None)


@pytest.fixture
def tensors(tmp_path):
    weight = np.random.default_rng(0).normal(size=(6, 3, 4, 4)).astype(np.float32)
    tensors = {"patchify.weight": weight, "patchify.bias": np.ones(6, np.float32)}
    save_file(tensors, tmp_path / "net.safetensors")
    return tensors


def test_architecture_new_file_loads_embeds_and_is_saved(architecture_file, tensors, tmp_path):
    architecture_file.write_text(PATCH_NET)
    images = inputs.create_pixels(4, 32)
    patches = images.reshape(4, 8, 4, 8, 4, 3) / 255
    maps = np.einsum("nyaxbc,ocab->nyxo", patches, tensors["patchify.weight"]) + 1
    embedder = load_backbone(tmp_path / "net.safetensors", 32)
    assert_allclose(embedder.embed(images), maps.clip(0).mean((1, 2)), atol=1e-5)

    classifier = FewShotClassifier(tmp_path / "net.safetensors", image_size=32, folds=0)
    classifier.fit(images, [0, 0, 1, 1]).save(tmp_path / "saved")
    restored = FewShotClassifier.load(tmp_path / "saved")
    assert_array_equal(restored.predict_proba(images), classifier.predict_proba(images))

    architecture_file.unlink()
    with pytest.raises(UserError, match="Unknown architecture='patchnet'"):
        FewShotClassifier.load(tmp_path / "saved")


def test_architecture_pretrained_name_opens_at_its_image_size(
    architecture_file, tensors, tmp_path, monkeypatch
):
    architecture_file.write_text(PATCH_NET)
    paths = {"owner/patchnet": tmp_path / "net.safetensors"}
    monkeypatch.setattr(model_loading, "download_weights", lambda hub, _: paths[hub.repository])
    expected = {"architecture": "patchnet", "width": 6, "image_size": 48, "stored_size": 48}
    assert model_loading.open_backbone("patchnet-tiny", 0, 0).describe() == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "user_defined.py must define ARCHITECTURE"),
        (PATCH_NET.replace('"patchnet"', '"resnet"'), "name='resnet' in .*user_defined.py"),
    ],
    ids=["missing", "duplicate"],
)
def test_find_architectures_invalid_file_is_named(architecture_file, source, message):
    architecture_file.write_text(source)
    with pytest.raises(UserError, match=message):
        find_architectures()


@pytest.mark.parametrize(
    ("module", "name", "fields"),
    [
        (ResNet(), "resnet", {"width": 64, "depths": (1, 1, 1, 1), "bottleneck": False}),
        (ViT(), "vit", {"width": 384, "depth": 12, "patch": 14, "grid": 37}),
    ],
)
def test_backbone_built_in_architecture_keeps_stored_description(module, name, fields):
    backbone = Backbone({}, module, 28, 32)
    expected = {"architecture": name, **fields, "image_size": 28, "stored_size": 32}
    assert list(backbone.describe().items()) == list(expected.items())
    assert backbone.architecture.backbone_rates.keys() == {"paper", "pretrained"}
