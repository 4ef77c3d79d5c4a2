import numpy as np
import pytest
from PIL import Image

from issnet_jax.base.errors import UserError
from issnet_jax.data.image_inputs import find_images
from tests.support import inputs


def write_images(directory, photos, masks=()):
    rng = np.random.default_rng(0)
    inputs.write_empty_files(directory, [*photos, *masks])
    for file in photos:
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(directory / file)
    for file in masks:
        Image.fromarray(np.pad(np.full((6, 6), 255, np.uint8), 5)).save(directory / file)
    return directory


def expand_pattern(pattern):
    return [pattern.format(c=name, i=f"{name}{i}") for name in ("ash", "oak") for i in range(2)]


def read_classes(directory, names):
    return inputs.open_dataset(
        inputs.write_empty_files(directory, [f"{name}/{i}.png" for i, name in enumerate(names)])
    )


@pytest.mark.parametrize(
    "names",
    [
        ["train", "valid", "test"],
        ["Training", "TESTING"],
        ["train_set", "testset", "extra"],
        ["train2017", "val2017"],
        ["seg_train", "seg_test", "seg_pred"],
        ["TrainImages", "ValidationImages"],
        ["test_images", "cat", "dog"],
        ["export/train_val", "export/test"],
    ],
)
def test_class_directories_flat_splits_error_names_label_file(tmp_path, names):
    inputs.write_empty_files(tmp_path, [f"{names[0]}/_classes.csv"])
    with pytest.raises(UserError, match=f"splits, which are not classes.*{names[0]}/_classes.csv"):
        read_classes(tmp_path, names)


@pytest.mark.parametrize(
    ("names", "split"),
    [
        (["train/cat", "train/dog", "test"], "train"),
        (["Training/cat", "Training/dog", "new"], "Training"),
        (["train/cat", "val/cat"], "train"),
        (["cat", "dog", "validation/cat", "validation/dog"], "validation"),
    ],
)
def test_class_directories_nested_splits_error_names_one_split(tmp_path, names, split):
    with pytest.raises(UserError, match=f"such as {tmp_path / split}\\."):
        read_classes(tmp_path, names)


@pytest.mark.parametrize(
    "names",
    [
        ["bus", "car", "train"],
        ["invalid", "valid"],
        ["control", "test"],
        ["control_images", "test_images"],
        ["freight_train", "passenger_train", "pregnancy_test"],
        ["crooked_label", "no_label"],
        ["other", "unknown"],
        [".22 calibre", "9 mm"],
        [".22", ".45"],
    ],
)
def test_class_directories_split_like_names_are_kept(tmp_path, names):
    assert read_classes(tmp_path, names).classes == names


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "unlabelled_images", "_unsorted"])
@pytest.mark.parametrize("wrapper", ["", "labeled/"])
def test_class_directories_unlabeled_directory_is_skipped(tmp_path, name, wrapper):
    dataset = read_classes(tmp_path, [name, f"{wrapper}label_a", f"{wrapper}label_b"])
    assert dataset.classes == ["label_a", "label_b"]
    assert dataset.skipped == ((f"{tmp_path}/{name}/0.png", "in a directory of unlabeled images"),)


def test_class_directories_hidden_directories_are_skipped(tmp_path):
    dataset = read_classes(tmp_path, ["a", "b", ".thumbnails", ".Trash-1000", "a/.rejected"])
    assert dataset.files == ("a/0.png", "b/1.png")
    assert dataset.skipped == ((f"{tmp_path}/a/.rejected/", "a hidden directory"),)


def test_find_images_symlink_cycle_is_skipped(tmp_path):
    (inputs.write_empty_files(tmp_path, ["a.png"]) / "first").symlink_to("second")
    (tmp_path / "second").symlink_to("first")
    images, skipped = find_images([tmp_path])
    assert ([image.file for image in images], len(skipped)) == (["a.png"], 2)


@pytest.mark.parametrize(
    ("photo_pattern", "mask_pattern"),
    [
        ("{c}/{i}.png", "{c}/{i}_mask.png"),
        ("{c}/{i}.png", "{c}/{i}_mask_1.png"),
        ("{c}/{i}.jpg", "{c}/{i}-GT.jpg"),
        ("{c}/{i}.png", "{c}/seg_{i}.png"),
        ("{c}/{i}.png", "{c}/{i}_lesion.bmp"),
        ("{c}/{i}_sat.jpg", "{c}/{i}_mask.png"),
        ("{c}/{i}.jpg", "{c}/{i}.png"),
        ("{c}/{i}.png", "{c}/masks/{i}.png"),
        ("{c}/images/{i}.png", "{c}/masks/{i}.png"),
        ("images/{c}/{i}.jpg", "GroundTruth/{c}/{i}.png"),
        ("{c}/{i}.png", "masks/{i}.png"),
        ("{c}/{i}.png", "{c}_masks/{i}_mask.png"),
    ],
)
def test_class_directories_masks_are_skipped(tmp_path, photo_pattern, mask_pattern):
    photos, masks = expand_pattern(photo_pattern), expand_pattern(mask_pattern)
    dataset = inputs.open_dataset(write_images(tmp_path, photos, masks))
    assert (dataset.files, dataset.classes) == (tuple(photos), ["ash", "oak"])
    assert set(dataset.skipped) == {(f"{tmp_path}/{file}", "a segmentation mask") for file in masks}


def test_class_directories_only_images_and_masks_raises_user_error(tmp_path):
    write_images(tmp_path, expand_pattern("images/{i}.jpg"), expand_pattern("masks/{i}.png"))
    with pytest.raises(UserError, match=r"has only images.*masks/ash0\.png.*segmentation mask"):
        inputs.open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("photos", "drawings"),
    [
        (["mask/0.png", "mask/mask_1.png", "no_mask/0.png", "no_mask/1.png"], []),
        (["masks/0.png", "masks/1.png", "gloves/0.png", "gloves/1.png"], []),
        (["ann/0.png", "ann/0_mask.png", "bob/0.png", "bob/0_mask.png"], []),
        ([], [*expand_pattern("{c}/{i}.png"), *expand_pattern("{c}/{i}_flipped.png")]),
    ],
)
def test_class_directories_mask_like_examples_are_kept(tmp_path, photos, drawings):
    dataset = inputs.open_dataset(write_images(tmp_path, photos, drawings))
    assert set(dataset.files) == {*photos, *drawings}
