"""Sample types, no-data values and extra bands. Each input encodes a known 8-bit image."""

from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from issnet_jax.base.errors import UserError
from issnet_jax.classification import embedder
from issnet_jax.data.image_inputs import compute_intensity_range, wrap_images
from issnet_jax.data.images.decoding import read_image, render_image
from issnet_jax.data.images.intensity import IntensityRange, merge_intensity_ranges

# Blocks of 6x6 pixels that include black and white, so that stretching restores them exactly.
BLOCKS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
BLOCKS[-1, -2:] = [[0], [255]]
RGB = BLOCKS.repeat(6, 0).repeat(6, 1)
GRAY, RGB_12_BIT = RGB[..., 0], RGB.astype(np.uint16) * 16
GRAY_AS_RGB = np.dstack([GRAY] * 3)


def read_tiff(directory, samples, **options):
    tifffile.imwrite(directory / "a.tif", samples, **options)
    return read_image(directory / "a.tif")


def render_input(content):
    (source,) = wrap_images([content])
    with source.open() as image:
        return render_image(image, None, compute_intensity_range([source]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "compression": "lzw", "predictor": True},
        {"tile": (16, 16), "compression": "zstd", "bigtiff": True},
        {"planarconfig": "separate", "photometric": "rgb", "compression": "deflate"},
        {"planarconfig": "contig", "photometric": "minisblack"},
    ],
)
@pytest.mark.parametrize("samples", [RGB, RGB_12_BIT, RGB.astype("f4") / 900, RGB - np.int16(99)])
def test_read_image_color_tiff_any_layout_matches_source(tmp_path, options, samples):
    if options.get("planarconfig") == "separate":
        samples = np.moveaxis(samples, 2, 0)
    assert_array_equal(read_tiff(tmp_path, samples, **{"photometric": "rgb", **options}), RGB)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("i1", 1, -128), ("i2", 9, -999), ("u4", 16843009, 0), ("u4", 1, 4e9), ("f8", 1e-3, 1e6)],
)
def test_read_image_gray_tiff_any_dtype_matches_source(tmp_path, dtype, scale, offset):
    samples = (GRAY.astype(float) * scale + offset).astype(dtype)
    assert_array_equal(read_tiff(tmp_path, samples), GRAY_AS_RGB)
    assert_array_equal(render_input(samples), GRAY_AS_RGB)


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.png", imagecodecs.png_encode),
        ("a.jp2", lambda x: imagecodecs.jpeg2k_encode(x, reversible=True)),
        ("a.ppm", lambda x: b"P6 48 36 65535\n" + x.astype(">u2").tobytes()),
        ("a.ppm", lambda x: f"P3 48 36 65535\n{' '.join(map(str, x.ravel()))}".encode()),
    ],
)
def test_read_image_12_bit_color_non_tiff_matches_source(tmp_path, name, encode):
    (tmp_path / name).write_bytes(encode(RGB_12_BIT))
    assert_array_equal(read_image(tmp_path / name), RGB)
    with Image.open(tmp_path / name) as image:
        assert_array_equal(render_input(image), RGB)


def test_render_image_stretches_12_bit_color_but_not_16_bit():
    assert_array_equal(render_input(RGB_12_BIT), RGB)
    low_contrast = RGB // 2 + 60
    assert_array_equal(render_input(low_contrast.astype(np.uint16) * 257), low_contrast)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_orientation_matches_pillow(tmp_path, orientation):
    reference = Image.fromarray(RGB)
    reference.getexif()[274] = orientation
    pixels = read_tiff(tmp_path, RGB_12_BIT, extratags=[(274, "H", 1, orientation)])
    assert_array_equal(pixels, ImageOps.exif_transpose(reference))


@pytest.mark.parametrize(
    ("dtype", "value", "is_declared", "expected_level"),
    [
        ("f4", -9999, True, 0),
        ("f4", -3.4028235e38, True, 0),
        ("u2", 30500, True, 0),
        ("f4", np.nan, False, 0),
        ("f4", -9999, False, 0),
        ("f4", -8888, False, 0),
        ("f4", -3.4028235e38, False, 0),
        ("i2", -32768, False, 0),
        ("u2", 0, False, 0),
        ("u2", 65535, False, 255),
        ("f4", 9.96921e36, False, 255),
    ],
)
def test_intensity_range_excludes_nodata(tmp_path, dtype, value, is_declared, expected_level):
    samples, expected = GRAY.astype(dtype) + 30000, GRAY_AS_RGB.copy()
    samples[:22], expected[:22] = value, expected_level
    tags = [(42113, "s", 0, str(value))] * is_declared
    assert_array_equal(read_tiff(tmp_path, samples, extratags=tags), expected)


