import numpy as np
from scipy import ndimage

from cbir_node.analyses.nodule import candidates
from cbir_node.imaging.volume import Grid, Volume


def _lumpy(shape):
    return ndimage.gaussian_filter(np.random.default_rng(3).normal(-700, 900, shape), 1.5).astype(np.float32)


def test_the_candidates_do_not_depend_on_where_the_slabs_are_cut(monkeypatch):
    copy = Volume(_lumpy((70, 48, 48)), Grid.axial((70, 48, 48), 1.25, (0, 0, 0)).index_to_patient_mm)
    grid = Grid.covering(*copy.grid.bounds_mm, 3)
    x, y, z = grid.axes_mm()
    region = Volume((x - 30) ** 2 + (y - z / 2) ** 2 < 18**2, grid.index_to_patient_mm)
    found = []
    for slices in (9, 1000):
        monkeypatch.setattr(candidates, "_SLAB", slices)
        found.append(candidates.find_candidates(copy, region))
    assert len(found[0]) > 50
    np.testing.assert_allclose(found[0].centers_mm, found[1].centers_mm, atol=0.01)


def test_an_even_image_has_no_candidates():
    grid = Grid.axial((40, 30, 30), 1.25, (0, 0, 0))
    copy = Volume(np.full(grid.shape, -900, np.float32), grid.index_to_patient_mm)
    assert len(candidates.find_candidates(copy, copy.with_values(np.ones(grid.shape, bool)))) == 0
