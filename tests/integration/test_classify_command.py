"""End-to-end tests of `issnet classify`."""

import csv
import shutil
from pathlib import Path

import pytest

from issnet_jax.main import main
from tests.support import inputs


@pytest.fixture(autouse=True)
def input_directories(tmp_path, monkeypatch):
    """support/ has three classes, and images/ two more of each, named CLASS-N.png."""
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    for path in list(inputs.write_class_directories(Path("support")).glob("*/[45].png")):
        path.rename(f"images/{path.parent.name}-{path.name}")


@pytest.fixture
def classify(tiny_model, capsys):
    def run_command(*flags, support="support", images="images", model=tiny_model, status=0):
        exit_status = main(
            ["classify", support, images, *([f"--model={model}"] if model else []), *flags]
        )
        output = "".join(capsys.readouterr())
        assert exit_status == status, output
        return output

    return run_command


def read_rows(path="predictions.csv"):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def list_copies():
    return sorted(str(path.relative_to("sorted")) for path in Path("sorted").glob("*/*"))


def test_classify_unreadable_image_is_reported_and_others_are_labeled(classify):
    Path("images/0-corrupt.jpg").write_text("no image")
    output = classify()
    assert "Cannot read images/0-corrupt.jpg" in output
    assert "Cross-validated on 12 examples: 100% balanced accuracy (95% interval 74 to" in output
    assert "Recall: class 0 100%, class 1 100%, class 2 100%." in output
    corrupt, *other_rows = read_rows()
    assert list(corrupt)[:3] == ["path", "label", "confidence"]
    assert (corrupt["label"], corrupt["problem"]) == ("", "empty, corrupt or not an image")
    assert [row["label"] for row in other_rows] == [f"class {n}" for n in (0, 0, 1, 1, 2, 2)]
    assert all(row["path"].startswith(f"images/{row['label']}-") for row in other_rows)


def test_classify_accepts_saved_classifier_and_corrected_csv_as_support(classify):
    classify("--save=saved", "--out=out/first.csv")
    classify("--out=out/second.csv", support="saved", model=None)
    assert read_rows("out/first.csv") == read_rows("out/second.csv")

    corrected = Path("out/first.csv").read_text().replace(",class 0,", ",renamed,")
    Path("out/first.csv").write_text(corrected)
    assert "Accuracy is unknown" in classify(support="out/first.csv", images="support/class 0")
    assert {row["label"] for row in read_rows()} == {"renamed"}


def test_classify_support_with_catalog_name_reads_class_directories(classify):
    Path("support").rename("chestx")
    assert "12 images of 3 classes" in classify(support="chestx")


def test_classify_identical_classes_warn_of_chance(classify):
    assert "no better than chance" not in classify()
    for name in ("a", "b"):
        shutil.copytree("support/class 0", f"identical/{name}")
    assert "no better than chance" in classify(support="identical")


def test_classify_unedited_csv_is_replaced_after_cache_deletion(classify, monkeypatch, tmp_path):
    classify()
    monkeypatch.setenv("ISSNET_CACHE", str(tmp_path / "empty cache"))
    classify(images="support")
    assert len(read_rows()) == 12


def test_classify_out_with_wrong_suffix_or_same_as_sheet_fails(classify):
    assert "p.json must end in .csv" in classify("--out=p.json", status=1)
    Path("page.html").symlink_to("predictions.csv")
    assert "are the same file" in classify("--sheet=page.html", status=1)


def test_classify_edited_csv_is_not_replaced(classify):
    classify()
    classify("--method=prototypes")
    edited = Path("predictions.csv").read_bytes().replace(b",class 0,", b",class 1,", 1)
    Path("predictions.csv").write_bytes(edited)
    assert "predictions.csv was edited" in classify(status=1)
    assert Path("predictions.csv").read_bytes() == edited


def test_sort_into_rerun_replaces_copies_unless_moved_manually(classify):
    Path("images/more").mkdir()
    shutil.copy("images/class 0-5.png", "images/more/class 0-4.png")
    classify("--sort-into=sorted")
    assert list_copies()[:3] == [f"class 0/class 0-{n}.png" for n in ("4 (2)", "4", "5")]
    assert len(list_copies()) == len(list(Path("images").rglob("*.png"))) == 7

    Path("support/class 0").rename("support/new")
    classify("--sort-into=sorted")
    assert {copy.partition("/")[0] for copy in list_copies()} == {"class 1", "class 2", "new"}

    Path("sorted/new/class 0-5.png").rename("sorted/class 1/class 0-5.png")
    expected_copies = list_copies()
    assert "class 0-5.png was added, moved or changed" in classify("--sort-into=sorted", status=1)
    assert list_copies() == expected_copies


def test_classify_special_characters_are_escaped_in_all_outputs(classify):
    names = {"class 0": "=1+1", "class 1": "<b>bold", "class 2": "../up"}
    lines = [f"{path},{names[path.parent.name]}" for path in Path("support").glob("*/*")]
    Path("labels.csv").write_text("\n".join(["path,label", *lines]))
    Path("images/class 0-4.png").rename("@<i>.png")
    classify("--sheet=sheet.html", "--sort-into=sorted", "@<i>.png", support="labels.csv")

    assert (read_rows()[-1]["path"], read_rows()[-1]["label"]) == ("./@<i>.png", "'=1+1")
    page = Path("sheet.html").read_text()
    assert "&lt;b&gt;bold" in page and "<b>" not in page and "<i>" not in page
    assert {copy.partition("/")[0] for copy in list_copies()} == {"=1+1", "<b>bold", "%2E.%2Fup"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": "empty"}, "empty holds no images"),
        ({"support": "empty"}, "empty holds no images"),
        ({"support": "support/class 0"}, "one directory of images per class, and at least two"),
        ({"support": "corrupt"}, "Cannot read corrupt/a/1.png"),
        ({"model": "runs/missing"}, "runs/missing is not a workdir"),
        ({"model": "empty"}, "empty holds no finished student"),
    ],
)
def test_classify_invalid_input_prints_one_line_and_writes_nothing(classify, arguments, message):
    Path("empty").mkdir()
    shutil.copytree("support", "corrupt")
    inputs.write_empty_files(Path("corrupt"), ["a/1.png"])
    last_line = classify(**arguments, status=1).splitlines()[-1]
    assert last_line.startswith("issnet: ") and message in last_line
    assert not Path("predictions.csv").exists()
