"""What a log of readers' corrections amounts to. Undoing one takes it out of the log, and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass

from cbir_node.domain.footprint import EARNEST_OVERLAP, Footprint, overlap
from cbir_node.domain.study import Mark

ON_LESION_MM = 2.0
"""A reader's point this near a lesion's outline is meant for that lesion."""


@dataclass(frozen=True, slots=True, eq=False)
class Dismissal:
    """A finding that a reader called false."""

    footprints: tuple[tuple[str, Footprint], ...]
    """Each analysis that had found it, and where."""


@dataclass(frozen=True, slots=True, eq=False)
class Corrections:
    """The corrections that are in force."""

    marks: tuple[Mark, ...] = ()
    """The oldest first."""
    dismissals: tuple[Dismissal, ...] = ()

    @classmethod
    def of(cls, log: Sequence[Mark | Dismissal]) -> "Corrections":
        """Read a log, the oldest entry first. A mark on a finding overrules its earlier dismissals."""
        marks: list[Mark] = []
        dismissals: list[Dismissal] = []
        for entry in log:
            if isinstance(entry, Dismissal):
                dismissals.append(entry)
            else:
                marks.append(entry)
                dismissals = [one for one in dismissals if not _is_on(one, entry)]
        return cls(tuple(marks), tuple(dismissals))

    def dismissed_in(self, analysis: str) -> tuple[Footprint, ...]:
        return tuple(place for one in self.dismissals for name, place in one.footprints if name == analysis)


def _is_on(dismissal: Dismissal, mark: Mark) -> bool:
    places = [footprint for _, footprint in dismissal.footprints]
    if mark.mask and any(overlap(Footprint.of_mask(mark.mask), place) >= EARNEST_OVERLAP for place in places):
        return True  # a ring does not hold its own center
    return any(place.holds(mark.center_mm, ON_LESION_MM) for place in places)
