"""Whether a CT shows the whole of the lungs."""

from dataclasses import dataclass

import numpy as np

from cbir_node.analyses.chest.lungs import STEP_MM, TISSUE_HU, Lungs
from cbir_node.imaging import masks

_CUT_SURFACE_MM2 = 1500.0
"""A smaller cut, such as through the tip of a recess, is not worth a reader's attention."""


@dataclass(frozen=True, slots=True)
class Coverage:
    cuts_apex: bool
    cuts_base: bool
    cuts_sides: bool
    """The field of view is too small for the lungs."""

    @property
    def is_cut(self) -> bool:
        return self.cuts_apex or self.cuts_base or self.cuts_sides

    @property
    def sentence(self) -> str:
        """Say what lies outside the CT. It is empty for whole lungs."""
        ends = [name for name, is_cut in (("top", self.cuts_apex), ("base", self.cuts_base)) if is_cut]
        causes = ["the field of view cuts the lungs"] if self.cuts_sides else []
        causes += [f"the scan leaves out the {' and the '.join(ends)} of the lungs"] if ends else []
        return f"{' and '.join(causes).capitalize()}, so that part was not searched." if causes else ""


def coverage_of(lungs: Lungs) -> Coverage:
    """Find where aerated lung meets the end of the scan or of the field of view, and no chest wall."""
    aerated = lungs.sides.values > 0
    areas_mm2 = masks.areas(aerated) * STEP_MM**2
    in_plane = ((0, 0), (1, 1), (1, 1))
    room = np.pad(~lungs.body.values & (lungs.ct.values < TISSUE_HU), in_plane, constant_values=True)
    open_mm2 = np.count_nonzero(masks.dilated(room, STEP_MM, STEP_MM)[:, 1:-1, 1:-1] & aerated) * STEP_MM**2
    return Coverage(
        cuts_apex=bool(areas_mm2[-2:].max() > _CUT_SURFACE_MM2),
        cuts_base=bool(areas_mm2[:2].max() > _CUT_SURFACE_MM2),
        cuts_sides=bool(open_mm2 > _CUT_SURFACE_MM2),
    )
