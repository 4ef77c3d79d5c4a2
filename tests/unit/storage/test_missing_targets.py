import pytest

from issnet_jax.base.errors import UserError
from issnet_jax.storage.missing_targets import read_missing_targets


def test_read_missing_targets_corrupt_file_names_it(tmp_path):
    (tmp_path / "absent.json").write_text('{"format_version": 1, "absent": 3}')
    with pytest.raises(UserError, match=r"absent\.json is corrupt"):
        read_missing_targets(tmp_path)
