import numpy as np
import pytest
from scipy import ndimage

from cbir_node.imaging.patches import sample_around, sample_boxes
from cbir_node.imaging.volume import Grid, Volume

SHAPES = [(9, 12, 31), (1, 5, 4), (6, 7, 1)]


def _linear(values, indices):
    return ndimage.map_coordinates(values, indices, order=1, mode="nearest")


@pytest.mark.parametrize("shape", SHAPES)
def test_turned_patterns_are_sampled_as_by_scipy(shape):
    random = np.random.default_rng(1)
    grid = Grid.axial(shape, (2.5, 0.7, 0.8), (-3, 4, 10))
    volume = Volume(random.random(shape, np.float32), grid.index_to_patient_mm)
    centers_mm, axes_mm = random.uniform(*grid.bounds_mm, (5, 3)), random.normal(0, 3, (5, 3, 3))
    offsets = random.uniform(-1, 1, (3, 40)).astype(np.float32)
    indices = grid.to_index(centers_mm[:, None] + (axes_mm @ offsets).swapaxes(1, 2))
    expected = _linear(volume.values, np.moveaxis(indices, 2, 0))
    np.testing.assert_allclose(sample_around(volume, centers_mm, axes_mm, offsets), expected, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_lattices_along_the_axes_are_sampled_as_by_scipy(shape):
    random = np.random.default_rng(2)
    values = random.random(shape, np.float32)
    axes = [random.uniform(-2, size + 1, (4, count)) for size, count in zip(shape, (3, 5, 6), strict=True)]
    expected = [_linear(values, np.meshgrid(*own, indexing="ij")) for own in zip(*axes, strict=True)]
    np.testing.assert_allclose(sample_boxes(values, *axes), expected, atol=1e-5)
