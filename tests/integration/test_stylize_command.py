"""`issnet stylize` with a trained teacher."""

import numpy as np
from numpy.testing import assert_allclose

from issnet_jax import read_image
from issnet_jax.main import main
from issnet_jax.reporting.grid import render_style_grid
from issnet_jax.stages.frozen_teacher import FrozenTeacher
from issnet_jax.storage.model_loading import open_teacher


def test_stylize_writes_grid_of_each_image_in_each_style(finished, tiny_root, tmp_path):
    content, styles = tiny_root / "source/class 0/0.png", tiny_root / "styles/warm"
    flags = [f"--model={finished}", f"--out={tmp_path}/grid.png"]
    assert main(["stylize", str(content), str(styles), *flags]) == 0

    trained_teacher = open_teacher(finished)
    teacher = FrozenTeacher(trained_teacher.model, trained_teacher.variables, 36)
    content = read_image(content, 36)[None]
    styles = np.stack([read_image(path, 36) for path in sorted(styles.rglob("*.png"))])
    stylized = teacher.stylize(content.repeat(3, 0), teacher.encode_styles(styles))
    expected = np.array(render_style_grid(content, styles, stylized[None]), int)
    assert_allclose(read_image(tmp_path / "grid.png"), expected, atol=1)
