"""Each layout of each of the paper's datasets, as empty files under their real names."""

import csv
import shutil
from collections import Counter

import pytest

from issnet_jax.base.errors import UserError
from issnet_jax.data.sources.catalog import CATALOG
from issnet_jax.data.sources.directories import Listing
from issnet_jax.data.sources.locations import locate_datasets
from tests.support import inputs

DDB = "diaretdb1_v_1_1/resources/images"
KATHER = "Kather_texture_2016_image_tiles_5000"
TILE = "10009_CRC.tif_Row_301_Col_151.tif"
CROPS = ("Apple___healthy", "Corn_(maize)___Common rust")
WNIDS = ("n01532829", "n13133613")


def expand_classes(pattern, classes):
    return {pattern.format(name): name for name in classes}


def map_to_unlabeled(*files):
    return dict.fromkeys(files, "")


# The entry, the expected files with their classes, and the files that it must skip.
LAYOUTS = {
    "mini in splits": (
        "miniimagenet",
        expand_classes("train/{0}/{0}_1.JPEG", WNIDS),
        ["val/n01855672/1.jpg"],
    ),
    "mini in 100 directories": (
        "miniimagenet",
        expand_classes("{0}/{0}00000005.jpg", WNIDS),
        ["n01855672/1.jpg"],
    ),
    "mini flat": (
        "miniimagenet",
        expand_classes("images/{}00000005.jpg", WNIDS),
        ["images/n0185567200000003.jpg"],
    ),
    "mini's validation classes": (
        "miniimagenet-validation",
        expand_classes("{0}/{0}00000005.jpg", ("n01855672", "n09256479")),
        ["n01532829/1.jpg"],
    ),
    "diaretdb1": (
        "diaretdb1",
        map_to_unlabeled(f"{DDB}/ddb1_fundusimages/image001.png"),
        [f"{DDB}/ddb1_groundtruth/hardexudates/image001.png", f"{DDB}/ddb1_fundusmask/fmask.tif"],
    ),
    "swedish leaf": (
        "swedishleaf",
        map_to_unlabeled("leaf1/l1nr001.tif", "leaf15/l15nr075.tif"),
        ["leaf1/leaf1/l1nr001.tif"],
    ),
    "flir 2018": (
        "flir",
        map_to_unlabeled(
            "training/PreviewData/FLIR_00001.jpeg", "video/PreviewData/FLIR_00001.jpeg"
        ),
        [
            "training/Data/FLIR_00001.tiff",
            "training/RGB/FLIR_00001.jpg",
            "training/AnnotationsPreviewData/FLIR_00001.jpeg",
        ],
    ),
    "flir 1.3": (
        "flir",
        map_to_unlabeled(
            "train/thermal_8_bit/FLIR_00001.jpeg", "val/thermal_8_bit/FLIR_08863.jpeg"
        ),
        [
            "train/thermal_16_bit/FLIR_00001.tiff",
            "train/RGB/FLIR_00001.jpg",
            "train/annotated_thermal_8_bit/FLIR_00001.jpeg",
        ],
    ),
    "flir 1.3, 16 bits only": (
        "flir",
        map_to_unlabeled("train/thermal_16_bit/1.tiff"),
        ["train/RGB/1.jpg"],
    ),
    "flir 2": (
        "flir",
        map_to_unlabeled("images_thermal_train/data/a.jpg", "video_thermal_test/data/b.jpg"),
        [
            "images_thermal_train/analyticsData/a.tiff",
            "images_rgb_train/data/a.jpg",
            "video_rgb_test/data/b.jpg",
        ],
    ),
    "suim": (
        "suim",
        map_to_unlabeled("train_val/images/d_r_103_.jpg", "TEST/images/d_r_47_.jpg"),
        [
            "train_val/masks/d_r_103_.bmp",
            "TEST/masks/FV/d_r_47_.bmp",
            "train_val/train_val/images/d_r_103_.jpg",
        ],
    ),
    "cctsdb": (
        "cctsdb",
        map_to_unlabeled("Chinese Traffic sign Detecion dataset/00000.png"),
        ["sample.png"],
    ),
    "cctsdb 2021": (
        "cctsdb",
        map_to_unlabeled("train_img/00000.jpg", "test_img/18993.jpg"),
        ["negative samples/1.jpg", "test_img/test_img/18993.jpg"],
    ),
    "uc merced": (
        "ucmerced",
        map_to_unlabeled("UCMerced_LandUse/Images/beach/beach00.tif"),
        ["UCMerced_LandUse/map.png"],
    ),
    "plantvillage": (
        "cropdisease",
        expand_classes("raw/color/{}/a 1.JPG", CROPS),
        [
            *expand_classes("raw/grayscale/{}/a 1.JPG", CROPS),
            *expand_classes("raw/segmented/{}/a 1_masked.jpg", CROPS),
        ],
    ),
    "kaggle's crops": (
        "cropdisease",
        expand_classes("dataset/train/{}/a.JPG", CROPS),
        [
            *expand_classes("dataset/test/{}/b.JPG", CROPS),
            *expand_classes("dataset/dataset/train/{}/a.JPG", CROPS),
        ],
    ),
    "nested crops": (
        "cropdisease",
        expand_classes("PlantVillage/{}/a.JPG", CROPS),
        [*expand_classes("PlantVillage/PlantVillage/{}/a.JPG", CROPS)],
    ),
    "eurosat 2750": ("eurosat", expand_classes("2750/{0}/{0}_1.jpg", ("AnnualCrop", "River")), []),
    "eurosat beside its bands": (
        "eurosat",
        expand_classes("EuroSAT_RGB/{0}/{0}_1.jpg", ("AnnualCrop", "River")),
        ["EuroSAT_MS/River/River_1.tif"],
    ),
    "isic in classes": ("isic", expand_classes("{}/ISIC_0024306.jpg", ("MEL", "NV")), []),
    "chestx in classes": (
        "chestx",
        expand_classes("{}/1.png", ("Mass", "Nodule")),
        ["Pneumonia/2.png"],
    ),
    "facenir": (
        "facenir",
        expand_classes("NIR_face_dataset/NIR_face_dataset/{}-00-a.bmp", ("0001", "0010")),
        [],
    ),
    "fish": (
        "fish",
        expand_classes("fish_image/{}/fish_000_1.png", ("fish_01", "fish_21")),
        ["mask_image/mask_01/mask_000_1.png"],
    ),
    "colorectal": (
        "colorectal",
        expand_classes(f"{KATHER}/{{}}/{TILE}", ("01_TUMOR", "08_EMPTY")),
        [],
    ),
    "kaggle's colorectal": (
        "colorectal",
        expand_classes(f"{KATHER}/{KATHER}/{{}}/{TILE}", ("01_TUMOR", "08_EMPTY")),
        [
            f"{KATHER.lower()}/{KATHER}/01_TUMOR/{TILE}",
            "Kather_texture_2016_larger_images_10/1.tif",
        ],
    ),
    "avv": ("avv", expand_classes("{}/1.png", ("sedan", "truck")), []),
}


