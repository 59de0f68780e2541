import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cbir_node.imaging import masks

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


def test_closing_fills_a_narrow_dent_and_leaves_a_wide_one():
    block = np.ones((30, 30, 60), dtype=bool)
    block[:, :10, 8:12] = block[:, :10, 25:50] = False
    closed = masks.closed(block, 1, 5)
    assert closed[15, 4:10, 8:12].all()
    assert not closed[15, :10, 32:43].any()
