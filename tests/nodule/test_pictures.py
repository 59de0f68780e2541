"""The pictures of a chest's findings."""

from types import SimpleNamespace

import numpy as np
import pytest

from cbir_node.analyses.nodule.pictures import key_images, report_pictures
from cbir_node.domain.finding import Finding
from cbir_node.imaging.pictures import outline_color
from cbir_node.imaging.volume import Grid, Volume


@pytest.mark.parametrize("doubtful", [False, True])
def test_every_outline_has_the_color_of_its_findings_doubt(doubtful):
    grid = Grid.covering((-40, -40, -10), (40, 40, 10), 2)
    x, y, z = grid.axes_mm()
    mask = Volume(x**2 + y**2 + z**2 < 6**2, grid.index_to_patient_mm)
    ct, lungs = (
        mask.with_values(mask.values * np.float32(800) - 800),
        SimpleNamespace(bounds_mm=grid.bounds_mm),
    )
    nodule = Finding("nodule", "nodule", (0, 0, 0), {"diameter_mm": 12}, {"texture": "solid"}, doubtful)
    for picture in (*report_pictures(ct, lungs, [(nodule, mask)]), key_images(ct, lungs, nodule, mask)[1]):
        colored = picture.rgb[np.ptp(picture.rgb, axis=2) > 0]
        assert set(map(tuple, colored.tolist())) == {outline_color(doubtful=doubtful)}
    assert outline_color(doubtful=doubtful) != outline_color(doubtful=not doubtful)
