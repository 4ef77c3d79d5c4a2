import numpy as np

from issnet_jax.reporting.grid import render_style_grid


def make_uniform_images(values):
    return np.array(values, np.uint8)[..., None, None, None] * np.ones((96, 96, 3), np.uint8)


def test_render_style_grid_has_styles_in_columns_and_content_in_rows():
    grid = render_style_grid(
        make_uniform_images([1, 2]),
        make_uniform_images([10, 20, 30]),
        make_uniform_images([[11, 21, 31], [12, 22, 32]]),
    )
    cell_centers = np.array(grid)[50::100, 50::100, 0]
    assert cell_centers.tolist() == [[255, 10, 20, 30], [1, 11, 21, 31], [2, 12, 22, 32]]
