import random
import unicodedata

import pytest

from issnet_jax.base.errors import UserError
from issnet_jax.data.sources.locations import locate_datasets
from tests.support import inputs


def get_skip_reasons(dataset):
    return {path.removeprefix(f"{dataset.origin}/"): reason for path, reason in dataset.skipped}


def test_list_directory_system_files_are_omitted_and_images_sorted(tmp_path):
    files = ["010/b.JPG", "010/a b.png", "9/ü.jpeg", "9/deeper/c.tif", "猫/图.WebP"]
    system_files = ["9/._ü.jpeg", "9/Thumbs.db", ".DS_Store", "9/.ipynb_checkpoints/x.png"]
    inputs.write_empty_files(
        tmp_path, [*files, *system_files, "__MACOSX/9/x.png", "9/notes.txt", "cover.png"]
    )
    (tmp_path / "9/loop").symlink_to(tmp_path)
    (tmp_path / "empty").mkdir()
    dataset = inputs.open_dataset(tmp_path)
    assert dataset.files == tuple(sorted(files))
    assert (dataset.classes, dataset.labels.tolist()) == (["010", "9", "猫"], [0, 0, 1, 1, 2])
    assert get_skip_reasons(dataset) == {
        "cover.png": "in no class directory",
        "9/notes.txt": "not named as an image",
        "empty/": "an empty directory",
    }


@pytest.mark.parametrize("seed", range(3))
def test_dataset_files_any_creation_order_or_unicode_form_sort_equally(tmp_path, seed):
    names = [f"{parent}/{name}.png" for parent in ("été", "f", "É") for name in ("é", "f", "e z")]
    orders = []
    for form in ("NFC", "NFD"):
        random.Random(f"{seed}{form}").shuffle(names)
        stored = [unicodedata.normalize(form, name) for name in names]
        dataset = inputs.open_dataset(inputs.write_empty_files(tmp_path / form, stored))
        orders.append(
            ([unicodedata.normalize("NFC", file) for file in dataset.files], dataset.classes)
        )
    assert orders[0] == orders[1]


def test_class_directories_wrappers_and_nested_copies_are_not_classes(tmp_path):
    files = ["cat/1.png", "dog/1.png"]
    inputs.write_empty_files(
        tmp_path, [f"{parent}{file}" for parent in ("pets/", "pets/pets/") for file in files]
    )
    dataset = inputs.open_dataset(tmp_path)
    assert dataset.group_by_class() == {"cat": ["pets/cat/1.png"], "dog": ["pets/dog/1.png"]}
    assert set(get_skip_reasons(dataset)) == {"pets/pets/cat/1.png", "pets/pets/dog/1.png"}


def test_list_directory_foreign_format_with_export_is_skipped(tmp_path):
    dataset = inputs.open_dataset(
        inputs.write_empty_files(tmp_path, ["a.czi", "a.tif", "b.nd2"]), labeled=False
    )
    assert (dataset.files, list(get_skip_reasons(dataset))) == (("a.tif", "b.nd2"), ["a.czi"])


def test_locate_datasets_path_glob_or_name_resolves_or_raises(tiny_root):
    def list_names(*specs):
        locations = locate_datasets(specs, "data.targets", [tiny_root, tiny_root / "targets"])
        return [(location.name, location.open_labeled().origin.name) for location in locations]

    assert list_names("targets/*") == [("far", "far"), ("near", "near")]
    assert list_names("near", f"mine={tiny_root}/targets/far/") == [
        ("near", "near"),
        ("mine", "far"),
    ]
    for specs, message in [
        (["nowhere"], "data.targets: nowhere was not found at"),
        (["nowhere/*"], "nowhere holds no directories"),
        (["targets"], r"write '.*targets/\*'"),
        (["source/class 0"], "its images are in none"),
        (["styles/warm"], "at least two, but has only class 0"),
        (["vgg.safetensors"], "neither a directory nor a CSV"),
        (["near", "near=source"], "two datasets are named near"),
    ]:
        with pytest.raises(UserError, match=message):
            list_names(*specs)
