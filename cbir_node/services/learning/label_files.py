"""Reads the rows of a label file: which study, which finding in it, and what label."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cbir_node.services.learning.table_files import (
    Cells,
    TableRow,
    matching_columns,
    read_table,
    single_columns,
)

_HEADERS = {
    "accession": r"acc(ession)?(number|num|no|nr|id)?",
    "study_uid": r"study(instance)?uid",
    "label": r"label|category|labelcategory",
    "outcome": r"outcome|diagnosis|class|stage|result",
    "position": r"(position|cent(er|re))(lps)?(mm)?",
    **{axis: rf"(position|cent(er|re)|pos|lps)?{axis}(lps)?(mm)?" for axis in "xyz"},
    "lobe": r"(lung)?lobe",
    "side": r"side|laterality",
    "series": r"se(ries)?(number|num|no|nr)?",
    "image": r"(image|img|ima?)(number|num|no|nr)?|instance(number|num|no|nr)",
}
_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d\d?)?"


@dataclass(frozen=True, slots=True)
class LabelLine:
    number: int
    """As a spreadsheet shows it."""
    accession: str
    study_uid: str
    label: str
    position: str
    lobe: str
    series: str
    image: str
    """The last four name a finding. They are as typed, and empty where the row has none."""

    @property
    def names_finding(self) -> bool:
        return bool(self.position or self.lobe or self.image)

    @property
    def position_mm(self) -> tuple[float, ...] | None:
        """The position (x, y, z): empty where none was given, and None if it is not three numbers."""
        text = unicodedata.normalize("NFKC", self.position).replace("\N{MINUS SIGN}", "-").strip("()[] ")
        parts = re.split(r",?[\s;\\]+", text) if re.search(r"[\s;\\]", text) else text.split(",")
        if len(parts) == 3 and all(re.fullmatch(_NUMBER, part) for part in parts):
            return tuple(float(part.replace(",", ".")) for part in parts)
        return None if text else ()


def read_labels(path: Path) -> list[LabelLine]:
    """Read the rows that name a study or give a label."""
    table = read_table(path, _is_header, "an `accession` or `study_uid` column and a `label` column")
    columns = single_columns(table.header, _columns(table.header))
    lines = (_line(row, columns) for row in table.rows)
    return [line for line in lines if line.accession or line.study_uid or line.label]


def _columns(header: Cells) -> dict[str, list[int]]:
    columns = matching_columns(header, _HEADERS)
    outcomes = columns.pop("outcome")
    return columns | {
        "label": columns["label"] or outcomes,
        "side": columns["side"] if columns["lobe"] else [],
    }


def _is_header(header: Cells) -> bool:
    columns = _columns(header)
    return bool(columns["label"] and (columns["accession"] or columns["study_uid"]))


def _line(row: TableRow, columns: Mapping[str, int]) -> LabelLine:
    def cell(key: str) -> str:
        return row.cell(columns.get(key))

    return LabelLine(
        row.number,
        cell("accession"),
        cell("study_uid"),
        cell("label"),
        position=cell("position") or " ".join(filter(None, map(cell, "xyz"))),
        lobe=cell("lobe") and f"{cell('side')} {cell('lobe')}".strip(),
        series=cell("series"),
        image=cell("image"),
    )
