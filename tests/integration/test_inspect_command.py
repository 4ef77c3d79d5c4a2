import json
import shutil

from issnet_jax.main import main
from tests.support import inputs


def test_inspect_json_accounts_for_every_file(tmp_path, capsys):
    directory = inputs.write_empty_files(
        inputs.write_class_directories(tmp_path / "set"), ["class 1/bad.jpg", "notes.txt"]
    )
    (directory / "class 0").rename(directory / "<b>&")
    assert main(["inspect", str(directory), "--json", f"--sheet={tmp_path}/sheet.html"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["images"], report["classes"]) == (18, {"<b>&": 6, "class 1": 6, "class 2": 6})
    assert report["skipped"] == [
        {"path": f"{directory}/class 1/bad.jpg", "reason": "empty, corrupt or not an image"},
        {"path": f"{directory}/notes.txt", "reason": "not named as an image"},
    ]
    page = (tmp_path / "sheet.html").read_text()
    assert (page.count("<img"), "<b>" in page, "&lt;b&gt;&amp; (6)" in page) == (18, False, True)


def test_inspect_json_lists_copies(tmp_path, capsys):
    directory = inputs.write_class_directories(tmp_path / "set")
    paths = [f"{directory}/class 0/1.png", f"{directory}/class 2/copy.png"]
    shutil.copy(*paths)
    assert main(["inspect", str(directory), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["copies"] == [paths]
    assert report["notes"][-1].startswith(f"In two classes: {paths[0]} (class 0) and {paths[1]}")


def test_inspect_flat_directory_is_style_domain(tiny_root, capsys):
    assert main(["inspect", "warm", f"--root={tiny_root}"]) == 0
    output = capsys.readouterr().out
    assert "warm: 3 images in" in output
    assert "usable only as a style domain" in output


def test_inspect_sheet_does_not_replace_foreign_file(tiny_root, tmp_path, capsys):
    (tmp_path / "index.html").write_text("user content")
    assert main(["inspect", f"{tiny_root}/source", f"--sheet={tmp_path}/index.html"]) == 1
    assert "index.html was edited, or issnet did not write it" in capsys.readouterr().err
    assert (tmp_path / "index.html").read_text() == "user content"
