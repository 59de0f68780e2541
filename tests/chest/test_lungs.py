import numpy as np
import pytest

from cbir_node.analyses.chest.lungs import LEFT, RIGHT, find_lungs
from cbir_node.demo.phantoms.chest import Part, at_height
from cbir_node.demo.phantoms.chest_drawing import draw_chest
from cbir_node.demo.phantoms.shapes import ellipsoid, tube
from cbir_node.imaging.resampling import resample
from testkit.study_folders import read_study

ALL = slice(None)


@pytest.mark.parametrize("columns", [ALL, slice(24, -24)], ids=["whole", "chest wall cut away"])
def test_each_lung_and_the_carina_are_found(chest, columns):
    ct = chest.ct.cropped((ALL, ALL, columns))
    lungs = find_lungs(ct)
    found, truth = resample(lungs.sides, ct.grid).values, chest.parts[..., columns]
    for side, part in ((RIGHT, Part.RIGHT_LUNG), (LEFT, Part.LEFT_LUNG)):
        both = np.sum((found == side) & (truth == part))
        assert 2 * both / (np.sum(found == side) + np.sum(truth == part)) > 0.93
    assert np.linalg.norm(lungs.carina_mm) < 12


def test_a_single_lung_keeps_its_side(chest):
    lungs = find_lungs(
        chest.ct.with_values(np.where(chest.parts == Part.RIGHT_LUNG, np.float32(30), chest.ct.values))
    )
    assert set(np.unique(lungs.sides.values)) == {0, LEFT}


def test_bowel_gas_and_an_empty_scanner_are_no_lungs(chest):
    belly = np.where(chest.parts != Part.WALL, np.float32(30), chest.ct.values)
    ellipsoid(chest.ct.grid, (40, -20, -60), 55).paint(belly, -1000.0)
    assert find_lungs(chest.ct.with_values(belly)) is None
    assert find_lungs(chest.ct.with_values(np.full_like(belly, -1000))) is None


@pytest.mark.parametrize("folder", ["ct-tilted-uneven", "petct-no-thorax"])
def test_a_real_head_and_a_real_limb_have_no_lungs(real_data, folder):
    (ct,) = read_study(real_data("odd-series") / folder).of("CT")
    assert find_lungs(ct.load()) is None


def test_a_trachea_that_narrows_does_not_end_there():
    chest = draw_chest(np.random.default_rng(0), 2.5)
    narrowed = chest.ct.with_values(chest.ct.values.copy())
    stretch = [at_height(chest.landmarks.trachea, z_mm) for z_mm in (44.0, 22.0)]
    tube(narrowed.grid, stretch, 11).paint(narrowed.values, 30.0)
    tube(narrowed.grid, chest.landmarks.trachea, 6).paint(narrowed.values, -1000.0)
    assert find_lungs(narrowed).carina_mm == pytest.approx(find_lungs(chest.ct).carina_mm, abs=6)