def test_catalog_every_entry_has_tested_layout():
    assert {name for name, _, _ in LAYOUTS.values()} == set(CATALOG)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_download_each_layout_keeps_images_and_reports_skipped(tmp_path, layout):
    name, expected_classes, skipped_files = LAYOUTS[layout]
    inputs.write_empty_files(tmp_path / name, [*expected_classes, *skipped_files])
    dataset = inputs.open_dataset(name, tmp_path, labeled=any(expected_classes.values()))
    assert dataset.file_classes == expected_classes
    assert {skipped.path for skipped in dataset.skipped} == {
        f"{tmp_path / name}/{file}" for file in skipped_files
    }
    assert name == "avv" or f"as published, not {len(expected_classes)}." in dataset.notes[0]


@pytest.mark.parametrize(
    "layout",
    [
        *("diaretdb1", "flir 2", "suim", "plantvillage", "fish", "swedish leaf", "mini flat"),
        *("cctsdb", "uc merced", "eurosat 2750", "eurosat beside its bands", "facenir"),
        *("colorectal", "kaggle's colorectal", "kaggle's crops"),
    ],
)
def test_recognize_download_unnamed_directory_matches_by_contents(tmp_path, layout):
    name, expected_classes, skipped_files = LAYOUTS[layout]
    inputs.write_empty_files(tmp_path, [*expected_classes, *skipped_files])
    dataset = inputs.open_dataset(tmp_path, labeled=any(expected_classes.values()))
    assert (dataset.catalog, dataset.file_classes) == (name, expected_classes)
    assert len(inputs.open_dataset(f"mine={tmp_path}", labeled=False).files) == len(
        expected_classes
    ) + len(skipped_files)


