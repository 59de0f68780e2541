import numpy as np
import pytest
from scipy import ndimage

from cbir_node.imaging.smoothing import Band, along_axes, gaussian, gaussian_bands

VALUES = np.random.default_rng(0).normal(0, 100, (45, 50, 70)).astype(np.float32)


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_gaussian_is_scipys_with_the_weight_beyond_the_edge_left_out(step):
    sigma = 1, 2, 0.5
    summed, weight = (
        ndimage.gaussian_filter(one, sigma, mode="constant") for one in (VALUES, np.ones_like(VALUES))
    )
    np.testing.assert_allclose(
        gaussian(VALUES, sigma, step), (summed / weight)[::step, ::step, ::step], atol=1e-3
    )


@pytest.mark.parametrize("box", [np.s_[:3, 20:, 69:], np.s_[10:40, 1:49, 30:66], np.s_[5:5, :, :]])
def test_a_box_of_the_result_is_that_part_of_the_whole(box):
    whole = gaussian(VALUES.clip(-50, 80), 1.5)
    part = along_axes(VALUES, gaussian_bands(VALUES.shape, 1.5), box=box, limits=(-50, 80))
    np.testing.assert_allclose(part, whole[box], atol=1e-3)


def test_bands_may_make_more_voxels_than_they_read():
    bands = [Band(np.eye(size).repeat(2, axis=0)) for size in VALUES.shape]
    np.testing.assert_array_equal(along_axes(VALUES, bands), np.kron(VALUES, np.ones((2, 2, 2))))


def test_channels_masks_and_views_are_smoothed_as_their_copies_are():
    masks = np.stack([VALUES > 0, VALUES > 50])[:, ::-1, ::2, 3:].swapaxes(1, 3)
    expected = [gaussian(one.astype(np.float32, order="C"), 9) for one in masks]
    np.testing.assert_array_equal(gaussian(masks, 9), expected)
