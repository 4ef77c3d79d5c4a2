"""The paper's 15 datasets: each one's download location, layouts and benchmark rules."""

from typing import NamedTuple

from issnet_jax.data.sources.layouts import Layout, PathLayout, TableLayout


class CatalogEntry(NamedTuple):
    """The rules for recognizing and reading one published dataset."""

    title: str
    download_hint: str
    directory_names: tuple[str, ...]  # aliases, without case or punctuation
    signature: str  # a regex that matches a path in its download, and in no other dataset's
    layouts: tuple[Layout, ...]  # the first that finds images is used
    images: tuple[int, ...]  # the published image count of each release
    n_classes: int = 0  # as published; 0 for a style domain
    classes: frozenset[str] = frozenset()  # if the benchmark keeps only these
    requires_classes: bool = False  # whether a download with none of `classes` is refused
    excluded_pattern: str = ""  # matches the paths of masks and of variants of other images
    required_files: str = ""  # for the error message, if class directories cannot replace them
    max_shots: int = 0
    wrapper_pattern: str = ""  # matches the download's directory names that are not classes
    min_signature_fraction: float = 0.0  # of the images, where `signature` is only a file name

    @property
    def is_unlabeled(self) -> bool:
        return bool(self.images) and not self.n_classes


# Ravi and Larochelle's split.
_BASE_CLASSES = """
n01532829 n01558993 n01704323 n01749939 n01770081 n01843383 n01910747 n02074367 n02089867 n02091831
n02101006 n02105505 n02108089 n02108551 n02108915 n02111277 n02113712 n02120079 n02165456 n02457408
n02606052 n02687172 n02747177 n02795169 n02823428 n02966193 n03017168 n03047690 n03062245 n03207743
n03220513 n03337140 n03347037 n03400231 n03476684 n03527444 n03676483 n03838899 n03854065 n03888605
n03908618 n03924679 n03998194 n04067472 n04243546 n04251144 n04258138 n04275548 n04296562 n04389033
n04435653 n04443257 n04509417 n04515003 n04596742 n04604644 n04612504 n06794110 n07584110 n07697537
n07747607 n09246464 n13054560 n13133613
"""
_VALIDATION_CLASSES = """
n01855672 n02091244 n02114548 n02138441 n02174001 n02950826 n02971356 n02981792 n03075370 n03417042
n03535780 n03584254 n03770439 n03773504 n03980874 n09256479
"""
_LESIONS = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
_FINDINGS = (
    *("Atelectasis", "Cardiomegaly", "Effusion", "Infiltration"),
    *("Mass", "Nodule", "Pneumothorax"),
)
_FILE = "[^/]+"
_IN_CLASS = f"(?P<label>[^/]+)/{_FILE}"
_WNID_LAYOUT = PathLayout(rf"(?P<label>n\d{{8}})(/{_FILE}|_?\d+\.\w+)")
_MINIIMAGENET_HINT = "ImageNet, with https://github.com/yaoyao-liu/mini-imagenet-tools"
_OTCBVS = "the OTCBVS collection, https://vcipl-okstate.org/pbvs/bench/"


def _parse_lesion_label(*cells: str) -> str:
    values = [float(mark.replace(",", ".") or 0) for mark in cells]
    if sorted(values) != [0] * (len(values) - 1) + [1]:
        raise ValueError(f"expected a 1 in exactly one class column, but got {', '.join(cells)}")
    return _LESIONS[values.index(1)]


def _parse_single_finding(findings: str) -> str:
    return findings.capitalize() if findings.capitalize() in _FINDINGS else ""