@pytest.mark.parametrize(
    "files",
    [
        ["ash/l1nr001.tif", "oak/l2nr001.tif"],
        ["ash/l1nr001.tif", "ash/1.png", "oak/l2nr001.tif", "oak/1.png", "oak/2.png"],
        ["dog/n0208986700000005.jpg", "bird/n0153282900000005.jpg"],
        [*expand_classes("{0}/{0}00000005.jpg", (*WNIDS, "n01855672"))],
        ["2750/AnnualCrop/1.jpg", "2750/River/1.jpg", "2750/Quarry/1.png"],
        ["NIR_face_dataset/ann/0001-00-a.bmp", "NIR_face_dataset/bob/0002-00-a.bmp"],
        ["benign/ISIC_1.jpg", "malignant/ISIC_2.jpg"],
    ],
)
def test_read_recognized_download_user_classes_take_precedence(tmp_path, files):
    inputs.write_empty_files(tmp_path, files)
    if "benign/ISIC_1.jpg" in files:
        (tmp_path / "HAM10000_metadata.csv").write_text("image_id,dx\nISIC_1,nv\nISIC_2,mel\n")
    dataset = inputs.open_dataset(tmp_path)
    assert dataset.file_classes == {file: file.split("/")[-2] for file in files}
    assert dataset.catalog == ""


def test_read_recognized_download_part_directories_are_not_classes(tmp_path):
    inputs.write_empty_files(
        tmp_path, expand_classes("HAM10000_images_part_{0}/ISIC_{0}.jpg", "12")
    )
    (tmp_path / "HAM10000_metadata.csv").write_text("image_id,dx\nISIC_1,nv\nISIC_2,mel\n")
    assert inputs.open_dataset(tmp_path).classes == ["MEL", "NV"]


def test_recognize_download_few_matching_names_finds_no_entry(tmp_path):
    inputs.write_empty_files(tmp_path, ["l1nr001.tif", "l2nr001.tif", "a.png", "b.png", "c.png"])
    assert len(inputs.open_dataset(tmp_path, labeled=False).files) == 5


def test_find_download_directory_alias_is_found(tmp_path):
    inputs.write_empty_files(tmp_path, LAYOUTS["fish"][1])
    assert inputs.open_dataset("Fish", tmp_path).classes == ["fish_01", "fish_21"]


def test_catalog_validation_classes_match_published_split(real_data):
    with (real_data / "labels/miniImageNet/val.csv").open() as file:
        expected = {row["label"] for row in csv.DictReader(file)}
    assert CATALOG["miniimagenet-validation"].classes == expected


def test_read_download_validation_split_of_only_base_classes_raises_user_error(tmp_path):
    inputs.write_empty_files(tmp_path / "miniimagenet", expand_classes("{}/1.jpg", WNIDS))
    with pytest.raises(UserError, match="none of the classes of miniImageNet's validation split"):
        inputs.open_dataset("miniimagenet-validation", tmp_path)


def test_location_missing_catalog_dataset_reports_url_and_path(tmp_path):
    for name, entry in CATALOG.items():
        (location,) = locate_datasets([name], "data.source", [tmp_path])
        with pytest.raises(UserError) as error:
            location.open_unlabeled()
        assert f"{tmp_path / name}. Get {entry.title} from {entry.download_hint}" in str(
            error.value
        )