def test_render_image_binary_image_keeps_both_values():
    assert_array_equal(render_input((GRAY > 99) * np.uint16(65535)), (GRAY_AS_RGB > 99) * 255)


def test_merge_intensity_ranges_small_dataset_excludes_outlier():
    ranges = [IntensityRange(0, 90 + index) for index in range(5)]
    assert merge_intensity_ranges([*ranges, IntensityRange(-1e6, 90)]) == (0, 94)


@pytest.mark.parametrize("extra_sample", ["unassalpha", "assocalpha", "unspecified"])
@pytest.mark.parametrize("mean", [8, 170, 245])
def test_read_image_infrared_band_is_not_alpha(tmp_path, extra_sample, mean):
    infrared = np.random.default_rng(0).normal(mean, 5, GRAY.shape).clip(0, 255).astype(np.uint8)
    samples = np.dstack([RGB, infrared])
    for scaled in (samples, samples * np.uint16(16)):
        pixels = read_tiff(tmp_path, scaled, photometric="rgb", extrasamples=[extra_sample])
        assert_array_equal(pixels, RGB)
    assert_array_equal(render_input(samples), RGB)


@pytest.mark.parametrize("row", [np.arange(48) // 24 * 255, np.linspace(60, 255, 48)])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_read_image_alpha_is_composited_on_white(tmp_path, row, scale):
    alpha = np.broadcast_to(row.astype(np.uint8), GRAY.shape)
    expected = 255 - (255 - RGB) * (alpha[..., None] / 255)
    samples = np.dstack([RGB, alpha]) * scale
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(samples))
    assert_allclose(read_image(tmp_path / "a.png"), expected, atol=1)
    assert_allclose(read_tiff(tmp_path, samples, photometric="rgb"), expected, atol=1)
    assert_allclose(render_input(samples), expected, atol=1)


def test_read_image_unsupported_or_truncated_tiff_raises_with_file_name(tmp_path):
    with pytest.raises(UserError, match=r"a\.tif: a TIFF of 13 bands"):
        read_tiff(tmp_path, np.zeros((8, 8, 13), "u2"), planarconfig="contig")
    with pytest.raises(UserError, match=r"a\.tif: a TIFF of complex"):
        read_tiff(tmp_path, np.zeros((8, 8), "c8"))
    read_tiff(tmp_path, RGB_12_BIT, rowsperstrip=4)
    for length in (5000, 6):
        (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:length])
        with pytest.raises(UserError, match=r"a\.tif: "):
            read_image(tmp_path / "a.tif")


@pytest.fixture
def embed_batch(monkeypatch):
    """Runs `Embedder.embed_batches` with a stub backbone, so that nothing is compiled."""
    monkeypatch.setattr(embedder, "embed_images", lambda _, pixels: pixels.mean((1, 2)))
    monkeypatch.setattr(embedder.Embedder, "_device_extractor", None)
    backbone = SimpleNamespace(image_size=36, replace=lambda stored_size: backbone)

    def embed_images(images, intensity, **options):
        model = embedder.Embedder(backbone, cache=False, **options)
        return next(model.embed_batches(wrap_images(images), intensity, keep_pixels=True))

    return embed_images


def test_embedder_blank_queries_are_reported_as_failures(embed_batch):
    intensities = GRAY.astype(np.float32)
    noise = np.random.default_rng(0).normal(1100, 2, GRAY.shape)
    sparse = np.where(GRAY > 230, 4000, 100)
    blank = [intensities * 257, intensities, intensities / 50 + 2000, intensities * np.nan]
    batch = embed_batch(
        [*blank, intensities * 16 + 1500, noise, sparse], IntensityRange(1000, 5080)
    )
    assert list(batch.failures) == ["image 0", "image 1", "image 2", "image 3"]
    assert "0 to 65535, would be blank" in batch.failures["image 0"]
    assert len(batch.features) == 3
    assert list(embed_batch(blank, None).failures) == ["image 3"]


def test_embedder_legacy_decoder_reproduces_version_2_pixels(tmp_path, embed_batch):
    color, gray = RGB_12_BIT[:, :36], GRAY[:, :36].astype(np.float32)
    gray[:9] = -9999
    tifffile.imwrite(tmp_path / "color.tif", color)
    tifffile.imwrite(tmp_path / "gray.tif", gray)
    images = [tmp_path / "color.tif", color, tmp_path / "gray.tif"]
    pixels = embed_batch(images, None, decoder_version=2).pixels
    assert_array_equal(pixels[0], color >> 8)
    assert_array_equal(pixels[1], (color / 257).round())
    assert_array_equal(pixels[2, ..., 0], ((gray + 9999) / np.ptp(gray) * 255).round())
