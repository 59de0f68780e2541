"""Reads a table from a CSV or XLSX file, as people export them."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from cbir_node.errors import Refused

MOST_BYTES = 200_000_000
"""Of the file, and of an XLSX file's contents. A million rows take a tenth of that."""
_MOST_TITLE_ROWS = 30
_MOST_COLUMNS = 500
_KEPT_AS_TEXT = re.compile(r"""^(?:="(.*)"|'(.*))$""")
"""Two ways to make Excel keep leading zeros."""

Cells = Sequence[str]


@dataclass(frozen=True, slots=True)
class TableRow:
    number: int
    """As a spreadsheet shows it."""
    cells: Cells

    def cell(self, column: int | None) -> str:
        """Return the text in a column, trimmed. It is empty where the row has no such column."""
        if column is None or column >= len(self.cells):
            return ""
        return _KEPT_AS_TEXT.sub(r"\1\2", self.cells[column].replace("\0", "").strip())


@dataclass(frozen=True, slots=True)
class Table:
    header: Cells
    rows: list[TableRow]
    """Without empty rows and repeats of the header."""


def read_table(path: Path, is_header: Callable[[Cells], bool], wanted: str) -> Table:
    """Find the one table under a row that `is_header` accepts. `wanted` names its columns, for a refusal."""
    if path.stat().st_size > MOST_BYTES:
        raise Refused(f"{path} is larger than the limit of {MOST_BYTES // 10**6} MB. Split it.")
    try:
        tables = [table for rows in _readings(path) if (table := _table(rows, is_header))]
    except csv.Error as error:
        raise Refused(f"{path} is not valid CSV: {error}.") from error
    if not tables:
        raise Refused(f"{path} has no header row with {wanted}.")
    if len(tables) > 1:
        raise Refused(f"{path} has such a table on {len(tables)} sheets. Save the one to import by itself.")
    return tables[0]


def matching_columns(header: Cells, patterns: Mapping[str, str]) -> dict[str, list[int]]:
    """Find for each pattern the columns whose titles it matches, as lower-case letters and digits."""
    titles = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
    return {
        key: [column for column, title in enumerate(titles) if re.fullmatch(pattern, title)]
        for key, pattern in patterns.items()
    }


def single_columns(header: Cells, columns: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Keep the keys that have a column, and refuse a key that has several."""
    for key, found in columns.items():
        if len(found) > 1:
            titles = " and ".join(f'"{header[column]}"' for column in found)
            raise Refused(
                f"The columns {titles} could each be the {key}. Name the right one `{key}`, and no other."
            )
    return {key: found[0] for key, found in columns.items() if found}


def read_text(path: Path) -> str:
    """Read a text file in whatever encoding it was saved."""
    data = path.read_bytes()
    encoding = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    if encoding is None:
        raise Refused(f"{path} is neither text nor XLSX. Save it as CSV or XLSX.")
    return data.decode(encoding, errors="replace")


def _readings(path: Path) -> Iterator[Iterator[Cells]]:
    """Yield each way to read a file: each sheet, or the text split at each separator that it might use.

    Only the right one has a header.
    """
    if zipfile.is_zipfile(path):
        yield from _sheets(path)
        return
    text = read_text(path)
    for separator in ",;\t|":
        yield csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _sheets(path: Path) -> Iterator[Iterator[Cells]]:
    import openpyxl  # slow to import, and a CSV file does not need it

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise Refused(f"{path} unpacks to more than the limit of {MOST_BYTES // 10**6} MB. Split it.")
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state them wrongly
            sheets.append([[_shown(cell) for cell in row[:_MOST_COLUMNS]] for row in sheet.iter_rows()])
    except Refused:
        raise
    except Exception as error:  # openpyxl has no one type for a damaged file
        raise Refused(
            f"{path} is damaged, or is not an XLSX workbook. Save it again as CSV or XLSX."
        ) from error
    yield from map(iter, sheets)


def _shown(cell: Any) -> str:
    """Return a cell's text, with a whole number as Excel shows it.

    A format such as 000000 thus keeps its leading zeros.
    """
    value = cell.value
    if isinstance(value, int | float) and float(value).is_integer():
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if value is None else str(value)


def _table(rows: Iterator[Cells], is_header: Callable[[Cells], bool]) -> Table | None:
    numbered = enumerate(rows, 1)
    for _, header in islice(numbered, _MOST_TITLE_ROWS):
        if is_header(header):
            kept = [
                TableRow(number, row) for number, row in numbered if row != header and "".join(row).strip()
            ]
            return Table(header, kept)
    return None
