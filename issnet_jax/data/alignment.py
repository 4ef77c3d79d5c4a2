"""Aligns thumbnails that may show one scene after a flip, rotation, crop or change of exposure.

A search over a grid of transforms compares coarse structure. Gauss-Newton steps then refine the
best affine transform, and the fine detail decides: distinct images of a class share only the
former.
"""

import itertools

import numpy as np
from scipy import ndimage, sparse

THUMBNAIL_SIZE = 48

_HALF_WINDOW = 15.0  # pixels. Only the center is compared, since crops and rotations alter borders
# The standard deviations, in pixels, of the two Gaussians whose difference gives each band.
_COARSE_BAND, _FINE_BAND = (2.0, 4.0), (0.6, 1.2)
_SEARCH_DEGREES, _SEARCH_SCALES, _SEARCH_SHIFTS = (0, -12, 12), (1, 0.85, 1.18), (0, -3, 3)
_REFINEMENT_STEPS = 6


def _build_grid(side: int) -> np.ndarray:
    """Returns [3, side * side] homogeneous coordinates, relative to a thumbnail's center."""
    axis = np.linspace(-_HALF_WINDOW, _HALF_WINDOW, side)
    return np.array([(row, column, 1) for row in axis for column in axis], np.float32).T


def _build_search_transforms() -> np.ndarray:
    """Returns [transforms, 3, 3] affine matrices."""
    transforms = []
    for quarter_turns, mirror, degrees, scale, row_offset, column_offset in itertools.product(
        range(4), (1, -1), _SEARCH_DEGREES, _SEARCH_SCALES, _SEARCH_SHIFTS, _SEARCH_SHIFTS
    ):
        z = scale * np.exp(1j * np.radians(90 * quarter_turns + degrees))
        rows = (
            [z.real, -mirror * z.imag, row_offset],
            [z.imag, mirror * z.real, column_offset],
            [0, 0, 1],
        )
        transforms.append(rows)
    return np.array(transforms, np.float32)


def _build_sampler(points: np.ndarray, image_count: int = 1) -> sparse.csr_array:
    """Returns the bilinear interpolation at `points` of flattened thumbnails, as a matrix.

    `points` is [n, 3, m]. With an `image_count` of n, each image is sampled at its own points.
    """
    size = THUMBNAIL_SIZE
    points = (points[:, :2] + (size - 1) / 2).clip(0, size - 1.001)
    corners = points.astype(np.int32)
    row_offset, column_offset = (points - corners).astype(np.float32).swapaxes(0, 1)
    base_indices = corners[:, 0] * size + corners[:, 1] + size**2 * np.arange(image_count)[:, None]
    indices = base_indices[..., None] + [0, 1, size, size + 1]
    weights = np.stack(
        [a * b for a in (1 - row_offset, row_offset) for b in (1 - column_offset, column_offset)],
        -1,
    )
    arrays = weights.ravel(), indices.ravel(), np.arange(0, weights.size + 1, 4)
    return sparse.csr_array(arrays, (base_indices.size, image_count * size**2))


def _sample_images(images: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns [n, m] values of `images` at `points`, which is [n, 3, m] or [3, m]."""
    points = np.broadcast_to(points, (len(images), *points.shape[-2:]))
    return (_build_sampler(points, len(images)) @ images.ravel()).reshape(len(images), -1)


def _filter_band(thumbnails: np.ndarray, band: tuple[float, float]) -> np.ndarray:
    sharp, blurred = (
        ndimage.gaussian_filter(thumbnails, sigma, output=np.float32, axes=(1, 2)) for sigma in band
    )
    return sharp - blurred


def _standardize_rows(values: np.ndarray) -> np.ndarray:
    """Returns `values` with rows of zero mean and unit length. A constant row stays near zero."""
    values = values - values.mean(-1, keepdims=True)
    return values / np.sqrt(np.square(values).sum(-1, keepdims=True) + 0.1)


class Aligner:
    """Compares `thumbnails`, which are gray and [n, THUMBNAIL_SIZE, THUMBNAIL_SIZE]."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        self._coarse = _filter_band(thumbnails, _COARSE_BAND)
        self._fine = _filter_band(thumbnails, _FINE_BAND)
        self._transforms, grid = _build_search_transforms(), _build_grid(8)
        self._search_sampler = _build_sampler(self._transforms @ grid)
        self._templates = _standardize_rows(_sample_images(self._coarse, grid))

    def search_transforms(
        self, index: int, other_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the best coarse correlation of image `index` with each of `other_indices`.

        The second result holds the [3, 3] transform of each.
        """
        warped = self._search_sampler @ self._coarse[index].ravel()
        warped = _standardize_rows(warped.reshape(len(self._transforms), -1))
        correlations = self._templates[other_indices] @ warped.T
        return correlations.max(1), self._transforms[correlations.argmax(1)]

    def measure_mismatch(self, pairs: np.ndarray, transforms: np.ndarray) -> np.ndarray:
        """Returns 1 minus the correlation of the fine detail of each of `pairs`, once aligned.

        Args:
            pairs: [n, 2] indices, as `index` and `other_indices` of `search_transforms`.
            transforms: [n, 3, 3] initial transforms from that search.
        """
        for band, side in ((self._coarse, 12), (self._fine, 24)):
            moving, fixed, grid = band[pairs[:, 0]], band[pairs[:, 1]], _build_grid(side)
            template = _standardize_rows(_sample_images(fixed, grid))
            transforms = _refine_transforms(moving, template, grid, transforms)
        aligned = _standardize_rows(_sample_images(moving, transforms @ grid))
        return 1 - (aligned * template).sum(1)


def _refine_transforms(
    images: np.ndarray, templates: np.ndarray, grid: np.ndarray, transforms: np.ndarray
) -> np.ndarray:
    """Returns `transforms` after inverse compositional steps (Baker and Matthews, 2004).

    Each step brings `images`, sampled at `transforms @ grid`, closer to `templates`.
    """
    count, side = len(images), int(grid.shape[1] ** 0.5)
    spacing = 2 * _HALF_WINDOW / (side - 1)
    gradients = np.stack(np.gradient(templates.reshape(count, side, side), spacing, axis=(1, 2)), 1)
    jacobian = (gradients.reshape(count, 2, 1, -1) * grid).reshape(count, 6, -1)
    solver = np.linalg.inv(jacobian @ jacobian.mT + 1e-3 * np.eye(6, dtype=np.float32)) @ jacobian
    for _ in range(_REFINEMENT_STEPS):
        errors = _standardize_rows(_sample_images(images, transforms @ grid)) - templates
        steps = (solver @ errors[..., None]).reshape(count, 2, 3)
        transforms = transforms - transforms[..., :2] @ steps
    return transforms
