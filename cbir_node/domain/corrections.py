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
                dismissals = [
                    one for one in dismissals if not any(is_on(entry, place) for _, place in one.footprints)
                ]
        return cls(tuple(marks), tuple(dismissals))

    def dismissed_in(self, analysis: str) -> tuple[Footprint, ...]:
        return tuple(place for one in self.dismissals for name, place in one.footprints if name == analysis)


def is_on(mark: Mark, lesion: Footprint) -> bool:
    """Tell whether a reader's mark is meant for this lesion."""
    if mark.mask and overlap(Footprint.of_mask(mark.mask, mark.space_uid), lesion) >= EARNEST_OVERLAP:
        return True  # a ring does not hold its own center
    return Footprint(mark.center_mm, space_uid=mark.space_uid).share_within(lesion, ON_LESION_MM) > 0
