"""Imports a file of outcomes: a registry's export, or HL7 messages."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cbir_node.domain.history import Entry, is_about
from cbir_node.domain.patient import Patient
from cbir_node.errors import Refused
from cbir_node.hl7.messages import split_file
from cbir_node.services.access import audit
from cbir_node.services.history.dates import Order
from cbir_node.services.history.labelling import catch_up
from cbir_node.services.history.receiving import entries_in
from cbir_node.services.history.registry_files import read_registry
from cbir_node.services.intake.history_entries import keep_results
from cbir_node.services.learning.table_files import MOST_BYTES
from cbir_node.services.node import Node
from cbir_node.store.database import in_turns
from cbir_node.store.queries import history

_HL7_START = re.compile(rb"\s*(MSH|FHS|BHS)\|")
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


@dataclass(slots=True)
class Import:
    noun: str
    """What the file's numbers count: rows or messages."""
    problems: dict[int, str] = field(default_factory=dict)
    entries: int = 0
    new: int = 0
    unknown: int = 0
    """Entries whose patient ID no study has."""
    labelled: int = 0
    proposed: int = 0

    @property
    def complaints(self) -> list[str]:
        return [f"{self.noun} {number}: {problem}" for number, problem in sorted(self.problems.items())]


def import_outcomes(
    node: Node, actor: audit.Actor, path: Path, *, issuer: str | None = None, dates: Order | None = None
) -> Import:
    """Take what can be read, and name the rest. Importing a file again changes nothing."""
    if path.stat().st_size > MOST_BYTES:
        raise Refused(f"{path} is larger than the limit of {MOST_BYTES // 10**6} MB. Split it.")
    made, numbered = _read_messages(node, path) or _read_rows(node, path, issuer, dates)
    if not numbered:
        raise Refused("\n".join([f"{path} holds no result that could be imported.", *made.complaints[:20]]))
    with node.database.writing() as session:
        audit.note(node, session, actor, "imported outcomes", detail=f"{len(numbered)} entries")
        before = history.count_suggestions(session)
    for page in in_turns(numbered, history.PAGE):
        with node.database.writing() as session:
            made.new += keep_results(node, session, [entry for _, entry in page], actor)
        _note_matches(node, made, page)
    while catch_up(node):
        pass
    with node.database.reading() as session:
        after = history.count_suggestions(session)
    made.labelled, made.proposed = (max(new - old, 0) for old, new in zip(before, after, strict=True))
    made.entries = len(numbered)
    return made


def _read_messages(node: Node, path: Path) -> tuple[Import, list[tuple[int, Entry]]] | None:
    """Read the file as HL7, if it is that. A byte order mark, which an editor adds, overrides MSH-18."""
    content = path.read_bytes()
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    if encoding:
        content = content.decode(encoding, errors="replace").encode()
    if not _HL7_START.match(content):
        return None
    made, numbered = Import("Message"), []
    for number, message in enumerate(split_file(content), 1):
        try:
            numbered += [(number, entry) for entry in entries_in(node, message, is_utf8=bool(encoding))]
        except Refused as refusal:
            made.problems[number] = str(refusal)
    return made, numbered


def _read_rows(
    node: Node, path: Path, issuer: str | None, dates: Order | None
) -> tuple[Import, list[tuple[int, Entry]]]:
    rows = read_registry(path, dates, node.now())
    made = Import("Row", rows.problems)
    bare = {
        number: entry.patients[0] for number, entry in rows.entries.items() if not entry.patients[0].issuer
    }
    issuers = dict.fromkeys(bare, issuer) if issuer is not None else _issuers(node, bare)
    numbered = []
    for number, entry in sorted(rows.entries.items()):
        if number in bare and number not in issuers:
            made.problems[number] = "the index has its patient ID under several issuers. Add --issuer."
        else:
            patient = entry.patients[0]
            patient = replace(patient, issuer=issuers.get(number) or patient.issuer)
            numbered.append((number, replace(entry, name=(*entry.name, patient.issuer), patients=(patient,))))
    return made, numbered


def _issuers(node: Node, patients: Mapping[int, Patient]) -> dict[int, str | None]:
    """Find the issuer for rows that state none. A row whose ID the index has under several is left out.

    Refuses if different rows point to different issuers, since one of them would be a stranger's.
    """
    ids, known = sorted({one.id for one in patients.values()}), dict[str, set[Patient]]()
    with node.database.reading() as session:
        everywhere = history.issuers(session)
        for start in range(0, len(ids), history.PAGE):
            holders = history.patients(session, ids[start : start + history.PAGE])
            known |= {one: set(own.values()) for one, own in holders.items() if own}
    found: dict[int, str | None] = {}
    assumed = set()
    for number, patient in patients.items():
        own = known.get(patient.id, set())
        stated = {one.issuer for one in own} - {""}
        if any(one.can_be_checked_against(patient) for one in own):
            found[number] = None  # its name or birth date will tell
        elif len(stated) < 2:
            assumed |= stated
            found[number] = (
                min(stated, default="") if own else min(everywhere) if len(everywhere) == 1 else None
            )
    if len(assumed) > 1:
        raise Refused(
            f"The index has these patient IDs under the issuers {', '.join(sorted(assumed))}. "
            "Say with --issuer whose IDs the file holds."
        )
    return found


def _note_matches(node: Node, made: Import, page: Sequence[tuple[int, Entry]]) -> None:
    with node.database.reading() as session:
        holders = history.patients(session, {one.id for _, entry in page for one in entry.patients})
    for number, entry in page:
        pairs = [(one, set(holders[one.id].values())) for one in entry.patients]
        if not any(own for _, own in pairs):
            made.unknown += 1
        elif not any(is_about(one, holder, own) for one, own in pairs for holder in own):
            made.problems[number] = (
                "the index has its patient ID, but with another name, birth date, sex or issuer, or for "
                "several people. It is shown for nobody."
            )
