import pytest

from issnet_jax.base.errors import UserError
from issnet_jax.storage.ownership import validate_workdir_ownership

USER_JSON = '{"mine": 1}'


def test_validate_workdir_ownership_started_workdir_names_only_foreign_file(workdir):
    (workdir / "versions.json").write_text('{"format_ver')  # corrupt, and rewritten by a run
    (workdir / "config.json").write_text(USER_JSON)
    with pytest.raises(UserError, match=r"did not write: config\.json\. Move"):
        validate_workdir_ownership(workdir)
