"""An archive that speaks C-FIND, and C-MOVE or C-GET."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace

from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext, build_context

from cbir_node.dicom.archive.connection import Matches, Order, Shipment, Values
from cbir_node.dicom.files.instances import IMAGE_CLASSES, RAW_SYNTAXES
from cbir_node.dicom.files.pixels import TRANSFER_SYNTAXES
from cbir_node.dicom.files.tags import Tags
from cbir_node.dicom.net import client, query
from cbir_node.dicom.net.deadline import Interrupted
from cbir_node.dicom.volumes.marks import MARK_CLASSES
from cbir_node.errors import Refused
from cbir_node.settings.peers import Peer

_MODELS = {"move": "1.2.840.10008.5.1.4.1.2.2.2", "get": "1.2.840.10008.5.1.4.1.2.2.3"}
_UNKNOWN_DESTINATION, _OUT_OF_RESOURCES = 0xA801, 0xA700
_READ_CLASSES = {*IMAGE_CLASSES, *MARK_CLASSES}
_CLASSIC_CLASSES = (uid.CTImageStorage, uid.PositronEmissionTomographyImageStorage, uid.MRImageStorage)
_USUAL_SYNTAXES = (
    *(*RAW_SYNTAXES, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.JPEG2000),
)
_MOST_NAMELESS = 3
"""Objects whose class the archive does not state, and that it cannot send even singly."""
_MOST_INSTANCES = 100_000
_INSTANCE_KEYS = {"SOPInstanceUID": "", "SOPClassUID": ""}
_OTHER_CLASSES = (
    *MARK_CLASSES,
    uid.SecondaryCaptureImageStorage,
    uid.RawDataStorage,
    uid.RealWorldValueMappingStorage,
    uid.KeyObjectSelectionDocumentStorage,
    uid.BasicTextSRStorage,
    uid.XRayRadiationDoseSRStorage,
    uid.EncapsulatedPDFStorage,
)
"""What may lie among the images. A C-GET must name every class beforehand, in 128 contexts at most."""


class DimseArchive:
    """A DIMSE connection. It holds one association at a time, and opens another once the archive ends it."""

    def __init__(self, calling: str, peer: Peer) -> None:
        self._calling, self._peer = calling, peer
        self._stack = ExitStack()
        self._open: tuple[str, Association] | None = None

    def find(self, level: str, keys: Values, most: int) -> Matches:
        identifier = {"QueryRetrieveLevel": level, **keys}
        answer = query.find_on(self._association("find"), self._peer, identifier, query.STUDY_ROOT, most)
        return Matches([{key: tags.text(key) for key in keys} for tags in answer.rows], answer.is_cut)

    def retrieve(self, order: Order) -> Shipment:
        if self._peer.retrieve == "move":
            last = self._request(order, set())
            return Shipment(last.get("NumberOfCompletedSuboperations") or 0, self._problem(last))
        received: set[str] = set()
        try:
            problem = self._problem(self._request(order, received))
        except Interrupted:  # some archives abort at the first object that they cannot send
            if order.deadline.breach or (left_out := self._get_around_others(order, received)) is None:
                raise
            return Shipment(len(received), None, left_out)
        if problem and (left_out := self._get_around_others(order, received)) is not None:
            return Shipment(len(received), None, left_out)
        return Shipment(len(received), problem)

    def _request(self, order: Order, received: set[str]) -> Dataset:
        """Send one C-MOVE or C-GET, and return its final status. A C-GET adds what came to `received`."""
        keys = {"QueryRetrieveLevel": "STUDY", "StudyInstanceUID": order.study_uid}
        if order.series_uid:
            keys |= {"QueryRetrieveLevel": "SERIES", "SeriesInstanceUID": order.series_uid}
        if order.instance_uid:
            keys |= {"QueryRetrieveLevel": "IMAGE", "SOPInstanceUID": order.instance_uid}
        method, identifier = self._peer.retrieve, query.identifier(keys)
        association, last = self._association(method), Dataset()
        failures: list[OSError] = []
        with query.within(order.deadline, association):
            if method == "get":
                association.bind(evt.EVT_C_STORE, _on_store, [order, received, failures])
                last = _follow(association.send_c_get(identifier, _MODELS[method]), order)
                association.unbind(evt.EVT_C_STORE, _on_store)
            else:
                last = _follow(association.send_c_move(identifier, self._calling, _MODELS[method]), order)
        if failures:  # the node's own, which must not pass for an object that the archive cannot send
            raise failures[0]
        if last.get("Status") in (None, *query.PENDING):
            raise query.broken_off(association, self._peer, order.deadline, f"a C-{method.upper()}")
        return last

    def _get_around_others(self, order: Order, received: set[str]) -> int | None:
        """Finish a C-GET that failed on objects of classes that the node neither reads nor proposed.

        Gets each missing image singly. Returns how many objects stay behind, or None if the failure stands.
        """
        listed = {} if order.instance_uid else {row["SOPInstanceUID"]: row for row in self._listed(order)}
        missing = [row for instance_uid, row in listed.items() if instance_uid not in received]
        if not received <= listed.keys() or all(row["SOPClassUID"] in _READ_CLASSES for row in missing):
            return None
        wanted = [row for row in missing if row["SOPClassUID"] in ("", *_READ_CLASSES)]
        nameless = 0
        for row in wanted:
            single = replace(order, series_uid=row["SeriesInstanceUID"], instance_uid=row["SOPInstanceUID"])
            with suppress(Interrupted):
                self._request(single, received)
            if single.instance_uid not in received:
                nameless += 1
                if row["SOPClassUID"] or nameless > _MOST_NAMELESS or order.deadline.breach:
                    return None
        return len(missing) - len(wanted) + nameless if received else None

    def _listed(self, order: Order) -> list[Values]:
        """List the instances of an order, with their classes where the archive states them."""
        keys = {"StudyInstanceUID": order.study_uid, "SeriesInstanceUID": order.series_uid}
        try:
            series = [keys] if order.series_uid else self.find("SERIES", keys, _MOST_INSTANCES).rows
            return [
                {**row, **one}
                for one in series
                for row in self.find("IMAGE", {**one, **_INSTANCE_KEYS}, _MOST_INSTANCES).rows
            ]
        except Interrupted:  # not every archive answers at this level
            return []

    def close(self) -> None:
        self._open = None
        self._stack.close()

    def _association(self, purpose: str) -> Association:
        if self._open is None or self._open[0] != purpose or not self._open[1].is_established:
            self.close()
            self._open = purpose, self._associate(purpose)
        return self._open[1]

    def _associate(self, purpose: str) -> Association:
        if purpose == "find":
            return self._stack.enter_context(query.finding(self._calling, self._peer))
        storage = _storage_contexts() if purpose == "get" else []
        contexts = [build_context(_MODELS[purpose], list(RAW_SYNTAXES)), *storage]
        classes = sorted({str(context.abstract_syntax) for context in storage})
        association = self._stack.enter_context(
            client.associate(self._calling, self._peer, contexts, classes)
        )
        if not any(one.abstract_syntax == _MODELS[purpose] for one in association.accepted_contexts):
            raise Refused(
                f"{client.describe(self._peer)} does not offer C-{purpose.upper()}. "
                f"Allow it for {self._calling}, or change the peer's `retrieve`."
            )
        return association

    def _problem(self, last: Dataset) -> str | None:
        name, failed = client.describe(self._peer), last.get("NumberOfFailedSuboperations") or 0
        if last.Status == _UNKNOWN_DESTINATION:
            raise Refused(
                f"{name} does not know the node's AE title, {self._calling}. "
                "Add it there as a C-MOVE destination, with the node's host and port."
            )
        if not failed and (last.Status == 0 or (last.Status == 0xB000 and _warned(last))):
            return None
        problem = f"{name} ended the retrieval with status {last.Status:04X}"
        if self._peer.retrieve == "move" and not last.get("NumberOfCompletedSuboperations"):
            return (
                f"{problem}. If it always does, it does not know the node's AE title, {self._calling}, "
                "or cannot reach the host and port that it has for it."
            )
        return f"{problem}, and could not send {failed} images." if failed else f"{problem}."


def _warned(last: Dataset) -> bool:
    return bool(last.get("NumberOfWarningSuboperations"))


def _follow(answers: Iterable[tuple[Dataset, object]], order: Order) -> Dataset:
    """Read a retrieval's answers to the end, and return the last status.

    Only a changed status puts off the deadline, since an archive that repeats the same counts is stalled too.
    """
    last = Dataset()
    for status, _ in answers:
        if status != last:
            order.deadline.touch()
        last = status
    return last


def _on_store(event: evt.Event, order: Order, received: set[str], failures: list[OSError]) -> int:
    order.deadline.touch()
    tags = Tags((event.dataset,))
    try:
        if order.accepts(tags):
            order.store([event.encoded_dataset()])
    except OSError as error:
        failures.append(error)
        return _OUT_OF_RESOURCES
    received.add(tags.text("SOPInstanceUID"))
    return 0


def _storage_contexts() -> list[PresentationContext]:
    """Build the storage contexts for a C-GET.

    Each syntax has its own context as far as they go round, so that an image can be sent as it is stored.
    """
    contexts = [build_context(sop_class, list(TRANSFER_SYNTAXES)) for sop_class in _OTHER_CLASSES]
    for sop_class in IMAGE_CLASSES:
        apart = TRANSFER_SYNTAXES if sop_class in _CLASSIC_CLASSES else _USUAL_SYNTAXES
        contexts += [build_context(sop_class, syntax) for syntax in apart]
        if rest := [str(syntax) for syntax in TRANSFER_SYNTAXES if syntax not in apart]:
            contexts.append(build_context(sop_class, list(rest)))
    return contexts
