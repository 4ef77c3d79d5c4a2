import os
import random

import pytest

from issnet_jax.base.csv_files import escape_formula, read_columns
from issnet_jax.base.errors import UserError
from issnet_jax.classification.predictions import Prediction, write_predictions
from issnet_jax.data.image_inputs import wrap_images
from tests.support import inputs

EXPECTED = {"img/a 1.jpg": "007", "img/é.PNG": "1.0", "b.tif": "NA"}
VALID_CSV = "path,label\nimg/a 1.jpg,007\nimg/é.PNG,1.0\nb.tif,NA\n"


def read_label_file(directory, content):
    inputs.write_empty_files(directory, EXPECTED)
    (directory / "labels.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return inputs.open_dataset(directory / "labels.csv")


VARIANTS = {
    "plain": VALID_CSV,
    "semicolons": VALID_CSV.replace(",", ";"),
    "tabs": VALID_CSV.replace(",", "\t"),
    "byte-order mark": "\ufeff" + VALID_CSV,
    "CRLF": VALID_CSV.replace("\n", "\r\n"),
    "header case": VALID_CSV.replace("path,label", " File Name , CLASS"),
    "blank rows": VALID_CSV.replace("\n", "\n\n,\n"),
    "title": "My labels, second try; 2024\n\n" + VALID_CSV,
    "backslashes": VALID_CSV.replace("img/", ".\\img\\"),
    "path case": VALID_CSV.replace("img/a 1.jpg", "IMG/A 1.JPG"),
    "decomposed accents": VALID_CSV.replace("é", "e\u0301"),
    "no extensions": VALID_CSV.replace(".jpg", "").replace(".tif", ""),
    "repeated row": VALID_CSV + "b.tif,NA\n",
    "other columns": 'n,label,path\n1,007,img/a 1.jpg\n"2,\n2",1.0,"img/é.PNG"\n3,NA,b.tif,,\n',
    "combined": "\ufeffLabels;\r\n;\r\n"
    + VALID_CSV.replace(",", ";").replace("\n", "\r\n").replace("/", "\\").replace("path", "Path"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_label_file_spreadsheet_variants_give_same_dataset(tmp_path, variant):
    dataset = read_label_file(tmp_path, VARIANTS[variant])
    assert (dataset.name, dataset.file_classes) == ("labels", EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALID_CSV.encode("cp1252"), "not UTF-8"),
        (VALID_CSV.encode("utf-16"), "not UTF-8"),
        (VALID_CSV.partition("\n")[2], "needs a header row with the columns path and label"),
        ("", "needs a header row"),
        ("path,label\n", "no row with both"),
        (VALID_CSV.replace("label", "label,Label"), "two columns named label"),
        (VALID_CSV + "b.tif,007\n", "b.tif is 'NA' on line 4, '007' on line 5"),
        (VALID_CSV + "c.tif,na\n", "differ only in case"),
        (VALID_CSV + "c.tif,NA.\n", "differ only in case"),
        (VALID_CSV + "c.tif,cats, large\n", "line 5, has more cells"),
        (VALID_CSV.replace("007", '"007'), "unclosed quote"),
        ("path,label\nC:\\photos\\a.jpg,x\n", "relative to the CSV's directory"),
        (VALID_CSV.replace("NA", "-1"), "-1 usually means unlabeled"),
        (VALID_CSV.replace("NA", "2.75"), "continuous values, such as 2.75"),
        ("path,label,second_label,confirmed\nb.tif,x,y,?\n", "line 2: confirmed is '.'"),
        ("path,label\nb.tif,x\n", "two classes or more, and has only x"),
    ],
)
def test_read_label_file_invalid_content_raises_user_error(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_label_file(tmp_path, content)


@pytest.mark.parametrize("label", ["", "no_label", "Unlabeled"])
def test_read_label_file_keeps_absolute_path_and_skips_unlabeled_row(tmp_path, label):
    dataset = read_label_file(
        tmp_path, VALID_CSV.replace("b.tif", f"{tmp_path}/b.tif") + f"later.png,{label}\n"
    )
    assert dataset.file_classes[f"{tmp_path}/b.tif"] == "NA"
    assert dataset.skipped == ((f"{tmp_path}/later.png", "its row has no label"),)


def test_escape_formula_any_text_round_trips(tmp_path):
    rng = random.Random(0)
    cells = ["".join(rng.choices("'=+-@a1", k=rng.randint(1, 4))) for _ in range(200)]
    (tmp_path / "t.csv").write_text("\n".join(["name", *map(escape_formula, cells)]))
    assert not any(escape_formula(cell)[0] in "=+-@" for cell in cells)
    assert [row[0] for _, row in read_columns(tmp_path / "t.csv", ["name"])] == cells


@pytest.mark.parametrize("labels", [["-1", "1", "1", "1"], ["0.5", "0.5", "1.5", "1.5"]])
def test_read_label_file_signs_and_fractional_grades_are_classes(tmp_path, labels):
    rows = [f"{file},{label}" for file, label in zip([*EXPECTED, "c.png"], labels, strict=True)]
    assert read_label_file(tmp_path, "\n".join(["path,label", *rows])).classes == sorted(
        set(labels)
    )


@pytest.mark.parametrize(
    ("header", "rows", "expected_indices"),
    [
        ("predicted_label,confirmed", ["a,a,", "a,a,X", "a,b,", "b,b,no", "b,,"], {0, 3}),
        ("predicted_label,confirmed", ["new,a,", "new,a,", "other,b,", "b,b,"], {0, 1, 3}),
        ("confidence,second_label", ["a,0.9,b", "b,0.6,b"], {0}),
        ("confirmed", ["a,", "b,maybe"], set()),
    ],
    ids=["changed, confirmed or added", "renamed", "no predicted_label", "not predictions"],
)
def test_read_label_file_unreviewed_predictions_are_unchecked(
    tmp_path, header, rows, expected_indices
):
    inputs.write_empty_files(tmp_path, [f"{index}.png" for index in range(len(rows))])
    lines = [f"path,label,{header}", *(f"{index}.png,{row}" for index, row in enumerate(rows))]
    assert read_label_file(tmp_path, "\n".join(lines)).unchecked_files == {
        f"{i}.png" for i in expected_indices
    }


def test_read_label_file_predictions_with_unusual_names_round_trip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [" lead.png", os.fsdecode(b"caf\xe9.png"), "a\\b.png", "two\nlines.png", "a%5B.png"]
    inputs.write_empty_files(tmp_path, names)
    predictions = [Prediction(image, "ab"[i % 2]) for i, image in enumerate(wrap_images(names))]
    write_predictions(tmp_path / "p.csv", predictions)
    dataset = inputs.open_dataset(tmp_path / "p.csv")
    assert set(dataset.files) == dataset.unchecked_files == set(names)
