import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cbir_node.errors import NotEligible
from cbir_node.imaging.registration import align
from cbir_node.imaging.smoothing import gaussian, smoothed
from cbir_node.imaging.volume import Grid, Volume, transform_points
from cbir_node.imaging.warping import Level, Warp, deform

GRID = Grid.axial((40, 44, 48), 2, (100, -50, 300))
INNER = np.s_[8:-8, 8:-8, 8:-8]


def texture(seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(GRID.shape), 2.5)
    return Volume((1 + 0.3 * values / values.std()).astype(np.float32), GRID.index_to_patient_mm)


def inner_mask():
    mask = np.zeros(GRID.shape, bool)
    mask[INNER] = True
    return Volume(mask, GRID.index_to_patient_mm)


@given(st.tuples(*[st.floats(0.3, 2)] * 3))
def test_gaussian_matches_scipy_away_from_the_edges(sigma):
    values = np.random.default_rng(1).random((33, 50, 36), np.float32)
    expected = ndimage.gaussian_filter(values, sigma)
    np.testing.assert_allclose(gaussian(values, sigma)[INNER], expected[INNER], atol=1e-3)


def test_thinned_voxels_stay_where_they_are():
    whole, thinned = smoothed(texture(), 3), smoothed(texture(), 3, (1, 2, 3))
    assert thinned.values == pytest.approx(whole.values[:, ::2, ::3], abs=1e-5)
    assert thinned.grid.to_patient((5, 5, 5)) == pytest.approx(whole.grid.to_patient((5, 10, 15)))


@pytest.mark.parametrize(("dtype", "order"), [(np.float32, 1), (np.uint8, 0)])
def test_a_warp_samples_as_scipy_does(dtype, order):
    rng = np.random.default_rng(2)
    moving = Volume((200 * rng.random(GRID.shape)).astype(dtype), GRID.index_to_patient_mm)
    shift = rng.uniform(-3, 3, (3, *GRID.shape)).astype(np.float32)
    expected = ndimage.map_coordinates(moving.values, np.indices(GRID.shape) + shift, order=order)
    assert Warp(GRID, shift).pull(moving).values[INNER] == pytest.approx(expected[INNER], abs=1e-2)


@pytest.mark.parametrize(
    ("freedom", "metric", "sizes"),
    [("rigid", "correlation", (1, 1, 1)), ("affine", "mutual information", (1.05, 0.96, 1))],
)
def test_a_planted_transform_is_recovered(freedom, metric, sizes):
    center_mm, truth = GRID.bounds_mm.mean(axis=0), np.eye(4)
    truth[:3, :3] = Rotation.from_euler("xyz", (4, -3, 5), degrees=True).as_matrix() * sizes
    truth[:3, 3] = center_mm + np.array([2, -3, 1]) - truth[:3, :3] @ center_mm
    moving = texture().moved(truth) if freedom == "rigid" else Warp.none(GRID).pull(texture().moved(truth))
    found = align(texture(), inner_mask(), moving, np.eye(4), freedom=freedom, metric=metric)
    points_mm = GRID.to_patient(np.argwhere(inner_mask().values))
    assert np.abs(transform_points(found, points_mm) - transform_points(truth, points_mm)).max() < 0.5


def test_images_that_do_not_overlap_are_refused():
    away = np.eye(4)
    away[0, 3] = 500
    with pytest.raises(NotEligible, match="do not overlap"):
        align(texture(), inner_mask(), texture(), away, freedom="rigid", metric="mutual information")


def test_a_planted_warp_is_recovered_under_an_uneven_coil():
    z, y, x = np.indices(GRID.shape)
    truth = Warp(GRID, 1.5 * np.stack([np.sin(x / 9), np.cos(z / 8), np.sin(y / 10)]).astype(np.float32))
    fixed = truth.pull(texture())
    fixed = fixed.with_values(fixed.values * (0.7 + x / 80).astype(np.float32))
    found = deform(fixed, texture(), [Level(2, 20, 8, 6, 2), Level(1, 15, 5, 4, 1)])
    assert np.linalg.norm(found.shift - truth.shift, axis=0)[INNER].mean() < 0.4
    assert found.expansion()[INNER].min() > 0.5
