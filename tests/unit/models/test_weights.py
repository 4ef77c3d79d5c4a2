import sys

import huggingface_hub
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file, save_file

from issnet_jax.base.errors import UserError
from issnet_jax.models.architectures.vit import _compute_bicubic_weights
from issnet_jax.models.backbone import Backbone
from issnet_jax.storage.model_loading import open_backbone, open_vgg
from tests.support import formulas, inputs, torch_files


@pytest.mark.parametrize("depths", [(2, 2, 3, 3, 3), (2, 2, 4, 4, 4)], ids=["vgg16", "vgg19"])
def test_open_vgg_either_depth_matches_reference_activations(tmp_path, depths):
    tensors = inputs.write_vgg(tmp_path / "vgg.safetensors", depths)
    images = np.random.default_rng(0).random((1, 32, 32, 3))
    vgg, variables = open_vgg(str(tmp_path / "vgg.safetensors"))
    activations = jax.jit(vgg.apply)(variables, images)

    x, index = formulas.standardize(images), 0
    for block, depth in enumerate(depths, 1):
        for layer in range(1, depth + 1):
            kernel = tensors[f"features.{index}.weight"].transpose(2, 3, 1, 0)
            bias = tensors[f"features.{index}.bias"]
            x = (formulas.convolve(x, kernel, padding=1) + bias).clip(0)
            assert_allclose(activations[f"relu{block}_{layer}"], x, rtol=1e-4, atol=1e-4)
            index += 2
        x, index = x.reshape(1, len(x[0]) // 2, 2, -1, 2, 4).max((2, 4)), index + 1
    assert vgg.find_nearest_layer("relu3_4") == f"relu3_{depths[2]}"


def test_open_vgg_failed_download_names_url_and_field(monkeypatch):
    def fail_download(*arguments, **keywords):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    with pytest.raises(UserError, match=r"timm/vgg19.tv_in1k/resolve.*as teacher.vgg"):
        open_vgg("vgg19")


def compute_features(path, images):
    return jax.jit(Backbone.features)(open_backbone(path, 0, 0), images)


@pytest.mark.parametrize("bottleneck", [False, True])
def test_open_backbone_torchvision_resnet_matches_reference(tmp_path, bottleneck):
    tensors = torch_files.write_resnet(tmp_path / "net.safetensors", (2, 1, 2, 1), bottleneck)
    images = inputs.create_pixels(2, 40) / 255
    expected = torch_files.compute_resnet_features(tensors, images)
    assert_allclose(
        compute_features(tmp_path / "net.safetensors", images), expected, rtol=1e-4, atol=1e-4
    )


def test_open_backbone_dinov2_matches_reference_class_token(tmp_path):
    tensors = torch_files.write_dinov2(tmp_path / "net.safetensors")
    images = inputs.create_pixels(2, 56) / 255
    expected = torch_files.compute_dinov2_features(tensors, images)
    assert_allclose(compute_features(tmp_path / "net.safetensors", images), expected, atol=1e-4)


def test_bicubic_weights_downsampling_matches_pytorch():
    # torch.nn.functional.interpolate of this row, to three values, with mode="bicubic".
    assert_allclose(
        _compute_bicubic_weights(5, 3) @ [0, 1, 4, 9, 16], [0.148149, 4.0, 14.074071], atol=1e-5
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"layer2.0.conv2.weight": np.ones((8, 8, 5, 5))}, r"conv2.weight has the shape \(8, 8, 5"),
        ({"bn1.bias": np.full(12, np.nan)}, "bn1.bias has values that are not finite"),
        ({"layer1.0.se.fc.weight": np.ones(1)}, "a standard ResNet has no tensor layer1.0.se"),
        ({"layer4.1.conv1.weight": np.ones((96, 96, 3, 3))}, r"tensor layer4.1.\S+ is missing"),
    ],
)
def test_open_backbone_invalid_tensor_is_named(tmp_path, overrides, message):
    path = tmp_path / "net.safetensors"
    save_file(torch_files.write_resnet(path) | overrides, path)
    with pytest.raises(UserError, match=rf"net.safetensors.*{message}"):
        open_backbone(path, 64, 64)


def test_open_model_unsupported_file_is_named(tmp_path, monkeypatch):
    inputs.write_vgg(tmp_path / "vgg11.safetensors", (1, 1, 2, 2, 2))
    inputs.write_empty_files(tmp_path, ["399.tar", "notes.txt"])
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=r"vgg11.safetensors is not a VGG-16 or VGG-19"):
        open_vgg(str(tmp_path / "vgg11.safetensors"))
    for name, message in {
        "vgg11.safetensors": "vgg11.safetensors: its tensor names match no architecture",
        "notes.txt": "notes.txt as a .safetensors file",
        "399.tar": "399.tar needs PyTorch",
        "": "holds no finished student",
    }.items():
        with pytest.raises(UserError, match=message):
            open_backbone(tmp_path / name, 64, 64)


class _CodeOnUnpickle:
    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return self.marker_path.touch, ()


def test_open_backbone_pickle_loads_tensors_without_executing_code(real_data, tmp_path):
    torch = pytest.importorskip("torch", reason="needs the extra issnet-jax[torch]")
    reference = real_data / "reference/resnet10.safetensors"
    state = {key: torch.from_numpy(value) for key, value in load_file(reference).items()}
    torch.save({"epoch": 399, "state": state}, tmp_path / "399.tar")
    images = inputs.create_pixels(1, 40) / 255
    assert_allclose(
        compute_features(tmp_path / "399.tar", images), compute_features(reference, images)
    )

    torch.save(
        {"state": state, "extra": _CodeOnUnpickle(tmp_path / "executed")}, tmp_path / "bad.tar"
    )
    with pytest.raises(UserError, match="objects other than tensors"):
        open_backbone(tmp_path / "bad.tar", 64, 64)
    assert not (tmp_path / "executed").exists()
