"""The SCP for C-ECHO and C-STORE. It reads no more of an instance than it needs to file it."""

import io
import logging
import socket
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pydicom import Dataset, uid
from pydicom.filereader import read_dataset
from pynetdicom import AE, AllStoragePresentationContexts, evt, register_uid
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from cbir_node.dicom import sockets
from cbir_node.dicom.instances import IMAGE_CLASSES, LAST_FILING_TAG, MANUFACTURER, PREAMBLE
from cbir_node.dicom.pixels import TRANSFER_SYNTAXES
from cbir_node.dicom.query_retrieve import Library, QueryRetrieve
from cbir_node.dicom.tags import Tags, dataset_of
from cbir_node.errors import Refused
from cbir_node.settings import Listener as ListenerSettings
from cbir_node.settings import is_loopback
from cbir_node.settings.peers import Peer

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_PRIVATE_CLASSES = {
    "1.3.12.2.1107.5.9.1": "SiemensCSANonImageStorage",
    "1.2.840.113619.4.30": "GEPETRawDataStorage",
    "1.3.46.670589.11.0.0.12.2": "PhilipsMRSeriesDataStorage",
    "1.3.46.670589.11.0.0.12.4": "PhilipsMRExamCardStorage",
}
STORAGE_CLASSES = {str(context.abstract_syntax) for context in AllStoragePresentationContexts} | {
    *_PRIVATE_CLASSES
}
_UNREAD_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)
"""Screenshots and the like are kept and never decoded, so a PACS need not decompress them."""
_FILING_TAGS = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
_MOST_ASSOCIATIONS = 128
_IDLE_S = 60

for _uid, _keyword in _PRIVATE_CLASSES.items():
    register_uid(_uid, _keyword, StorageServiceClass)


@dataclass(frozen=True, slots=True)
class Filing:
    study_uid: str
    is_own_output: bool
    was_requested: bool
    """Whether it comes by a C-MOVE that this node asked for."""


class Inbox(Protocol):
    """Where one association's instances go."""

    def put(self, filing: Filing, parts: Sequence[bytes | memoryview]) -> None:
        """Returns once the DICOM file is safe, or raises `OSError`."""

    def close(self) -> None: ...


class Listener:
    def __init__(
        self,
        settings: ListenerSettings,
        peers: Iterable[Peer],
        open_inbox: Callable[[], Inbox],
        library: Library | None = None,
    ) -> None:
        """With a `library`, configured peers may also query and retrieve."""
        self._settings = settings
        self._peers = tuple(peers)
        self._open_inbox = open_inbox
        self._query_retrieve = library and QueryRetrieve(settings.ae_title, self._peers, library)
        self._entity = AE(settings.ae_title)
        self._entity.add_supported_context(Verification)
        self._entity.maximum_associations = _MOST_ASSOCIATIONS
        self._entity.maximum_pdu_size = 1 << 20
        self._entity.network_timeout = _IDLE_S

    def start(self) -> None:
        address = self._settings.host, self._settings.port
        handlers = [
            (evt.EVT_REQUESTED, self._on_request),
            (evt.EVT_CONN_OPEN, lambda event: sockets.tune(event.assoc, _IDLE_S)),
        ]
        try:
            self._entity.start_server(address, block=False, evt_handlers=handlers)  # type: ignore[arg-type]
        except OSError as error:
            raise Refused(f"Cannot listen on {address[0]} port {address[1]}: {error.strerror}.") from error

    def stop(self) -> None:
        self._entity.shutdown()

    def _on_request(self, event: evt.Event) -> None:
        association = event.assoc
        request = association.requestor.primitive
        assert request is not None
        is_peer = self._is_peer(request.calling_ae_title, association.requestor.address)
        if not is_peer and not is_loopback(self._settings.host):
            log.warning(
                "Refused %r at %s, which is not a configured peer.",
                request.calling_ae_title,
                association.requestor.address,
            )
            association.acse.send_reject(0x01, 0x01, 0x03)
            association.kill()
            return
        # Copying every storage class for each association would cost more than storing an image.
        proposed = {str(context.abstract_syntax) for context in association.requestor.requested_contexts}
        association.acceptor.supported_contexts = [
            build_context(Verification),
            *map(_context, proposed & STORAGE_CLASSES),
        ]
        if is_peer and self._query_retrieve:
            self._query_retrieve.offer(association)
        inbox = self._open_inbox()
        association.bind(evt.EVT_C_STORE, self._on_store, [inbox])
        association.bind(evt.EVT_DATA_SENT, lambda _: sockets.acknowledge_quickly(association))
        for ending in (evt.EVT_RELEASED, evt.EVT_ABORTED, evt.EVT_CONN_CLOSE):
            association.bind(ending, lambda _: inbox.close())

    def _is_peer(self, ae_title: str, address: str) -> bool:
        return any(
            peer.ae_title == ae_title.strip() and address in _addresses(peer.host) for peer in self._peers
        )

    def _on_store(self, event: evt.Event, inbox: Inbox) -> int | Dataset:
        request = event.request
        content: io.BytesIO = request.DataSet  # type: ignore[union-attr, assignment]
        tags = _filing_tags(content, uid.UID(event.context.transfer_syntax))
        if missing := [keyword for keyword in _FILING_TAGS if not tags.text(keyword)]:
            return dataset_of(Status=CANNOT_UNDERSTAND, ErrorComment=f"No readable {missing[0]}")
        originator = getattr(request, "MoveOriginatorApplicationEntityTitle", None) or ""
        filing = Filing(
            tags.text("StudyInstanceUID"),
            is_own_output=tags.text("Manufacturer") == MANUFACTURER,
            was_requested=originator.strip() == self._settings.ae_title,
        )
        try:
            inbox.put(filing, [PREAMBLE + encode_file_meta(event.file_meta), content.getbuffer()])
        except OSError as error:
            log.error("An instance could not be stored: %s.", error.strerror)
            return dataset_of(Status=OUT_OF_RESOURCES, ErrorComment=str(error.strerror)[:64])
        return SUCCESS


def _context(sop_class: str) -> PresentationContext:
    return build_context(
        sop_class, [*TRANSFER_SYNTAXES, *(() if sop_class in IMAGE_CLASSES else _UNREAD_SYNTAXES)]
    )


def _filing_tags(content: io.BytesIO, syntax: uid.UID) -> Tags:
    content.seek(0)
    try:
        header = read_dataset(
            content, syntax.is_implicit_VR, True, stop_when=lambda tag, *_: int(tag) > LAST_FILING_TAG
        )
    except Exception:  # noqa: BLE001 - pydicom has no one type for bytes that it cannot parse
        header = Dataset()
    return Tags((header,))


def _addresses(host: str) -> set[str]:
    try:
        return {str(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
    except OSError:
        return set()
