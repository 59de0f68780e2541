"""A lesion as a reader gets it: placed, named and measured."""

import numpy as np

from cbir_node.analyses.chest.anatomy import ChestAnatomy
from cbir_node.analyses.nodule.attachment import attachment
from cbir_node.analyses.nodule.detection import MASS_MM, Lesion
from cbir_node.analyses.nodule.measuring import NON_SOLID, measure
from cbir_node.analyses.nodule.patches import Points
from cbir_node.analyses.nodule.shapes import center_of
from cbir_node.domain.finding import Finding
from cbir_node.imaging.masks import voxels_mm
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Volume

MARKED, DETECTED = "marked", "detected"
NODULE, OPACITY = "nodule", "opacity"

_USUAL_LUNG_HEIGHT_MM = 230.0
_LEAST_SHARE_OF_A_SIDE = 0.1


def finding(ct: Volume, thickness_mm: float | None, anatomy: ChestAnatomy, lesion: Lesion) -> Finding:
    if lesion.widespread:
        return _widespread(anatomy, lesion)
    mask, lungs = lesion.mask, anatomy.lungs.sides
    center_mm, measured, lobe = center_of(mask), measure(ct, mask, thickness_mm), anatomy.lobe_of(mask)
    noun = "mass" if round(measured.figures["diameter_mm"]) > MASS_MM else "nodule"
    texture = "calcified" if measured.is_calcified else measured.texture
    attributes = {
        "side": lobe.split()[0],
        "lobe": lobe,
        "zone": _zone(anatomy, center_mm),
        "texture": texture,
        "type": attachment(ct, lungs.with_values(lungs.values > 0), mask),
        "source": MARKED if lesion.marked else DETECTED,
    }
    or_collapse = "collapse or " if noun == "mass" and anatomy.fills_lobe(mask) else ""
    name = f"{lobe} lobe, {or_collapse}{'ground-glass' if texture == NON_SOLID else texture} {noun}"
    x, y, z = center_mm.tolist()
    stated = {key: value for key, value in attributes.items() if value}
    return Finding(NODULE, name, (x, y, z), measured.figures, stated, lesion.doubtful)


def importance(found: Finding) -> float:
    """Rank by the mean diameter, discounted for ground glass and more for calcium, as guidelines do."""
    if found.kind == OPACITY:
        return MASS_MM
    discount = {NON_SOLID: 0.5, "calcified": 0.3}.get(found.attributes["texture"], 1.0)
    return discount * found.measurements["mean_diameter_mm"]


def _widespread(anatomy: ChestAnatomy, lesion: Lesion) -> Finding:
    """Make the finding for a widespread opacity.

    It may have many parts, so its center is the voxel of it that lies nearest to their middle.
    """
    mask, points_mm = lesion.mask, voxels_mm(lesion.mask)
    x, y, z = points_mm[np.linalg.norm(points_mm - points_mm.mean(axis=0), axis=1).argmin()].tolist()
    _, right, left = np.bincount(anatomy.sides.values[resample(mask, anatomy.sides.grid).values], minlength=3)
    side = "left" if left > right else "right"
    is_bilateral = min(left, right) > _LEAST_SHARE_OF_A_SIDE * (left + right)
    name = f"{'both lungs' if is_bilateral else f'{side} lung'}, widespread opacity, such as pneumonia"
    attributes = {"source": DETECTED} | ({} if is_bilateral else {"side": side})
    figures = {"volume_ml": len(points_mm) * mask.grid.voxel_ml}
    return Finding(OPACITY, name, (x, y, z), figures, attributes, lesion.doubtful)


def _zone(anatomy: ChestAnatomy, center_mm: Points) -> str:
    """Name the third of the lungs' height. Empty where a short scan shows neither apex nor base."""
    base_mm, apex_mm = anatomy.lungs.bounds_mm[:, 2]
    missing_mm = max(_USUAL_LUNG_HEIGHT_MM - (apex_mm - base_mm), 0)
    below, above = anatomy.coverage.cuts_base, anatomy.coverage.cuts_apex
    if below and above and missing_mm > _USUAL_LUNG_HEIGHT_MM / 4:
        return ""
    base_mm, apex_mm = base_mm - below * missing_mm / (1 + above), apex_mm + above * missing_mm / (1 + below)
    third = int(np.clip(3 * (center_mm[2] - base_mm) / (apex_mm - base_mm), 0, 2))
    return ("lower", "middle", "upper")[third]
