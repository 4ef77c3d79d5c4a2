import io
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, TiffImagePlugin

from issnet_jax.base.errors import UserError
from issnet_jax.data.images.decoding import read_image
from issnet_jax.data.images.intensity import IntensityRange, merge_intensity_ranges
from issnet_jax.data.images.rasters import Raster
from tests.support import inputs


@pytest.fixture
def edge_case_directory(real_data):
    return real_data / "awkward"


def compute_mean_absolute_error(a, b):
    return np.abs(a.astype(int) - b).mean()


def test_read_image_edge_case_files_decode_except_tiff_stack(edge_case_directory):
    paths = sorted(set(edge_case_directory.iterdir()) - {edge_case_directory / "multipage.tiff"})
    assert len(paths) == 40
    for path in paths:
        pixels = read_image(path)
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3), path
        assert pixels.std() > 10, path
    with pytest.raises(UserError, match=r"a TIFF stack.*export"):
        read_image(edge_case_directory / "multipage.tiff")


@pytest.mark.parametrize("size", [None, 48])
def test_read_image_encodings_of_same_image_match(edge_case_directory, size):
    upright = read_image(edge_case_directory / "Landscape_1.jpg", size)
    for path in edge_case_directory.glob("Landscape_*"):
        assert compute_mean_absolute_error(read_image(path, size), upright) < 5, path
    color = read_image(edge_case_directory / "hopper.png", size)
    for path in edge_case_directory.glob("hopper*"):
        expected = (color @ [0.299, 0.587, 0.114])[..., None] if "gray" in path.name else color
        assert compute_mean_absolute_error(read_image(path, size), expected) < 12, path
    cmyk, rgb = (
        read_image(edge_case_directory / f"pil_sample_{m}.jpg", size) for m in ("cmyk", "rgb")
    )
    assert np.corrcoef(cmyk.ravel(), rgb.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("name", ["12in16bit.tif", "16bit.deflate.tif", "pngsuite_basn0g16.png"])
def test_read_image_high_bit_depth_gray_preserves_intensity_order(edge_case_directory, name):
    with Image.open(edge_case_directory / name) as image:
        intensities = np.asarray(image).ravel()
    gray = read_image(edge_case_directory / name)[..., 0].ravel()
    assert (np.diff(gray[intensities.argsort()].astype(int)) >= 0).all()
    assert (gray.min(), gray.max()) == (0, 255)
    assert np.corrcoef(intensities, gray)[0, 1] > 0.9


def test_read_image_downscaled_jpeg_matches_full_decode(edge_case_directory):
    with Image.open(edge_case_directory / "Landscape_1.jpg") as image:
        exact = np.asarray(image.resize((64, 64), Image.Resampling.BILINEAR))
    assert (
        compute_mean_absolute_error(read_image(edge_case_directory / "Landscape_1.jpg", 64), exact)
        < 1
    )


def test_read_image_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (3, 2), (9, 9, 9, 0)).save(tmp_path / "transparent.png")
    assert_array_equal(read_image(tmp_path / "transparent.png"), np.full((2, 3, 3), 255))


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "int32", "float32"])
def test_read_image_any_gray_dtype_uses_intensity_range(tmp_path, dtype):
    Image.fromarray(np.array([[0, 1000, 1510, 9000]], dtype)).save(tmp_path / "gray.tif")
    pixels = read_image(tmp_path / "gray.tif", intensity_range=(1000, 3550))
    assert pixels[0, :, 0].tolist() == [0, 0, 51, 255]


def test_read_image_white_is_zero_is_inverted_and_nan_is_black(tmp_path):
    Image.fromarray(np.array([[0, 900]], np.uint16)).save(tmp_path / "inverted.tif")
    file_bytes = (tmp_path / "inverted.tif").read_bytes()
    black_is_zero_tag, white_is_zero_tag = (
        struct.pack("<HHIH", 262, 3, 1, photometric) for photometric in (1, 0)
    )
    (tmp_path / "inverted.tif").write_bytes(
        file_bytes.replace(black_is_zero_tag, white_is_zero_tag)
    )
    assert read_image(tmp_path / "inverted.tif")[0, :, 0].tolist() == [255, 0]
    Image.fromarray(np.array([[np.nan, 0.5, 0.75]], np.float32)).save(tmp_path / "nan.tif")
    assert read_image(tmp_path / "nan.tif")[0, :, 0].tolist() == [0, 0, 255]


@pytest.mark.parametrize("seed", range(4))
def test_intensity_range_ignores_hot_pixels_and_overexposed_frame(seed):
    rng = np.random.default_rng(seed)
    intensities = rng.uniform(1000, 1200, rng.integers(24, 700, 2))
    intensities[::7, ::5], intensities[3::11, 2::9], intensities[:, 13] = 65535, 0, 65535
    black, white = image_range = Raster(intensities[..., None]).default_range
    assert 1000 <= black < 1060 and 1140 < white <= 1200
    assert merge_intensity_ranges([image_range] * 99 + [IntensityRange(0, 65535)]) == image_range


def write_tiff(path, *pages):
    """Writes `pages`, each a pair (side, is_thumbnail), to `path`, and returns `path`."""
    with TiffImagePlugin.AppendingTiffWriter(path, new=True) as writer:
        for side, is_thumbnail in pages:
            Image.fromarray(inputs.create_pixels(1, side)[0]).save(
                writer, "TIFF", tiffinfo={254: is_thumbnail}
            )
            writer.newFrame()
    return path


@pytest.mark.parametrize("pages", [[(32, 0), (24, 1)], [(8, 1), (32, 0)], [(32, 0), (8, 0)]])
def test_read_image_tiff_with_thumbnail_returns_full_size_page(tmp_path, pages):
    assert_array_equal(
        read_image(write_tiff(tmp_path / "a.tif", *pages)), inputs.create_pixels(1, 32)[0]
    )


def write_oversized_png(path, side):
    """Writes a 1x1 PNG whose header declares a width and height of `side`."""
    content = io.BytesIO()
    Image.new("L", (1, 1)).save(content, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content.getvalue()[24:29]
    chunk = header + struct.pack(">I", zlib.crc32(header))
    path.write_bytes(content.getvalue()[:12] + chunk + content.getvalue()[33:])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("name", "write_file", "message"),
    [
        ("a.tif", lambda path: write_tiff(path, (32, 0), (32, 0)), "stack"),
        ("a.tif", lambda path: write_tiff(path, (32, 0), (28, 0)), "stack"),
        (
            "a.tif",
            lambda path: Image.new("L", (4, 4)).save(path, description="ImageJ=1.5\nimages=9\n"),
            "stack",
        ),
        ("a.CZI", lambda path: path.touch(), "proprietary microscopy format; export"),
        ("a.lsm", lambda path: write_tiff(path, (32, 0)), "proprietary microscopy format"),
        ("a.heic", lambda path: path.touch(), "export it as JPEG"),
        ("a.png", lambda path: write_oversized_png(path, 13_300), "over 175 million pixels"),
        ("a.png", lambda path: write_oversized_png(path, 90_000), "over 175 million pixels"),
        ("a.jpg", lambda path: Image.new("L", (4, 4)).save(path, "EPS"), "not an image"),
        ("a.jpg", lambda path: None, "No such file"),
    ],
)
def test_read_image_unreadable_file_raises_with_file_name(tmp_path, name, write_file, message):
    write_file(tmp_path / name)
    with pytest.raises(UserError, match=f"{name}: .*{message}"):
        read_image(tmp_path / name)
