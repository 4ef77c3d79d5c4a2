"""`--save` and `--sort-into` never replace, shadow or restore a user's files."""

import shutil
from pathlib import Path

import pytest

from issnet_jax.classification import sorted_copies
from issnet_jax.classification.output_paths import is_saved_support
from issnet_jax.classification.predictions import Prediction
from issnet_jax.data.image_inputs import find_images
from issnet_jax.main import main
from tests.support import inputs
from tests.support.runs import list_modification_times

SORTED = Path("sorted")


@pytest.fixture(autouse=True)
def predictions(tmp_path, monkeypatch):
    """Creates support/ and images/, and sorts the four images into sorted/."""
    monkeypatch.chdir(tmp_path)
    inputs.write_class_directories(Path("support"), classes=2, images=2)
    images, _ = find_images([inputs.write_class_directories(Path("images"), classes=2, images=2)])
    predictions = [Prediction(image, Path(image.name).parent.name) for image in images]
    sorted_copies.write_sorted_copies(SORTED, predictions)
    return predictions


def list_copies():
    return sorted(path.relative_to(SORTED).as_posix() for path in SORTED.glob("*/*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("support images --save=support", "would shadow the class directories"),
        ("support images --save=foreign", "issnet did not write foreign/classifier.safetensors"),
        ("sorted images --sort-into=sorted", "include the input sorted"),
        ("link images --sort-into=sorted", "include the input link"),
        ("labels.csv images --sort-into=sorted", "include the input"),
        ("support sorted --sort-into=sorted", "include the input sorted"),
        ("support images --sort-into=support/new", "inside SUPPORT"),
        ("labels.csv images --out=labels.csv", "--out=labels.csv: it is SUPPORT"),
        ("support images --save=labels.csv", "--save=labels.csv: it is a file"),
        ("support images --sort-into=sorted --out=sorted/a.csv", "holds only copies"),
    ],
)
def test_classify_colliding_output_fails_before_model_is_opened(arguments, message, capsys):
    Path("link").symlink_to(SORTED)
    Path("foreign").mkdir()
    Path("foreign/classifier.safetensors").write_text("the weights of another program")
    rows = [f"{path},{path.parent.name}" for path in SORTED.glob("*/*")]
    Path("labels.csv").write_text("\n".join(["path,label", *rows]))
    expected_times = list_modification_times(Path())
    assert main(["classify", *arguments.split(), "--model=missing"]) == 1
    assert message in capsys.readouterr().err
    assert list_modification_times(Path()) == expected_times


def test_is_saved_support_beside_class_directories_is_ambiguous(tiny_model, capsys):
    Path("support/classifier.safetensors").write_text("the weights of another program")
    assert not is_saved_support(Path("support"))
    for directory in (".", "support"):
        shutil.copy(tiny_model / "classifier.safetensors", directory)
    assert is_saved_support(Path()) and is_saved_support(Path("support/classifier.safetensors"))
    assert main(["classify", "support", "images"]) == 1
    assert "both class directories and a saved classifier" in capsys.readouterr().err


def test_write_sorted_copies_deleted_copy_is_omitted_until_directory_is_emptied(predictions):
    all_copies = list_copies()
    (SORTED / all_copies[0]).unlink()
    sorted_copies.write_sorted_copies(SORTED, predictions[2:])
    sorted_copies.write_sorted_copies(SORTED, predictions)
    assert list_copies() == all_copies[1:]
    for directory in SORTED.glob("*/"):
        shutil.rmtree(directory)
    sorted_copies.write_sorted_copies(SORTED, predictions)
    assert list_copies() == all_copies


def test_write_sorted_copies_interruption_does_not_count_as_deletion(predictions, monkeypatch):
    all_copies = list_copies()
    (SORTED / all_copies[0]).unlink()

    def raise_interrupt(progress):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sorted_copies.Progress, "advance", raise_interrupt)
        sorted_copies.write_sorted_copies(SORTED, predictions)
    sorted_copies.write_sorted_copies(SORTED, predictions)
    assert list_copies() == all_copies[1:]
