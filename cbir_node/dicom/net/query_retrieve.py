"""The Study Root SCP for C-FIND, C-MOVE and C-GET. It offers the node's current reports and nothing else."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Protocol

from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.presentation import build_context

from cbir_node.dicom.files.instances import PATIENT_KEYWORDS, RAW_SYNTAXES, own_header
from cbir_node.dicom.files.spelling import keep_spelling, read_to_send
from cbir_node.dicom.files.tags import Tags, dataset_of
from cbir_node.dicom.net import matching, sockets, tls
from cbir_node.errors import Refused, Unavailable
from cbir_node.settings.peers import Peer

log = logging.getLogger(__name__)

_FIND, _MOVE, _GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
_REPORT_CLASSES = (uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage, uid.SegmentationStorage)
_PENDING, _PENDING_WITHOUT_SOME_KEYS, _CANCELED = 0xFF00, 0xFF01, 0xFE00
_OUT_OF_RESOURCES, _UNABLE_TO_COUNT, _BAD_IDENTIFIER = 0xA700, 0xA701, 0xA900
_STALL_S = 60

_UNIQUE_KEYS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
_OF_STUDY = (
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "StudyID",
    "StudyDescription",
    "ReferringPhysicianName",
)
_OF_SERIES = ("Modality", "SeriesNumber", "SeriesDescription", "SeriesDate", "SeriesTime")
_OF_IMAGE = ("SOPClassUID", "InstanceNumber", "ContentDate", "ContentTime")
_KEYS: dict[str, tuple[str, ...]] = {"STUDY": ("StudyInstanceUID", *PATIENT_KEYWORDS, *_OF_STUDY)}
_KEYS["SERIES"] = (*_KEYS["STUDY"], "SeriesInstanceUID", *_OF_SERIES)
_KEYS["IMAGE"] = (*_KEYS["SERIES"], "SOPInstanceUID", *_OF_IMAGE)
_NOT_KEYS = ("", "QueryRetrieveLevel", "SpecificCharacterSet", "TimezoneOffsetFromUTC")

Answer = tuple[int | Dataset, Dataset | None]


@dataclass(frozen=True, slots=True)
class Query:
    level: str
    keys: Mapping[str, str]
    """By keyword. A key that only asks for a value is empty."""

    def exactly(self, keyword: str) -> list[str] | None:
        """Return the values that a key lists, or None if it is universal or has a wildcard."""
        wanted = self.keys.get(keyword, "")
        return wanted.split("\\") if wanted and not matching.has_wildcard(wanted) else None

    @property
    def days(self) -> tuple[date, date] | None:
        wanted = self.keys.get("StudyDate", "")
        return None if matching.is_universal(wanted) else matching.date_range(wanted)

    def admits(self, values: Mapping[str, str]) -> bool:
        """Tell whether the values match the query. A key that `values` lacks is not matched on."""
        return all(
            matching.matches(dictionary_VR(keyword), wanted, values[keyword])
            for keyword, wanted in self.keys.items()
            if wanted and keyword in values
        )


@dataclass(frozen=True, slots=True)
class Report:
    study_id: int
    files: Sequence[bytes]


class Library(Protocol):
    """The source of the reports that peers may find and fetch. Both methods may raise `Unavailable`."""

    def reports(self, query: Query) -> Iterator[Sequence[Report]]:
        """Yield pages of reports that hold at least every match. A page may be empty."""

    def note(self, ae_title: str, address: str, study_ids: Sequence[int], *, is_retrieval: bool) -> None:
        """Record that a peer gets these studies. It is called before anything about them leaves the node."""


class QueryRetrieve:
    def __init__(self, ae_title: str, peers: Iterable[Peer], library: Library) -> None:
        self._ae_title, self._library = ae_title, library
        self._destinations = {peer.ae_title: peer for peer in sorted(peers, key=_is_secured)}

    def offer(self, association: Association) -> None:
        """Add these services to an association that a configured peer has requested."""
        offered = [build_context(model, list(RAW_SYNTAXES)) for model in (_FIND, _MOVE, _GET)]
        for sop_class in _REPORT_CLASSES:
            if (role := association.requestor.role_selection.get(sop_class)) and role.scp_role:
                offered.append(build_context(sop_class, list(RAW_SYNTAXES)))
                offered[-1].scu_role = offered[-1].scp_role = True
        contexts = [*association.acceptor.supported_contexts, *offered]
        association.acceptor.supported_contexts = list({c.abstract_syntax: c for c in contexts}.values())
        association.bind(evt.EVT_C_FIND, self._on_find)
        association.bind(evt.EVT_C_MOVE, self._on_move)
        association.bind(evt.EVT_C_GET, self._retrieve)

    def _on_find(self, event: evt.Event) -> Iterator[Answer]:
        try:
            query = _query_of(event.identifier)
            for page in self._library.reports(query):
                sockets.drain(event.assoc)
                found = [(report, row) for report in page for row in self._rows(report, query)]
                self._note(event, [report for report, _ in found], is_retrieval=False)
                for match in found if found else (None,):  # a page without a match heeds a cancel too
                    if event.is_cancelled:
                        yield _CANCELED, None
                        return
                    if match:
                        yield _response(query, *match)
        except Refused as error:
            yield _failure(_BAD_IDENTIFIER, error), None
        except Unavailable as error:
            yield _failure(_OUT_OF_RESOURCES, error), None

    def _on_move(self, event: evt.Event) -> Iterator[Any]:
        peer = self._destinations.get((event.move_destination or "").strip())
        if peer is None:
            log.warning("A C-MOVE names %r, which is not a configured peer.", event.move_destination)
            yield None, None
            return
        contexts = [build_context(kind, syntax) for kind in _REPORT_CLASSES for syntax in RAW_SYNTAXES]
        handlers = [(evt.EVT_ACCEPTED, _prepare_to_move, [event.assoc.requestor.ae_title])]
        options = {"contexts": contexts, "evt_handlers": handlers, "tls_args": tls.client_arguments(peer)}
        yield peer.host, peer.port, options
        yield from self._retrieve(event)

    def _retrieve(self, event: evt.Event) -> Iterator[int | Answer]:
        """Yield the number of objects, and then each of them."""
        try:
            query = _retrieval_of(event.identifier)
            reports = (report for page in self._library.reports(query) for report in page)
            found = [(one, file) for one in reports for file in one.files if query.admits(_header(file))]
            self._note(event, [report for report, _ in found], is_retrieval=True)
        except (Refused, Unavailable) as error:
            yield 1  # pynetdicom takes a status only after a count, and answers success to a count of 0
            yield _failure(_BAD_IDENTIFIER if isinstance(error, Refused) else _UNABLE_TO_COUNT, error), None
            return
        yield len(found)
        for _, file in found:
            yield (_CANCELED, None) if event.is_cancelled else (_PENDING, read_to_send(file))

    def _rows(self, report: Report, query: Query) -> Iterator[dict[str, str]]:
        """Yield the matches at the query's level. Each object of a report is a series of its own."""
        headers = [_header(file) for file in report.files]
        derived = {
            "RetrieveAETitle": self._ae_title,
            "InstanceAvailability": "ONLINE",
            "ModalitiesInStudy": "\\".join(header["Modality"] for header in headers),
            "SOPClassesInStudy": "\\".join(header["SOPClassUID"] for header in headers),
            "NumberOfStudyRelatedSeries": str(len(headers)),
            "NumberOfStudyRelatedInstances": str(len(headers)),
        } | ({} if query.level == "STUDY" else {"NumberOfSeriesRelatedInstances": "1"})
        for header in headers[:1] if query.level == "STUDY" else headers:
            row = {keyword: header[keyword] for keyword in _KEYS[query.level]} | derived
            if query.admits(row):
                yield row

    def _note(self, event: evt.Event, reports: Sequence[Report], *, is_retrieval: bool) -> None:
        peer, study_ids = event.assoc.requestor, sorted({report.study_id for report in reports})
        self._library.note(peer.ae_title, peer.address, study_ids, is_retrieval=is_retrieval)


