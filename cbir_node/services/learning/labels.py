"""Attaches a file's outcomes to cases. Nothing is guessed, and a conflict changes nothing."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cbir_node.errors import Refused
from cbir_node.services.learning.label_files import LabelLine, read_labels
from cbir_node.services.learning.named_findings import HOW_TO_NAME, named_lesion
from cbir_node.services.learning.synonyms import Synonyms
from cbir_node.services.node import Node
from cbir_node.settings import Labels
from cbir_node.store.database import Session, in_turns
from cbir_node.store.queries import cases, findings, studies
from cbir_node.store.queries.labels import set_labels
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.studies import StudyRow

_MOST_NAMED = 20
_READ_AT_ONCE, _WRITTEN_AT_ONCE = 1000, 100


@dataclass(frozen=True, slots=True)
class LabelImport:
    labelled: int
    changed: int
    unmatched: list[str]
    """A sentence for each row."""


@dataclass(frozen=True, slots=True, eq=False)
class _Known:
    """What the catalog has for some rows of a file."""

    by_uid: Mapping[str, StudyRow]
    by_accession: Mapping[str, Sequence[StudyRow]]
    cases_by_study: Mapping[int, Sequence[CaseRow]]


def import_labels(node: Node, path: Path) -> LabelImport:
    """Give each case the label that the file has for it, and name the rows that fit none."""
    lines, synonyms = read_labels(path), Synonyms(node.settings.synonyms)
    wanted: dict[int, list[tuple[LabelLine, str]]] = defaultdict(list)
    unmatched = []
    for start in range(0, len(lines), _READ_AT_ONCE):
        some = lines[start : start + _READ_AT_ONCE]
        with node.database.reading() as session:
            known = _look_up(session, some)
        for line in some:
            try:
                rows = _cases(known, line, synonyms)
                for row, category in _labelled(node.settings.labels, synonyms, rows, line.label):
                    wanted[row.id].append((line, category))
            except Refused as refusal:
                unmatched.append(f"Row {line.number}: {refusal}")
    _require_agreement(list(wanted.values()))
    if not wanted:
        raise Refused("\n".join([f"No row of {path} could be matched, so nothing was imported.", *unmatched]))
    changed = _store(node, {case_id: claims[0][1] for case_id, claims in wanted.items()})
    return LabelImport(len(wanted), changed, unmatched)


def _store(node: Node, categories: Mapping[int, str]) -> int:
    """Label cases by id, and count those that changed. An import that was cut off can be run again."""
    changed = 0
    for ids in in_turns(list(categories), _WRITTEN_AT_ONCE):
        with node.database.writing() as session:
            rows = filter(None, map(cases.by_ids(session, ids, with_studies=False).get, ids))
            new = {
                row: categories[row.id] for row in rows if row.is_current and row.label != categories[row.id]
            }
            set_labels(session, new)
        changed += len(new)
    return changed


def _look_up(session: Session, lines: Sequence[LabelLine]) -> _Known:
    whole = any(line.names_finding for line in lines)
    by_uid = studies.by_uids(session, {line.study_uid for line in lines}, whole=whole)
    accessions = {line.accession for line in lines if not line.study_uid}
    by_accession = studies.by_accessions(session, accessions, whole=whole)
    ids = {study.id for own in (by_uid.values(), *by_accession.values()) for study in own}
    return _Known(by_uid, by_accession, cases.standing_for_each(session, ids, with_studies=False))


def _cases(known: _Known, line: LabelLine, synonyms: Synonyms) -> list[CaseRow]:
    """Find what a row labels: a study's own case, or the cases of the one lesion that it names."""
    found = _studies(known, line)
    rows = list({row.id: row for study in found for row in known.cases_by_study[study.id]}.values())
    if len(found) > 1 and (
        len({study.patient for study in found}) > 1 or len({row.study_id for row in rows}) > 1
    ):
        raise Refused(f"{len(found)} studies have that accession. Give the study UID.")
    if not rows:
        raise Refused(f"the study has no case to label; it is {found[0].state}, with no finding.")
    whole = [row for row in rows if row.anchor is None]
    if not line.names_finding or not any(row.lesion_ids for row in rows):
        if not whole and len(rows) > 1:
            raise Refused(f"the study has {len(rows)} findings. {HOW_TO_NAME}")
        return whole or rows
    lesions = [one for study in found for one in findings.listed(study) if one.is_lesion]
    lesion = named_lesion(line, lesions, synonyms)
    if not (own := [row for row in rows if row.main_lesion_id in lesion.ids]):
        raise Refused("the finding that it names is no case of its own. Name none, to label the study.")
    return own


def _labelled(
    labels: Labels, synonyms: Synonyms, rows: Sequence[CaseRow], typed: str
) -> list[tuple[CaseRow, str]]:
    """Pair each of these cases with the category that was typed, if its analysis has that one."""
    if not typed:
        raise Refused("its label is empty.")
    if pairs := [
        (row, found)
        for row in rows
        if (found := synonyms.category(typed, labels.of(row.analysis, row.body_part)))
    ]:
        return pairs
    name, offered = rows[0].analysis, labels.of(rows[0].analysis, rows[0].body_part)
    raise Refused(
        f'"{typed}" is not one of labels.{name} in the settings ({", ".join(offered)}), '
        "nor a synonym of just one. Add it under [synonyms]."
    )


def _studies(known: _Known, line: LabelLine) -> Sequence[StudyRow]:
    if line.study_uid:
        study = known.by_uid.get(line.study_uid)
        if study is None:
            raise Refused(f"no indexed study has the UID {line.study_uid}.")
        if line.accession and study.accession and line.accession.casefold() != study.accession.casefold():
            raise Refused(f"the study with that UID does not have the accession {line.accession}.")
        return [study]
    if not line.accession:
        raise Refused("it has neither an accession nor a study UID.")
    if found := known.by_accession[line.accession]:
        return found
    hint = (
        " A spreadsheet may have dropped leading zeros or digits."
        if re.fullmatch(r"[\d.,E+]+", line.accession)
        else ""
    )
    raise Refused(f"no indexed study has the accession {line.accession}.{hint}")


def _require_agreement(claims: Sequence[Sequence[tuple[LabelLine, str]]]) -> None:
    conflicts = [
        "Rows "
        + " and ".join(f"{line.number} ({category})" for line, category in own)
        + " label the same case."
        for own in claims
        if len({category for _, category in own}) > 1
    ]
    if conflicts:
        more = [f"And {len(conflicts) - _MOST_NAMED} more."] if len(conflicts) > _MOST_NAMED else []
        raise Refused(
            "\n".join(["Rows conflict, so nothing was imported.", *islice(conflicts, _MOST_NAMED), *more])
        )
