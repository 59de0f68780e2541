from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cbir_node.analyses.nodule.patches import LESION
from cbir_node.analyses.nodule.rays import cast_rays, circle, running_minimum
from cbir_node.analyses.nodule.roundness import roundest_points
from cbir_node.imaging.volume import Grid, Volume
from training.nodule.learning import Batch, angle_bands, learn, loss, random_network


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    batch = Batch(*(rng.uniform(size=shape) for shape in [(8, 3, 5), (3, 2), (3, 2), (8, 3, 4), (3, 1)]))
    return random_network(batch, angle_bands(circle(8), [(1, 50), (51, 180)]), 6, rng), batch


def test_fitting_lowers_the_loss_in_every_layer_and_repeats_exactly(problem):
    network, batch = problem
    batch = replace(batch, whole=batch.whole.round(), inside=batch.inside.round())
    fitted, again = (learn(network, lambda: batch, 40) for _ in range(2))
    assert loss(fitted, batch) < 0.9 * loss(network, batch)
    for name, array in fitted.arrays.items():
        assert np.array_equal(array, again.arrays[name])
        assert np.allclose(array, network.arrays[name]) == (name == "bands")


def test_turning_or_mirroring_changes_nothing(problem):
    network, batch = problem
    assert np.allclose(network(np.roll(batch.rays[::-1], 3, axis=0)).whole, network(batch.rays).whole)


def test_rays_match_scipy_on_a_flipped_grid():
    rng = np.random.default_rng(0)
    matrix = Grid.axial((1, 1, 1), (2.5, 0.7, 0.9), (3, 4, 5)).index_to_patient_mm
    volume = Volume(rng.normal(size=(6, 20, 20)).astype("f4"), matrix).cropped((slice(None, None, -1),) * 3)
    centers, radii = rng.uniform(6, 16, (4, 3)), np.linspace(0, 15, 9, dtype="f4")
    directions = Rotation.random(12, rng=rng).apply([1, 0, 0])
    points = centers[:, None] + directions[:, None, None] * radii[:, None]
    indices = np.moveaxis(volume.grid.to_index(points), -1, 0)
    rays = cast_rays(volume, centers, directions, radii)
    assert np.allclose(
        rays, ndimage.map_coordinates(volume.values, indices, order=1, mode="nearest"), atol=1e-4
    )
    assert np.array_equal(running_minimum(rays), np.minimum.accumulate(rays, axis=-1))


@pytest.mark.parametrize("is_turned", [True, False])
@pytest.mark.parametrize("shape", [(6, 20, 20), (1, 9, 7)])
def test_patches_match_scipy_also_beyond_the_edge(shape, is_turned):
    rng = np.random.default_rng(0)
    matrix = Grid.axial(shape, (2.5, 0.7, 0.9), (3, 4, 5)).index_to_patient_mm
    volume = Volume(rng.integers(-1000, 1000, shape, dtype="i2"), matrix)
    center, turn = (
        rng.uniform(5, 10, 3),
        Rotation.random(rng=rng).as_matrix() if is_turned else np.diag([1, -1, 1]),
    )
    offsets = np.stack(np.meshgrid(LESION.heights, LESION.widths, LESION.widths, indexing="ij")[::-1], -1)
    indices = np.moveaxis(volume.grid.to_index(center + LESION.half_width_mm(4) * offsets @ turn.T), -1, 0)
    expected = ndimage.map_coordinates(volume.values.astype(float), indices, order=1, mode="nearest")
    assert np.allclose(LESION.sample(volume, center[None], 4, turn)[0], expected, atol=0.05)


def test_the_roundest_points_are_the_peaks_of_the_smallest_eigenvalue():
    values = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 100, (12, 14, 16)), 1).astype("f4")
    hessian = np.array([np.gradient(slope) for slope in np.gradient(values)])
    for axis in range(3):
        hessian[axis, axis] = ndimage.correlate1d(values, [1, -2, 1], axis)
    smallest = np.linalg.eigvalsh(-np.moveaxis(hessian, (0, 1), (-2, -1)))[..., 0]
    smallest = np.pad(smallest[1:-1, 1:-1, 1:-1], 1)
    is_peak = (smallest > 2) & (smallest == ndimage.maximum_filter(smallest, 3))
    indices, strengths = roundest_points(values, np.float32(2), 0, len(values))
    assert len(strengths) > 5 and strengths == pytest.approx(smallest[is_peak], rel=1e-3)
    assert np.abs(indices - np.argwhere(is_peak)).max() < 1
