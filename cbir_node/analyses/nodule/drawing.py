"""A lesion that a reader draws in the lungs, as the nodule that it would become if it were kept."""

import threading

from cbir_node.analyses.chest.anatomy import ChestAnatomy, find_anatomy
from cbir_node.analyses.nodule.detection import Lesion
from cbir_node.analyses.nodule.detector import Detector
from cbir_node.analyses.nodule.findings import finding
from cbir_node.analyses.nodule.marks import is_in_lungs, lesion_at
from cbir_node.analyses.nodule.patches import Points
from cbir_node.analyses.nodule.reading import case_of
from cbir_node.domain.case import Case
from cbir_node.domain.study import Series, Subject
from cbir_node.expiring import Expiring
from cbir_node.imaging.volume import Volume

_FINDING_ANATOMY = threading.Lock()
_known_anatomy = Expiring(find_anatomy, most=2)


def proposed(ct: Volume, stroke_mm: Points, detector: Detector) -> Volume | None:
    """Outline the nodule at a click. A drag states the lesion's size, which the networks cannot be told."""
    anatomy = _anatomy(ct)
    if anatomy is None or len(stroke_mm) > 1:
        return None
    return lesion_at(stroke_mm[0], [], ct, anatomy, detector, Subject.LESION)


def drawn_case(series: Series, ct: Volume, mask: Volume) -> Case | None:
    anatomy = _anatomy(ct)
    if anatomy is None or not is_in_lungs(mask, anatomy):
        return None
    return case_of(ct, finding(ct, series.thickness_mm, anatomy, Lesion(mask, marked=True)), mask)


def _anatomy(ct: Volume) -> ChestAnatomy | None:
    with _FINDING_ANATOMY:
        return _known_anatomy(ct)
