"""A lesion or a hot spot as a reader gets it: named, outlined and measured."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cbir_node.analyses.chest.lungs import STEP_MM
from cbir_node.analyses.thorax import distant
from cbir_node.analyses.thorax.ct_size import size_on_ct
from cbir_node.analyses.thorax.delineation import delineate_within, measure
from cbir_node.analyses.thorax.detection import TUMOR, Lesion
from cbir_node.analyses.thorax.distant import FOCUS, HotSpot
from cbir_node.analyses.thorax.foci import Focus, as_mask, without_foothills
from cbir_node.analyses.thorax.places import MIDLINE, SITES, SUBCARINAL
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.analyses.thorax.stations import station
from cbir_node.domain.finding import Finding
from cbir_node.imaging.volume import Volume

_PLACES = {
    distant.LIVER: "the liver",
    distant.ADRENAL: "the {side} adrenal region",
    distant.SPINE: "the spine",
    distant.BONE: "{side} bone",
    distant.CHEST_WALL: "the {side} chest wall",
    distant.NECK: "the {side} neck",
    distant.ABDOMEN: "the {side} abdomen",
    distant.SOFT_TISSUE: "{side} soft tissue",
}
_SAME_SIZE = 0.6
"""What the CT search found stands for a tumor if it is this wide against the solid tissue in the outline."""


def outline(scene: Scene, focus: Focus) -> Volume:
    """Outline a focus on the PET's own voxels, within its territory."""
    ct = scene.anatomy.ct
    box, territory = as_mask(scene, without_foothills(scene, focus), 3)
    return delineate_within(
        scene.pet, ct.cropped(box).with_values(territory), ct.grid.to_patient(focus.peaks)
    )


def lesion_finding(scene: Scene, hu: Volume, lesion: Lesion, mask: Volume) -> Finding:
    """Name and measure a tumor or a node. `hu` is the CT as it was sent."""
    place, focus = lesion.place, lesion.focus
    breath = np.eye(4)
    breath[2, 3] = (focus.core[0, 0] - focus.hot[0, 0]) * STEP_MM
    on_ct = mask.moved(breath)
    if lesion.kind == TUMOR:
        lobe = scene.anatomy.chest.lobe_of(on_ct)
        name = f"{place.side} lung, {lobe.split()[1]} lobe, {SITES[place.site]}"
        attributes = {"side": place.side, "site": place.site, "zone": place.level, "lobe": lobe}
        if not lobe.startswith(place.side):  # across the midline, no lobe can be named
            name = f"{place.side} lung, {SITES[place.site]}"
            del attributes["lobe"]
    else:
        side = MIDLINE if place.region == SUBCARINAL else place.side
        name = f"{side} {place.region} node".removeprefix(f"{MIDLINE} ")
        attributes = {"side": side, "region": place.region, "station": station(place)}
    figures = measure(scene.pet, mask) | size_on_ct(hu, on_ct, is_tumor=lesion.kind == TUMOR)
    return _finding(lesion.kind, name, mask, figures, attributes, focus.is_doubtful)


def focus_finding(scene: Scene, spot: HotSpot, mask: Volume) -> Finding:
    name = f"focus in {_PLACES[spot.site].format(side=spot.side)}"
    attributes = {"side": spot.side, "site": spot.site}
    return _finding(FOCUS, name, mask, measure(scene.pet, mask), attributes, spot.doubtful)


def with_sul(finding: Finding, lean_share: float) -> Finding:
    """Add SULpeak, given the patient's lean mass over their weight."""
    figures = finding.measurements
    return replace(finding, measurements={**figures, "sul_peak": figures["suv_peak"] * lean_share})


def with_ct_size(own: Finding, on_ct: Finding) -> Finding:
    """Give a tumor the diameters of the nodule or mass that was found at its place on the CT."""
    if own.kind != TUMOR or on_ct.kind != "nodule":
        return own
    long_mm, short_mm = (on_ct.measurements[key] for key in ("diameter_mm", "short_diameter_mm"))
    if long_mm < _SAME_SIZE * own.measurements.get("ct_diameter_mm", 0):
        return own
    figures = {**own.measurements, "ct_diameter_mm": long_mm, "short_diameter_mm": short_mm}
    return replace(own, measurements=figures)


def _finding(
    kind: str,
    name: str,
    mask: Volume,
    figures: Mapping[str, float],
    attributes: Mapping[str, str],
    doubtful: bool,
) -> Finding:
    x, y, z = mask.grid.to_patient(np.argwhere(mask.values).mean(axis=0)).tolist()
    if doubtful:
        attributes = {**attributes, "confidence": "doubtful"}
    return Finding(kind, name, (x, y, z), figures, attributes, doubtful)
