"""The file of a saved classifier: its checksum, and which files it may replace."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from issnet_jax.base.errors import UserError
from issnet_jax.storage.saved_classifier import CLASSIFIER_FILE, read_classifier, write_classifier


@pytest.fixture
def saved_path(tiny_model, tmp_path):
    return Path(shutil.copy(tiny_model / CLASSIFIER_FILE, tmp_path))


def remove_checksum(path):
    with safe_open(path, "numpy") as file:
        record = json.loads(file.metadata()["issnet"])
    del record["crc32"]
    save_file(load_file(path), path, {"issnet": json.dumps(record)})


def zero_second_half(content):
    return content[: len(content) // 2].ljust(len(content), b"\0")


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize(
    "corrupt",
    [
        zero_second_half,
        lambda content: content[:-1],
        lambda content: content.replace(b'"examples"', b'"exbmples"'),
        lambda content: content.replace(b"classes", b"clbsses"),
        lambda content: content.replace(b"stem/kernel", b"stbm/kernel"),
        lambda content: content.replace(b"architecture", b"architectura"),
    ],
)
def test_read_classifier_corrupt_file_raises_user_error(saved_path, has_checksum, corrupt):
    if not has_checksum:
        remove_checksum(saved_path)
    saved_path.write_bytes(corrupt(saved_path.read_bytes()))
    with pytest.raises(UserError, match=CLASSIFIER_FILE):
        read_classifier(saved_path)


def test_read_classifier_changed_array_or_record_reports_checksum_mismatch(saved_path):
    content = saved_path.read_bytes()
    flipped_bit = content[:-1] + bytes([content[-1] ^ 1])
    for corrupt_content in (flipped_bit, content.replace(b"[0, 1]", b"[1, 0]")):
        saved_path.write_bytes(corrupt_content)
        with pytest.raises(UserError, match="checksum mismatch"):
            read_classifier(saved_path)


def test_write_classifier_truncated_own_file_replaces_it(saved_path):
    saved, content = read_classifier(saved_path), saved_path.read_bytes()
    saved_path.write_bytes(content[: len(content) // 2])
    write_classifier(saved_path.parent, saved)
    assert read_classifier(saved_path).record == saved.record


def test_write_classifier_foreign_file_raises_and_keeps_it(saved_path):
    saved = read_classifier(saved_path)
    save_file({"issnet": np.ones(3)}, saved_path, {"format": "pt"})
    with pytest.raises(UserError, match="issnet did not write"):
        write_classifier(saved_path.parent, saved)
    assert list(load_file(saved_path)) == ["issnet"]