CATALOG = {
    "miniimagenet": CatalogEntry(
        "miniImageNet",
        _MINIIMAGENET_HINT,
        directory_names=(),
        signature=r"/n\d{16}\.jpg",
        layouts=(
            TableLayout("train.csv", ("filename", "label")),
            PathLayout(f"train/{_IN_CLASS}"),
            _WNID_LAYOUT,
        ),
        images=(38_400,),
        n_classes=64,
        classes=frozenset(_BASE_CLASSES.split()),
        min_signature_fraction=0.5,
    ),
    "miniimagenet-validation": CatalogEntry(
        "miniImageNet's validation split",
        _MINIIMAGENET_HINT,
        directory_names=("miniimagenetvalidation", "miniimagenet"),
        signature="",
        layouts=(_WNID_LAYOUT,),
        images=(9600,),
        n_classes=16,
        classes=frozenset(_VALIDATION_CLASSES.split()),
        requires_classes=True,
    ),
    "diaretdb1": CatalogEntry(
        "DIARETDB1",
        "https://www.it.lut.fi/project/imageret/diaretdb1/",
        directory_names=("diaretdb1v11",),
        signature="/ddb1_fundusimages/",
        layouts=(PathLayout(f"ddb1_fundusimages/{_FILE}"),),
        images=(89,),
        excluded_pattern="/ddb1_(groundtruth|fundusmask)/",
    ),
    "swedishleaf": CatalogEntry(
        "Swedish Leaf",
        "https://www.cvl.isy.liu.se/en/research/datasets/swedish-leaf/",
        directory_names=("swedishleafdataset",),
        signature=r"/l\d+nr\d+\.tif",
        layouts=(PathLayout(r"l(?P<label>\d+)nr\d+\.\w+"),),
        images=(1125,),
        wrapper_pattern=r"leaf\d+",
        min_signature_fraction=0.5,
    ),
    "flir": CatalogEntry(
        "FLIR ADAS",
        "https://www.flir.com/oem/adas/adas-dataset-form/",
        directory_names=("fliradas", "fliradas13", "fliradasv2", "fliradasdataset"),
        signature="/(AnnotationsPreviewData|thermal_(8|16)_bit|images_thermal_train)/",
        layouts=(
            PathLayout(
                rf"([^/]+/)?(PreviewData|thermal_8_bit|(images|video)_thermal_\w+/data)/{_FILE}"
            ),
            PathLayout(r"([^/]+/)?(Data|thermal_16_bit|analyticsData)/[^/]+\.tiff?"),
        ),
        images=(14_452, 15_635),
        excluded_pattern=r"/(RGB|\w+_rgb_\w+|annotat\w+)/",
    ),
    "suim": CatalogEntry(
        "SUIM",
        "https://irvlab.cs.umn.edu/resources/suim-dataset",
        directory_names=("suimdataset",),
        signature=r"/masks/[dfnw]_r_\d+_\.bmp",
        layouts=(PathLayout(f"([^/]+/)?images/{_FILE}"),),
        images=(1635,),
        excluded_pattern="/masks/",
    ),
    "cctsdb": CatalogEntry(
        "CCTSDB",
        "https://github.com/csust7zhangjm/CCTSDB2021",
        directory_names=("cctsdb2021", "cctsdbmaster"),
        signature="/Chinese Traffic sign Dete",
        layouts=(PathLayout(f"(train_img|test_img|Chinese Traffic sign[^/]+)/{_FILE}"),),
        images=(15_734, 17_856),
        wrapper_pattern="(train|test)_img",
    ),
    "ucmerced": CatalogEntry(
        "UC Merced Land Use",
        "http://weegee.vision.ucmerced.edu/datasets/landuse.html",
        directory_names=("ucmercedlanduse",),
        signature="/UCMerced_LandUse/",
        layouts=(PathLayout(f"Images/{_IN_CLASS}"),),
        images=(2100,),
    ),
    "cropdisease": CatalogEntry(
        "CropDisease",
        "https://www.kaggle.com/saroz014/plant-disease",
        directory_names=("cropdiseases", "plantdisease", "plantvillage", "plantvillagedataset"),
        signature=r"/(train|color)/\w+___\w",
        layouts=(PathLayout(f"train/{_IN_CLASS}"), PathLayout(f"color/{_IN_CLASS}")),
        images=(43_456, 54_305),
        n_classes=38,
        excluded_pattern="/(grayscale|segmented)/",
    ),
    "eurosat": CatalogEntry(
        "EuroSAT",
        "https://github.com/phelber/EuroSAT (the RGB release)",
        directory_names=("eurosatrgb", "2750"),
        signature="/(2750|EuroSAT_RGB)/AnnualCrop/",
        layouts=(PathLayout(rf"{_IN_CLASS}\.jpg"),),
        images=(27_000,),
        n_classes=10,
    ),
    "isic": CatalogEntry(
        "ISIC 2018",
        "https://challenge.isic-archive.com/data/ (2018, task 3, training)",
        directory_names=("isic2018", "ham10000", "skincancermnistham10000"),
        signature="/(ISIC2018_Task3_Training_GroundTruth|HAM10000_metadata)",
        layouts=(
            TableLayout(
                "ISIC2018_Task3_Training_GroundTruth.csv", ("image", *_LESIONS), _parse_lesion_label
            ),
            TableLayout("HAM10000_metadata*", ("image_id", "dx"), str.upper),
            PathLayout(f"(?P<label>{'|'.join(_LESIONS)})/{_FILE}"),
        ),
        images=(10_015,),
        n_classes=7,
        required_files="ISIC2018_Task3_Training_GroundTruth.csv or HAM10000_metadata.csv",
        wrapper_pattern=r"HAM10000_images\w*|ISIC2018_Task\w+",
    ),
    "chestx": CatalogEntry(
        "ChestX",
        "https://www.kaggle.com/nih-chest-xrays/data",
        directory_names=("chestxray8", "chestxray14", "cxr8", "nihchestxrays"),
        signature="/Data_Entry_2017",
        layouts=(
            TableLayout(
                "Data_Entry_2017*.csv", ("Image Index", "Finding Labels"), _parse_single_finding
            ),
            PathLayout(f"(?P<label>{'|'.join(_FINDINGS)})/{_FILE}"),
        ),
        images=(25_848,),
        n_classes=7,
        required_files="Data_Entry_2017.csv",
        wrapper_pattern=r"images(_\d+)?",
    ),
    "facenir": CatalogEntry(
        "faceNIR",
        f"{_OTCBVS} (the CBSR NIR face dataset)",
        directory_names=("nirfacedataset",),
        signature="/NIR_face_dataset/",
        layouts=(PathLayout(r"(?P<label>[^/-]+)-[^/]+\.bmp"),),
        images=(3940,),
        n_classes=197,
    ),
    "fish": CatalogEntry(
        "Fish4Knowledge",
        "https://homepages.inf.ed.ac.uk/rbf/Fish4Knowledge/GROUNDTRUTH/RECOG/",
        directory_names=("fish4knowledge", "fishimage", "fishrecognitiongt"),
        signature=r"/fish_image/fish_\d\d/",
        layouts=(PathLayout(rf"(?P<label>fish_\d\d)/{_FILE}"),),
        images=(27_370,),
        n_classes=23,
        excluded_pattern=r"/mask_(image|\d\d)/",
    ),
    "colorectal": CatalogEntry(
        "Colorectal Histology",
        "https://zenodo.org/record/53169",
        directory_names=(
            "colorectalhistology",
            "colorectalhistologymnist",
            "kathertexture2016imagetiles5000",
        ),
        signature="/Kather_texture_2016_image_tiles_5000/",
        layouts=(PathLayout(rf"(?P<label>0[1-8]_[a-z]+)/{_FILE}"),),
        images=(5000,),
        n_classes=8,
        excluded_pattern="/Kather_texture_2016_larger_images",
    ),
    "avv": CatalogEntry(
        "AVV",
        f"{_OTCBVS} (the audio-visual vehicle dataset), sorted into class directories",
        directory_names=(),
        signature="",
        layouts=(),
        images=(),
        max_shots=1,
    ),
}
