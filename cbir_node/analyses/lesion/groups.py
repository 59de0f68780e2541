"""Like with like: the modality, the part of the body, and the contrast or weighting of a lesion's images."""

from dataclasses import dataclass

import numpy as np

from cbir_node.analyses.contract import Points
from cbir_node.analyses.contrast_words import stated_contrast
from cbir_node.analyses.lesion import ct_signs, headers, mr_signs
from cbir_node.analyses.lesion.declaration import ABDOMEN, CHEST, HEAD, NECK, PELVIS
from cbir_node.analyses.lesion.marks import Lesion
from cbir_node.analyses.lesion.overview import Overview
from cbir_node.domain.phrases import listing
from cbir_node.imaging.volume import Volume

_TRUNK = (NECK, CHEST, ABDOMEN, PELVIS)
"""A CT that is named for one of these runs on into the next, so its pixels say where the lesion is."""
_BESIDE_MM = (-30, -15, 15, 30)
_PART, _WEIGHTING, _CONTRAST = "the part of the body", "the weighting", "the contrast"


@dataclass(frozen=True, slots=True)
class Group:
    """The kind of images on which a lesion was marked. Only lesions with the same `name` are compared."""

    modality: str
    part: str
    """Empty where it is unknown. So is the side."""
    side: str
    appearance: str
    basis: str
    """A sentence on what was judged from the pixels, or assumed. Empty where the headers said it all."""

    @property
    def name(self) -> str:
        part = f"the {self.part}" if self.part else "an unknown part of the body"
        return f"{self.modality} of {part}, {self.appearance}"


def modality_of(group_name: str) -> str:
    return group_name.split()[0]


def group_of(lesion: Lesion, image: Volume) -> Group:
    """Sort a lesion by its series' headers, and by the pixels where those are silent."""
    series, center_mm = lesion.series, np.array(lesion.footprint.center_mm)
    normal = 2 - int(np.abs(image.index_to_patient_mm[:3, 0]).argmax())
    view = Overview.through(image, center_mm, series.modality, normal)
    judged: list[str] = []
    stated = headers.stated_parts(series)
    part = stated[0] if len(stated) == 1 else ""
    if (seen := _seen_part(lesion, image, view, stated)) and seen != part:
        part, judged = seen, [_PART]

    weighting, contrast = "", stated_contrast(series)
    if series.modality == "MR" and not (weighting := headers.stated_weighting(series) or "") and part == HEAD:
        weighting = headers.T2 if mr_signs.shows_bright_fluid(view, lesion.radius_mm) else headers.T1
        judged.append(_WEIGHTING)
    sentences = []
    if series.modality == "MR" and weighting != headers.T1:  # an agent shows only on a T1
        appearance = weighting or "weighting unknown"
    else:
        if contrast is None:
            contrast = _seen_contrast(lesion, image, view, part, center_mm)
            judged += [_CONTRAST] * (contrast is not None)
        if contrast is None:
            sentences.append(
                f"The headers of the {series.modality} name no contrast agent, so none was assumed."
            )
        appearance = f"{weighting} {'with' if contrast else 'without'} contrast".strip()
    if judged:
        listed = listing(judged)
        sentences.insert(
            0, f"The node judged {listed} from the pixels of the {series.modality}, and can be wrong."
        )
    appearance = ", ".join([appearance, *headers.stated_processing(series)])
    side = view.side if part in (HEAD, *_TRUNK) else ""
    return Group(series.modality, part, side, appearance, " ".join(sentences))


def _seen_part(lesion: Lesion, image: Volume, view: Overview, stated: list[str]) -> str | None:
    if lesion.series.modality == "MR":
        return (
            HEAD
            if len(stated) != 1 and (HEAD in stated or not stated) and mr_signs.shows_head(view)
            else None
        )
    if len(stated) == 1 and stated[0] not in _TRUNK:
        return None
    seen = ct_signs.body_part(image, np.array(lesion.footprint.center_mm), lesion.radius_mm)
    if stated and seen == PELVIS and not {ABDOMEN, PELVIS} & {*stated}:  # shoulders look much the same
        return None
    return seen if not stated or seen in (*_TRUNK, *stated) else None


def _seen_contrast(
    lesion: Lesion, image: Volume, view: Overview, part: str, center_mm: Points
) -> bool | None:
    if view.is_ct:
        return ct_signs.has_contrast(image, center_mm)
    if part != HEAD:
        return None
    across = image.index_to_patient_mm[:3, 0] / image.grid.spacing_mm[0]
    places_mm = [place for step in _BESIDE_MM if image.grid.holds(place := center_mm + step * across)]
    beside = [Overview.through(image, place, "MR", view.normal) for place in places_mm]
    return mr_signs.shows_enhancement(view, beside, lesion.radius_mm)
