import shutil
from pathlib import Path

import pytest

from issnet_jax.base.errors import UserError
from issnet_jax.storage.results import read_results
from tests.support.corruption import replace_text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"weights"', '"weighta"', r"\[0\].weights is missing"),
        ('"episodes": [', '"episodes": [null, ', "invalid value None"),
        ('"episodes": [', '"episodes": [1', "not the mean"),
        ('"settings": {}', '"settings": []', "settings has the invalid value"),
        ("[", "", "as JSON"),
    ],
)
def test_read_results_corrupt_file_names_field_and_remedy(finished, tmp_path, old, new, message):
    path = Path(shutil.copy(finished / "results.json", tmp_path))
    replace_text(path, old, new)
    with pytest.raises(UserError, match=f"results.json.*{message}.*Delete it"):
        read_results(path)
