"""Real ArrayRecord datasets, which TFDS builds here from files."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from numpy.testing import assert_array_equal
from PIL import Image

from issnet_jax.base.errors import UserError
from issnet_jax.data.image_cache import CachedImages, decode_datasets
from issnet_jax.main import main
from tests.support import inputs
from tests.support.paths import DOCS_DIRECTORY


@pytest.fixture(scope="module")
def tfds_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("tfds")
    directory = inputs.write_class_directories(root / "files")
    Image.new("RGBA", (9, 9), (0, 0, 0, 0)).save(directory / "class 0/0.png")

    class Noise(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["class 2", "class 0", "class 1"])
            features = tfds.features.FeaturesDict({"photo": tfds.features.Image(), "kind": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            return {"train": self._generate_examples("*"), "test": self._generate_examples("1")}

        def _generate_examples(self, name):
            for path in directory.glob(f"*/{name}.png"):
                yield str(path.relative_to(directory)), {"photo": path, "kind": path.parent.name}

    download_config = tfds.download.DownloadConfig(try_download_gcs=False)
    Noise(data_dir=root, file_format="array_record").download_and_prepare(
        download_config=download_config
    )
    return root


@pytest.fixture(autouse=True)
def set_tfds_data_dir(tfds_directory, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tfds_directory))


def test_read_prepared_records_match_source_files(tfds_directory):
    def read_contents(spec):
        images = CachedImages(inputs.open_dataset(spec), 16)
        decode_datasets([images])
        labeled_pixels = np.column_stack(
            [images.dataset.labels, images[:].reshape(len(images), -1)]
        )
        return np.unique(labeled_pixels, axis=0)

    assert_array_equal(read_contents("tfds:noise"), read_contents(tfds_directory / "files"))
    assert len(inputs.open_dataset("tfds:noise:1.0.0@test").files) == 3
    assert len(inputs.open_dataset("tfds:noise@all").files) == 21


def test_run_tfds_in_every_role_succeeds_without_tensorflow(tiny_root, tmp_path):
    fields = [f"data.{role}=tfds:noise" for role in ("source", "styles", "targets")]
    fields += [f"data.root={tiny_root}", f"teacher.vgg={tiny_root}/vgg.safetensors"]
    flags = [f"--config.{field}" for field in fields]
    assert main([f"--config={inputs.TINY_CONFIG}", f"--workdir={tmp_path}", *flags]) == 0
    (entry,) = json.loads((tmp_path / "results.json").read_text())
    assert (entry["target"], len(entry["episodes"])) == ("noise", 4)
    assert "tensorflow" not in sys.modules


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("tfds:eurosat", "`uvx .* tfds build eurosat --file_format=array_record`"),
        ("tfds:noise:2.0.0", "is not in"),
        ("tfds:noise@tset", "Cannot read .*tset"),
        ("tfds:huggingface:noise", "expected tfds:NAME"),
    ],
)
def test_find_prepared_invalid_request_raises_user_error(spec, message):
    with pytest.raises(UserError, match=message):
        inputs.open_dataset(spec)


def test_find_prepared_missing_dataset_gives_documented_command():
    documentation = (DOCS_DIRECTORY / "data.md").read_text().replace("\\\n", "")
    (expected_command,) = re.findall(r"(?m)^uvx .*", documentation)
    with pytest.raises(UserError) as raised:
        inputs.open_dataset("tfds:eurosat/rgb")
    assert f"`{' '.join(expected_command.split())}`" in str(raised.value)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("dataset_info.json", "array_record", "tfrecord", "not in ArrayRecord"),
        ("features.json", "tensorflow_datasets.core.features.image_feature", "this", "TFDS's own"),
    ],
)
def test_read_prepared_other_format_or_foreign_feature_is_rejected(
    tfds_directory, tmp_path, file, old, new, message
):
    path = shutil.copytree(tfds_directory / "noise", tmp_path / "other") / "1.0.0" / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        inputs.open_dataset("tfds:other", tmp_path)


def test_find_prepared_bucket_data_dir_downloads_only_requested_dataset(
    tfds_directory, gcs_server, monkeypatch
):
    expected = inputs.open_dataset("tfds:noise").file_classes
    for name in ("noise", "other"):
        shutil.copytree(tfds_directory / "noise", gcs_server.root / "bucket/tfds" / name)
    monkeypatch.setenv("TFDS_DATA_DIR", "gs://bucket/tfds")
    assert inputs.open_dataset("tfds:noise").file_classes == expected
    assert {key.split("/")[2] for key in gcs_server.list_keys("DOWNLOAD")} == {"noise"}
    with pytest.raises(UserError, match="tfds:missing is not in gs://bucket/tfds"):
        inputs.open_dataset("tfds:missing")