def _is_secured(peer: Peer) -> bool:
    """Tell whether a peer is reached by DIMSE over TLS.

    Such peers are sorted last. Of peers with one AE title the last counts, so a report never takes a plain
    way by chance.
    """
    return peer.tls_ca is not None and peer.url is None


def _query_of(identifier: Dataset) -> Query:
    tags = Tags((identifier,))
    level = tags.text("QueryRetrieveLevel")
    if level not in _UNIQUE_KEYS:
        raise Refused("QueryRetrieveLevel must be STUDY, SERIES or IMAGE")
    keys = {key.keyword: tags.text(key.tag) for key in identifier if key.keyword not in _NOT_KEYS}
    for keyword, wanted in keys.items():
        check = {"DA": matching.date_range, "TM": matching.time_range}.get(dictionary_VR(keyword))
        if check and not matching.is_universal(wanted):
            check(wanted)
    return Query(level, keys)


def _retrieval_of(identifier: Dataset) -> Query:
    """Read the query of a C-MOVE or C-GET, and refuse a universal one.

    One wrong key must not send every report that the node has.
    """
    query = _query_of(identifier)
    is_by_accession = query.level == "STUDY" and query.exactly("AccessionNumber")
    if not (query.exactly(_UNIQUE_KEYS[query.level]) or is_by_accession):
        raise Refused(f"A retrieve at this level needs {_UNIQUE_KEYS[query.level]}")
    return query


def _header(file: bytes) -> dict[str, str]:
    tags = Tags((own_header(file),))
    return {keyword: tags.text(keyword) for keyword in _KEYS["IMAGE"]}


def _response(query: Query, report: Report, row: Mapping[str, str]) -> Answer:
    wanted = (*query.keys, *_UNIQUE_KEYS.values(), "RetrieveAETitle")
    values = {keyword: row[keyword] for keyword in wanted if keyword in row}
    answer = dataset_of(SpecificCharacterSet="ISO_IR 192", QueryRetrieveLevel=query.level, **values)
    keep_spelling(answer, Tags((own_header(report.files[0]),)))
    return _PENDING if query.keys.keys() <= row.keys() else _PENDING_WITHOUT_SOME_KEYS, answer


def _failure(status: int, error: Exception) -> Dataset:
    log.warning("A query or retrieve was refused: %s", error)
    return dataset_of(Status=status, ErrorComment=str(error)[:64])


def _prepare_to_move(event: evt.Event, originator: str) -> None:
    """Tune a C-MOVE's outgoing association, and have its C-STOREs name the right originator.

    pynetdicom would name the node as the move's originator. The standard asks for the peer that asked.
    """
    association, send = event.assoc, event.assoc.send_c_store
    sockets.tune(association, _STALL_S)
    sockets.keep_answers_for_the_asker(association)

    def send_for_originator(dataset: Dataset, **options: Any) -> Dataset:
        options["originator_aet"] = originator
        return send(dataset, **options)

    association.send_c_store = send_for_originator  # type: ignore[assignment, method-assign]
