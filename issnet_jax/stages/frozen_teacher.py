"""Batched inference with a teacher whose variables are fixed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.stages import Lowered

from issnet_jax.augment import convert_to_uint8, preprocess_images
from issnet_jax.data.image_cache import ArraySource
from issnet_jax.models.layers import Variables
from issnet_jax.models.teacher import Style, Teacher, compute_color_moments, transfer_colors
from issnet_jax.runtime.compilation import compile_async, describe_arrays
from issnet_jax.runtime.workers import map_indices
from issnet_jax.tuning import COMPILER_OPTIONS, plan_image_workers


def select_indices(tree: Any, indices: np.ndarray) -> Any:
    """Returns `tree` with each array indexed by `indices` on its first axis."""
    return jax.tree.map(lambda array: array[indices], tree)


def _stylize_to_uint8(teacher: Teacher, content: Array, style: Style) -> Array:
    return convert_to_uint8(teacher.stylize(content, style))


def _encode_colors(teacher: Teacher, images: Array) -> Style:
    return (compute_color_moments(images),)


def _transfer_colors_to_uint8(teacher: Teacher, content: Array, style: Style) -> Array:
    return convert_to_uint8(transfer_colors(content, style[0], teacher.min_contrast))


@functools.partial(jax.jit, static_argnums=(0, 1, 2), compiler_options=COMPILER_OPTIONS)
def _apply_teacher(
    model: Teacher,
    method: Callable[..., Any],
    image_size: int,
    variables: Variables,
    images: Array,
    *style: Style,
) -> Any:
    return model.apply(variables, preprocess_images(images, image_size), *style, method=method)


@dataclasses.dataclass(frozen=True)
class FrozenTeacher:
    """Applies `model` at `image_size` to uint8 images, [n, height, width, 3].

    Its methods return NumPy arrays. The arrays of a `Style` have one row per image. With
    `is_color_only`, a style is only the pixels' moments, and no network is applied.
    """

    model: Teacher
    variables: Variables
    image_size: int
    is_color_only: bool = False

    def encode_styles(self, images: ArraySource) -> Style:
        """Returns the style statistics of each of `images`."""
        method = _encode_colors if self.is_color_only else Teacher.encode_style
        return self._map_method(method, images)

    def stylize(self, images: ArraySource, styles: Style) -> np.ndarray:
        """Returns each of `images` in the corresponding row of `styles`, as uint8."""
        method = _transfer_colors_to_uint8 if self.is_color_only else _stylize_to_uint8
        return self._map_method(method, images, styles)

    def stylize_grid(self, images: np.ndarray, styles: np.ndarray) -> np.ndarray:
        """Returns each of `images` in the style of each image of `styles`.

        The result is uint8, [image count, style count, image_size, image_size, 3].
        """
        image_indices, style_indices = np.indices((len(images), len(styles))).reshape(2, -1)
        encoded_styles = select_indices(self.encode_styles(styles), style_indices)
        stylized = self.stylize(images[image_indices], encoded_styles)
        return stylized.reshape(len(images), len(styles), *stylized.shape[1:])

    def classify(self, images: ArraySource, styles: Style | None = None) -> np.ndarray:
        """Returns the logits of `images`, [n, class count], stylized with `styles` if given."""
        return self._map_method(Teacher.classify, images, styles)

    def precompile(self, stored_size: int) -> None:
        """Starts compiling each method for images of `stored_size`. `variables` may be shapes."""
        devices, batch_size = plan_image_workers(self.image_size)
        variables = describe_arrays(
            self.variables, jax.sharding.make_single_device_sharding(devices[0])
        )
        images = jax.ShapeDtypeStruct((batch_size, stored_size, stored_size, 3), np.uint8)

        def lower_method(method: Callable[..., Any], *style: Style | None) -> Lowered:
            return _apply_teacher.lower(
                self.model, method, self.image_size, variables, images, *style
            )

        style = describe_arrays(lower_method(Teacher.encode_style).out_info)
        compile_async(lambda: lower_method(Teacher.encode_style))
        compile_async(lambda: lower_method(_stylize_to_uint8, style))
        compile_async(lambda: lower_method(Teacher.classify, None))
        compile_async(lambda: lower_method(Teacher.classify, style))

    def _map_method(self, method: Callable[..., Any], *inputs: Any) -> Any:
        def apply_batch(variables: Variables, indices: np.ndarray) -> Any:
            return _apply_teacher(
                self.model, method, self.image_size, variables, *select_indices(inputs, indices)
            )

        return map_indices(
            apply_batch, self.variables, len(inputs[0]), plan_image_workers(self.image_size)
        )