def test_read_download_missing_label_file_raises_user_error(tmp_path):
    inputs.write_empty_files(
        tmp_path, expand_classes("HAM10000_images_part_{0}/ISIC_{0}.jpg", "12")
    )
    with pytest.raises(UserError, match=r"lacks .*HAM10000_metadata\.csv"):
        inputs.open_dataset(f"isic={tmp_path}")


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def read_listed_download(monkeypatch, tmp_path):
    """Reads a download whose label files are real, and whose many images are only names."""

    def read_download(name, tables, images):
        for table, relative_path in tables.items():
            shutil.copy(table, inputs.write_empty_files(tmp_path, [relative_path]) / relative_path)
        listing = Listing(tmp_path, sorted(images), dict.fromkeys(tables.values(), "a table"))
        monkeypatch.setattr(
            "issnet_jax.data.sources.locations.list_directory", lambda directory: listing
        )
        return inputs.open_dataset(f"{name}={tmp_path}")

    return read_download


@pytest.mark.parametrize("is_flat", [True, False])
def test_read_download_miniimagenet_has_64_base_classes(real_data, read_listed_download, is_flat):
    tables = {path: path.name for path in (real_data / "labels/miniImageNet").iterdir()}
    images = [
        f"images/{row['filename']}" if is_flat else f"{table.stem}/{row['label']}/{row['filename']}"
        for table in tables
        for row in read_rows(table)
    ]
    dataset = read_listed_download("miniimagenet", tables if is_flat else {}, images)
    assert (len(dataset.files), len(dataset.classes), dataset.notes) == (38_400, 64, ())
    assert {file.rpartition("/")[2]: label for file, label in dataset.file_classes.items()} == {
        row["filename"]: row["label"]
        for row in read_rows(real_data / "labels/miniImageNet/train.csv")
    }


@pytest.mark.parametrize("release", ["challenge", "HAM10000"])
def test_read_download_isic_has_10015_images_of_7_classes(real_data, read_listed_download, release):
    metadata = real_data / "labels/HAM10000_metadata.csv"
    ground_truth = real_data / "labels/ISIC2018_Task3_Training_GroundTruth.csv"
    names = sorted(row["image_id"] for row in read_rows(metadata))
    if release == "challenge":
        tables = {ground_truth: f"{ground_truth.stem}/{ground_truth.name}"}
        images = [f"ISIC2018_Task3_Training_Input/{name}.jpg" for name in names]
    else:
        tables = {metadata: metadata.name}
        images = [
            f"{prefix}_images_part_{1 + (index >= 5000)}/{name}.jpg"
            for index, name in enumerate(names)
            for prefix in ("HAM10000", "ham10000")
        ]
    dataset = read_listed_download("isic", tables, images)
    assert (len(dataset.files), dataset.notes) == (10_015, ())
    assert Counter(dataset.file_classes.values()) == {
        **{"NV": 6705, "MEL": 1113, "BKL": 1099, "BCC": 514},
        **{"AKIEC": 327, "VASC": 142, "DF": 115},
    }


@pytest.mark.parametrize("directory_count", [1, 12])
def test_read_download_chestx_keeps_single_findings_of_7_classes(
    real_data, read_listed_download, directory_count
):
    table = real_data / "labels/Data_Entry_2017.csv"
    images = [
        f"images_{index % 12 + 1:03}/" * (directory_count > 1) + f"images/{row['Image Index']}"
        for index, row in enumerate(read_rows(table))
    ]
    dataset = read_listed_download("chestx", {table: table.name}, images)
    assert Counter(dataset.file_classes.values()) == {
        **{"Atelectasis": 192, "Cardiomegaly": 72, "Effusion": 156, "Infiltration": 417},
        **{"Mass": 60, "Nodule": 106, "Pneumothorax": 90},
    }
    assert dataset.notes == ("ChestX has 25,848 images as published, not 1,093.",)
