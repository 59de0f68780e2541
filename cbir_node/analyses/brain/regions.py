"""The atlas's regions, in a reader's words."""

import csv
from dataclasses import dataclass
from pathlib import Path

from cbir_node.errors import Refused

_SIDES = {"L": "left", "R": "right", "B": ""}
_WORDS = {
    "accumbensarea": "nucleus accumbens",
    "bankssts": "banks of the superior temporal sulcus",
    "caudalanteriorcingulate": "caudal anterior cingulate",
    "caudalmiddlefrontal": "caudal middle frontal",
    "frontalpole": "frontal pole",
    "inferiorparietal": "inferior parietal",
    "inferiortemporal": "inferior temporal",
    "isthmuscingulate": "isthmus of the cingulate",
    "lateraloccipital": "lateral occipital",
    "lateralorbitofrontal": "lateral orbitofrontal",
    "medialorbitofrontal": "medial orbitofrontal",
    "middletemporal": "middle temporal",
    "parsopercularis": "pars opercularis",
    "parsorbitalis": "pars orbitalis",
    "parstriangularis": "pars triangularis",
    "posteriorcingulate": "posterior cingulate",
    "rostralanteriorcingulate": "rostral anterior cingulate",
    "rostralmiddlefrontal": "rostral middle frontal",
    "superiorfrontal": "superior frontal",
    "superiorparietal": "superior parietal",
    "superiortemporal": "superior temporal",
    "temporalpole": "temporal pole",
    "thalamusproper": "thalamus",
    "transversetemporal": "transverse temporal",
}


@dataclass(frozen=True, slots=True)
class Region:
    atlas_id: int
    structure: str
    side: str
    """`left`, `right`, or empty for a structure of the midline."""
    is_cortex: bool

    @property
    def name(self) -> str:
        return f"{self.side} {self.structure}".strip()


def read_regions(table: Path) -> tuple[Region, ...]:
    """The rows of an atlas's CSV file, in the form that abagen uses."""
    try:
        with table.open(newline="", encoding="utf-8-sig") as file:
            return tuple(
                Region(
                    atlas_id=int(row["id"]),
                    structure=_WORDS.get(row["label"], row["label"]),
                    side=_SIDES[row["hemisphere"]],
                    is_cortex=row["structure"] == "cortex",
                )
                for row in csv.DictReader(file)
            )
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise Refused(
            f"The atlas needs {table} beside it, with the columns id, label, "
            "hemisphere (L, R or B) and structure (cortex or anything else)."
        ) from error


def numbers_of(regions: tuple[Region, ...], *structures: str) -> list[int]:
    """The values that stand for these structures, on either side, in a label map."""
    return [number for number, region in enumerate(regions, 1) if region.structure in structures]
