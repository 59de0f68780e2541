"""A marked lesion as a reader gets it: named and measured."""

import math

from cbir_node.analyses.lesion.groups import Group
from cbir_node.analyses.lesion.marks import Lesion, Origin, widest_area_mm2
from cbir_node.analyses.lesion.section import voxels_in
from cbir_node.domain.finding import Finding
from cbir_node.domain.kinds import BODY_PART
from cbir_node.domain.study import Subject
from cbir_node.imaging.diameters import axial_diameters_mm
from cbir_node.imaging.volume import Grid, Volume

_OUTLINES = {
    **dict.fromkeys((Origin.PAGE, Origin.MASK, Origin.LINE), "outlined by a reader"),
    Origin.CALIPERS: "outline proposed from calipers",
    Origin.POINT: "outline proposed from a point",
}


def finding(lesion: Lesion, image: Volume, group: Group) -> Finding:
    is_node = any(mark.subject == Subject.LYMPH_NODE for mark in lesion.marks)
    place = " ".join(filter(None, (group.side, "side of the" * bool(group.side), group.part)))
    name = "marked lesion" + " (lymph node)" * is_node
    attributes = {
        BODY_PART: group.part,
        "side": group.side,
        "source": "marked",
        "outline": _OUTLINES[lesion.origin],
        "compared_with": group.name,
    }
    return Finding(
        "lesion",
        f"{name}, {place}" if place else name,
        lesion.footprint.center_mm,
        _measurements(lesion, image, is_node=is_node),
        {key: value for key, value in attributes.items() if value},
    )


def _measurements(lesion: Lesion, image: Volume, *, is_node: bool) -> dict[str, float]:
    """Measure in the plane of the slices. A reader's calipers stand as they are."""
    mask = lesion.mask
    upright = Grid.axial(mask.grid.shape, mask.grid.spacing_mm, (0, 0, 0))
    long_mm, short_mm = axial_diameters_mm(Volume(mask.values, upright.index_to_patient_mm))
    stated_mm = [math.dist(*line) for line in lesion.calipers_mm]
    if is_node and len(stated_mm) == 1:  # a node is measured by its short axis
        stated_mm.insert(0, max(long_mm, *stated_mm))
    figures = dict(zip(("diameter_mm", "short_diameter_mm"), stated_mm or (long_mm, short_mm), strict=False))
    if lesion.is_flat:
        figures["area_mm2"] = widest_area_mm2(mask)
    else:
        figures["volume_ml"] = float(mask.values.sum()) * mask.grid.voxel_ml
    if lesion.series.modality == "CT" and (lesion.series.energy_kev or not lesion.series.is_spectral):
        voxels = voxels_in(image, mask)
        loaded = voxels[(voxels[:, 0] >= 0) & (voxels[:, 0] < len(image.values))]
        figures["mean_hu"] = float(image.values[tuple(loaded.T)].mean())
    return figures
