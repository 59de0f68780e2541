import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import ConvexHull

from cbir_node.imaging import masks
from cbir_node.imaging.runs import Pieces

seeds = st.integers(0, 2**32 - 1)
shapes = st.tuples(*[st.integers(1, 14)] * 3)
spacings = st.tuples(*[st.sampled_from([0.7, 1.0, 3.0])] * 3)


def _speckles(seed, shape, share):
    mask = np.random.default_rng(seed).random(shape) < share
    mask.flat[seed % mask.size] = True
    return mask


@given(seeds, shapes, spacings, st.sampled_from([1.0, 3.0, 3.5, 8.0]))
def test_distances_are_scipys_up_to_the_limit(seed, shape, spacing, limit):
    mask = _speckles(seed, shape, 0.02)
    exact, found = ndimage.distance_transform_edt(~mask, spacing), masks.distance_mm(mask, spacing, limit)
    np.testing.assert_allclose(found[exact <= limit], exact[exact <= limit], rtol=1e-5)
    np.testing.assert_array_equal(masks.dilated(mask, spacing, limit), exact <= limit + 1e-3)


@pytest.mark.parametrize("columns", [60, 63, 64, 65, 128, 150])
def test_a_dilation_crosses_from_word_to_word_but_not_from_row_to_row(columns):
    mask = _speckles(columns, (5, 6, columns), 0.01)[:, ::-1]
    mask[2, 3, -1] = mask[0, 1, 0] = True
    np.testing.assert_array_equal(masks.dilated(mask, 1, 3), ndimage.distance_transform_edt(~mask) <= 3)


@given(seeds, shapes, st.sampled_from([None, masks.IN_SLICE, np.ones((3, 3, 3), bool)]), st.floats(0, 0.7))
def test_pieces_are_numbered_and_summed_as_by_scipy(seed, shape, structure, share):
    mask, values = np.random.default_rng(seed).random((2, *shape), np.float32)
    labels, count = ndimage.label(mask < share, structure)
    found = Pieces(mask < share, structure)
    np.testing.assert_array_equal(found.labels(), labels)
    np.testing.assert_array_equal(found.sizes, np.bincount(labels[labels > 0], minlength=1))
    sums = ndimage.sum_labels(values, labels, range(1, count + 1))
    np.testing.assert_allclose(found.sums(values)[1:], sums, rtol=1e-6)


@given(seeds, shapes)
def test_holes_are_filled_slice_by_slice(seed, shape):
    mask = _speckles(seed, shape, 0.6)
    np.testing.assert_array_equal(
        masks.filled_in_slices(mask), [ndimage.binary_fill_holes(each) for each in mask]
    )


def test_the_hull_of_an_octahedrons_corners_is_the_octahedron():
    solid = np.abs(np.indices((11, 11, 11)) - 5).sum(axis=0) <= 4
    corners = solid & (np.abs(np.indices((11, 11, 11)) - 5).max(axis=0) == 4)
    np.testing.assert_array_equal(masks.convex_hull(corners), solid)


@given(seeds)
def test_the_hull_holds_the_voxels_that_lie_in_qhulls_own(seed):
    mask = _speckles(seed, (7, 8, 9), 0.05) | (np.abs(np.indices((7, 8, 9)) - 3).max(axis=0) <= 1)
    faces = ConvexHull(np.argwhere(mask)).equations
    inside = (np.moveaxis(np.indices(mask.shape), 0, -1) @ faces[:, :3].T + faces[:, 3] < 1e-6).all(axis=-1)
    np.testing.assert_array_equal(masks.convex_hull(mask), inside)


def test_closing_fills_a_narrow_dent_and_leaves_a_wide_one():
    block = np.ones((30, 30, 60), dtype=bool)
    block[:, :10, 8:12] = block[:, :10, 25:50] = False
    closed = masks.closed(block, 1, 5)
    assert closed[15, 4:10, 8:12].all()
    assert not closed[15, :10, 32:43].any()


@pytest.mark.parametrize("columns", [63, 64, 65, 200])
def test_a_piece_crosses_from_word_to_word_but_not_from_row_to_row(columns):
    mask = _speckles(columns, (1, 9, columns), 0.9)
    mask[0, 1::2] = False
    np.testing.assert_array_equal(Pieces(mask).labels(), ndimage.label(mask)[0])
