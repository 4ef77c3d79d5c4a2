"""Datasets in a bucket equal their local copies, and only the images in use are downloaded."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from issnet_jax.base.errors import UserError
from issnet_jax.data.image_cache import CachedImages, decode_datasets
from issnet_jax.data.placeholders import resolve_path
from issnet_jax.data.sources.locations import locate_datasets
from issnet_jax.main import main
from tests.support import inputs


@pytest.fixture
def data_directory(gcs_server):
    inputs.write_class_directories(gcs_server.root / "bucket/data/set")
    return gcs_server.root / "bucket/data"


def decode_dataset(spec, *roots):
    decode_datasets([images := CachedImages(inputs.open_dataset(spec, *roots), 16)])
    return images


def test_bucket_dataset_with_skipped_files_equals_local_copy(data_directory):
    directory = data_directory / "set"
    inputs.write_empty_files(directory, ["notes.txt", ".DS_Store", "class 0/Thumbs.db"])
    shutil.copy(directory / "class 1/0.png", directory / "class 1/a#1?b=%20 é.PNG")
    for index in range(6):
        Image.new("L", (24, 20)).save(directory / f"class 2/{index}_mask.png")
    remote, local = decode_dataset("gs://bucket/data/set"), decode_dataset(directory)
    assert (len(remote), remote.compute_fingerprint()) == (19, local.compute_fingerprint())
    description = "\n".join(local.dataset.describe()).replace(
        str(directory), "gs://bucket/data/set"
    )
    assert "\n".join(remote.dataset.describe()) == description


def test_bucket_catalog_dataset_downloads_only_selected_images(data_directory, gcs_server):
    findings = ["Mass", "Nodule", "No Finding", "Mass|Nodule"]
    directory = data_directory / "targets/ChestXray14"
    (directory / "images").mkdir(parents=True)
    for index in range(len(findings)):
        shutil.copy(data_directory / f"set/class 0/{index}.png", directory / "images")
    rows = "".join(f"{index}.png,{finding}\n" for index, finding in enumerate(findings))
    (directory / "Data_Entry_2017.csv").write_text(f"Image Index,Finding Labels\n{rows}")
    roots = resolve_path("gs://bucket/data"), resolve_path("gs://bucket/data/targets")

    assert decode_dataset("chestx", *roots).dataset.classes == ["Mass", "Nodule"]
    names = sorted(key.rpartition("/")[2] for key in gcs_server.list_keys("DOWNLOAD"))
    assert names == ["0.png", "1.png", "Data_Entry_2017.csv"]
    assert "bucket/data/set/" not in gcs_server.list_keys("LIST")
    assert {path.stat().st_size for path in (gcs_server.root / "cache").rglob("*.png")} == {0}

    gcs_server.requests.clear()
    decode_dataset("chestx", *roots)
    assert {method for method, _ in gcs_server.requests} == {"LIST"}


def test_locate_datasets_several_catalog_names_lists_root_once(data_directory, gcs_server):
    (data_directory / "set").rename(data_directory / "2750")
    roots = [resolve_path("gs://bucket/data")]
    locations = locate_datasets(["isic", "eurosat", "chestx"], "data.targets", roots)
    assert [location.path for location in locations] == [None, roots[0] / "2750", None]
    assert gcs_server.list_keys("LIST").count("bucket/data/") == 1


def test_image_cache_changed_bucket_returns_new_pixels(data_directory):
    directory = data_directory / "set"
    before = decode_dataset("gs://bucket/data/set")[:]
    shutil.copyfile(directory / "class 1/0.png", directory / "class 0/0.png")
    assert_array_equal(decode_dataset("gs://bucket/data/set")[np.arange(2)], before[[6, 1]])
    shutil.rmtree(directory / "class 1")
    (directory / "class 2/3.png").unlink()
    inputs.write_class_directories(directory / "class 2/3.png", classes=1, images=1)
    expected = decode_dataset(directory).compute_fingerprint()
    assert decode_dataset("gs://bucket/data/set").compute_fingerprint() == expected


def test_bucket_listing_several_pages_is_complete(gcs_server):
    inputs.write_empty_files(
        gcs_server.root / "bucket/large", [f"{index % 2}/{index}.jpg" for index in range(1100)]
    )
    assert len(inputs.open_dataset("gs://bucket/large").files) == 1100


def test_bucket_label_file_relative_paths_are_resolved(data_directory, capsys):
    (data_directory / "labels").mkdir()
    rows = ["path,label", "../set/CLASS 0/0.png,a", "../set/class 1/0,b", "../set/lost.png,b"]
    (data_directory / "labels/set.csv").write_text("\n".join(rows))
    assert main(["inspect", "labels/set.csv", "--root=gs://bucket/data", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["classes"] == {"a": 1, "b": 1}
    assert [item["path"] for item in report["skipped"]] == ["gs://bucket/data/set/lost.png"]


def test_classify_bucket_support_matches_local(data_directory, tiny_model, tmp_path):
    local = data_directory / "set"
    for name, support in {"remote": "gs://bucket/data/set", "local": local}.items():
        options = [f"--model={tiny_model}", "--method=prototypes", "--folds=0"]
        assert (
            main(["classify", str(support), str(local), f"--out={tmp_path / name}.csv", *options])
            == 0
        )
    assert (tmp_path / "remote.csv").read_text() == (tmp_path / "local.csv").read_text()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gs://bucket/typo", "gs://bucket/typo was not found"),
        ("gs://typo/data", "gs://typo/data was not found"),
        ("gs://bucket/data/../data", "must have the form"),
        ("gs://bucket/data/set/class 0", "gs://bucket/data/set/class 0 must hold one directory"),
        ("eurosat", "not found at gs://bucket/data/eurosat"),
        ("gs://bucket/data/set", "gs://bucket/data/set/class 0/empty.png: empty,"),
    ],
)
def test_bucket_dataset_invalid_spec_error_names_url(data_directory, spec, message):
    (data_directory / "set/class 0/empty.png").touch()
    with pytest.raises(UserError, match=message):
        decode_dataset(spec, resolve_path("gs://bucket/data"))
