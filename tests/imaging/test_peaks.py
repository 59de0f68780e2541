import numpy as np
import pytest

from cbir_node.imaging.peaks import find_hills


@pytest.mark.parametrize("offset", [0, -6, -20])
def test_a_deep_valley_parts_two_hills_and_a_shallow_one_does_not(offset):
    profile = np.array([[[0, 3, 7, 6.5, 6.8, 2, 5, 9, 4, 0]]], np.float32) + offset
    hills = find_hills(profile, 1 + offset, depth=1, share=0.1, base=offset)
    assert hills.peaks[:, 2].tolist() == [7, 2]
    assert hills.labels.ravel().tolist() == [0, 2, 2, 2, 2, 2, 1, 1, 1, 0]
    assert hills.saddles.tolist() == [1 + offset, 2 + offset]


def test_of_equal_peaks_the_first_voxel_leads():
    hills = find_hills(np.array([[[5, 0, 5, 0, 5]]], np.float32), 1, depth=1, share=0, base=0)
    assert hills.peaks[:, 2].tolist() == [0, 2, 4]
