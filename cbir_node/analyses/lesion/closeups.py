"""A stored lesion as the lookup page shows it."""

from collections.abc import Mapping

from cbir_node.analyses.closeups import ANY_CT_WINDOWS, Closeup, Layer, Window, mr_windows
from cbir_node.analyses.lesion.declaration import HEAD
from cbir_node.analyses.lesion.groups import modality_of
from cbir_node.analyses.lesion.section import widest_slice
from cbir_node.analyses.lesion.slices import plane_of
from cbir_node.analyses.lesion.working_set import MR_WHITE
from cbir_node.domain.case import Case
from cbir_node.domain.finding import Finding
from cbir_node.domain.footprint import Footprint
from cbir_node.domain.kinds import BODY_PART

_SURROUNDINGS_MM = 50.0


def closeups(case: Case) -> dict[int, Closeup]:
    (lesion,), kept, modality = case.findings, case.working_set, modality_of(case.group)
    layer = Layer(
        modality, kept.get("crop", kept["slice"]), "HU" * (modality == "CT"), windows(modality, lesion)
    )
    center_mm = Footprint.of_mask(widest_slice(kept["slice"], kept["inside"])[1]).center_mm
    plane = plane_of(kept["slice"].grid)
    return {0: Closeup(center_mm, close_width_mm(lesion), layer, outline=(kept["mask"], 1), plane=plane)}


def close_width_mm(lesion: Finding) -> float:
    return lesion.measurements["diameter_mm"] + _SURROUNDINGS_MM


def windows(modality: str, lesion: Finding) -> Mapping[str, Window]:
    """List the windows, and first the one in which this lesion shows best."""
    if modality == "MR":
        return mr_windows(0, MR_WHITE)
    hu = lesion.measurements.get("mean_hu", 0)
    soft = "Brain" if lesion.attributes.get(BODY_PART) == HEAD else "Soft tissue"
    first = "Lung" if hu < -150 else "Bone" if hu > 220 else soft
    return {first: ANY_CT_WINDOWS[first], **ANY_CT_WINDOWS}
