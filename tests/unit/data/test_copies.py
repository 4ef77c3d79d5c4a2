import numpy as np
import pytest
from PIL import Image, ImageEnhance

from issnet_jax.classification.examples import merge_copies
from issnet_jax.data.copies import Copies, compute_signature, find_copies


def create_image(seed):
    """Returns a texture with coarse and fine structure."""
    rng = np.random.default_rng(seed)
    layers = [
        Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8)) for side in (8, 30)
    ]
    return Image.blend(
        *(layer.resize((120, 120), Image.Resampling.BICUBIC) for layer in layers), 0.4
    )


def group_images(images, labels):
    return find_copies(
        [compute_signature(image.copy(), None) for image in images], np.array(labels)
    )


TRANSFORMS = {
    "resized": lambda image: image.resize((90, 70)),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "flipped": lambda image: image.transpose(Image.Transpose.TRANSVERSE),
    "cropped": lambda image: image.crop((3, 12, 108, 117)),
    "rotated": lambda image: image.rotate(9, Image.Resampling.BILINEAR),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_find_copies_transformed_image_groups_only_copies(name):
    images = [create_image(seed) for seed in range(8)]
    images += [TRANSFORMS[name](images[2]), images[5]]
    copies = group_images(images, [0] * 4 + [1] * 4 + [0, 1])
    assert copies.exact.tolist() == [*range(9), 5]
    assert copies.groups.tolist() == [*range(8), 2, 5]


def test_find_copies_fixed_camera_keeps_images_separate():
    rng, scene = np.random.default_rng(0), np.asarray(create_image(0))
    frames = [(scene + rng.normal(0, 5, scene.shape)).clip(0, 255) for _ in range(8)]
    copies = group_images(
        [Image.fromarray(frame.astype(np.uint8)) for frame in frames], [0] * 6 + [1] * 2
    )
    assert copies.groups.tolist() == list(range(8))


def test_find_copies_one_burst_per_class_groups_each_class():
    scenes = [create_image(0), create_image(1)]
    images = [
        scene.crop((index, index, 110 + index, 110 + index))
        for scene in scenes
        for index in range(4)
    ]
    assert group_images(images, [0] * 4 + [1] * 4).groups.tolist() == [0] * 4 + [4] * 4


def test_describe_image_in_two_classes_names_both():
    labels = ["cat", "cat", "dog", "dog"]
    copies = group_images([create_image(seed) for seed in (0, 1, 2, 1)], labels)
    assert list(copies.describe("abcd", labels)) == [
        "Exact copies: 1 of 4 images duplicate another, as d does b.",
        "In two classes: b (cat) and d (dog) are the same image.",
    ]


@pytest.mark.parametrize("target", ["chestx", "eurosat", "isic"])
def test_find_copies_distinct_real_images_finds_none(real_data, target):
    paths = sorted((real_data / "targets" / target).glob("*/*"))[::10]
    images = [Image.open(path).convert("RGB") for path in paths]
    copies = group_images(images, [path.parent.name for path in paths])
    assert copies.groups.tolist() == list(range(len(paths)))


def test_merge_copies_burst_averages_distinct_images_per_class():
    features = np.array([[1, 0.0], [0, 1], [1, 0.1], [1, 0], [1, 0]])
    copies = Copies(np.array([0, 1, 2, 0, 0]), np.array([0, 1, 0, 0, 0]))
    examples = merge_copies(features, np.array([0, 1, 0, 0, 1]), copies, np.arange(5) == 3)
    assert examples.features.tolist() == [[1, 0.05], [0, 1], [1, 0]]
    assert (examples.labels.tolist(), examples.groups.tolist()) == ([0, 1, 1], [0, 1, 0])
    assert examples.is_checked.tolist() == [True, False, False]


def test_merge_copies_drifting_video_keeps_several_frames():
    angles, zeros = np.linspace(0, 1.5, 30), np.zeros(30, int)
    features = np.stack([np.cos(angles), np.sin(angles)], 1)
    examples = merge_copies(features, zeros, Copies(np.arange(30), zeros), zeros == 0)
    assert 8 <= len(examples.labels) <= 15
