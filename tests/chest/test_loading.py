"""A CT that is too large to hold whole is loaded in parts."""

from dataclasses import replace

import numpy as np
import pytest

from cbir_node.analyses.chest import loading
from cbir_node.analyses.chest.loading import LoadedCt
from testkit.studies import block, pet_ct, write
from testkit.study_folders import read_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return read_study(write(tmp_path_factory.mktemp("study"), pet_ct(1)))


def test_a_part_of_a_large_ct_has_the_voxels_of_the_whole(study, monkeypatch):
    (series,) = study.of("CT")
    whole = series.load()
    for limit in ("MOST_VOXELS", "MOST_PART_VOXELS"):
        monkeypatch.setattr(loading, limit, whole.values.size // 2)
    monkeypatch.setattr(loading, "_VOXELS_AT_ONCE", whole.values.size // 20)
    loaded = LoadedCt.of(replace(series, load=None))
    part = loaded.around(whole.grid.bounds_mm.mean(axis=0) + np.array([[-30], [30]]))
    assert np.array_equal(part.values, whole.values[whole.grid.box(*part.grid.bounds_mm)])
    everything = loaded.around(whole.grid.bounds_mm)
    assert everything.values.size <= loading.MOST_VOXELS
    assert np.allclose(everything.grid.bounds_mm, whole.grid.bounds_mm, atol=2 * whole.grid.spacing_mm.max())
    assert everything.values.mean() == pytest.approx(whole.values.mean(), abs=10)


def test_some_slices_of_an_uneven_series_are_those_of_the_whole(tmp_path):
    images = block("CT", 12)
    for number, image in enumerate(images):
        x, y, z = image.ImagePositionPatient
        image.ImagePositionPatient = [x, y + 0.5 * number, z + 0.6 * max(number - 5, 0)]
    (series,) = read_study(write(tmp_path, images)).series
    whole = series.load()
    for start in range(len(whole.values) - 1):
        part, expected = (
            series.load_slices(slice(start, start + 3)),
            whole.cropped(np.s_[start : start + 3, :, :]),
        )
        assert np.array_equal(part.values, expected.values)
        assert np.allclose(part.index_to_patient_mm, expected.index_to_patient_mm)
