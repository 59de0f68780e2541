"""C-FIND, for studies or for a worklist."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset
from pynetdicom.association import Association
from pynetdicom.presentation import build_context

from cbir_node.dicom.files.instances import RAW_SYNTAXES
from cbir_node.dicom.files.tags import Tags
from cbir_node.dicom.net import client, sockets
from cbir_node.dicom.net.deadline import Deadline, Interrupted
from cbir_node.errors import Refused
from cbir_node.settings.peers import Peer

STUDY_ROOT = "1.2.840.10008.5.1.4.1.2.2.1"
WORKLIST = "1.2.840.10008.5.1.4.31"
MOST_ANSWERS = 1000
STALLS_PER_QUERY = 5
"""A whole query may take this many times the peer's `stall_seconds`."""
PENDING = (0xFF00, 0xFF01)
_CANCELLED = 0xFE00

Keys = Mapping[str, "str | Sequence[Keys]"]
"""By keyword. An empty value asks for it, and a sequence is a list of its items' keys."""


class Rejected(Interrupted):
    """The peer answered a query with a failure. It may dislike a key, or find the answer too large."""


@dataclass(frozen=True, slots=True)
class Answer:
    rows: list[Tags]
    """Each is decoded in its own character set."""
    is_cut: bool
    """Whether there are known to be more. Some peers cut an answer and do not say so."""


@contextmanager
def finding(calling: str, peer: Peer, model: str = STUDY_ROOT) -> Iterator[Association]:
    with client.associate(calling, peer, [build_context(model, list(RAW_SYNTAXES))]) as association:
        if not association.accepted_contexts:
            raise Refused(f"{client.describe(peer)} does not offer that C-FIND. Allow {calling} to query it.")
        yield association


def find_on(association: Association, peer: Peer, keys: Keys, model: str, most: int) -> Answer:
    deadline = Deadline(peer.stall_seconds, STALLS_PER_QUERY * peer.stall_seconds)
    rows: list[Tags] = []
    count, code = 0, None
    with within(deadline, association):
        for status, row in association.send_c_find(identifier(keys), model):
            deadline.touch()
            if (code := status.get("Status")) in PENDING:
                count += 1
                if count <= most and row is not None:
                    rows.append(Tags((row,)))
                elif count == most + 1:
                    association.send_c_cancel(1, query_model=model)
                elif count == most + MOST_ANSWERS:  # it pays no heed
                    sockets.cut(association)
    if code in (0, _CANCELLED) or count > most or (rows and code not in (None, *PENDING)):
        return Answer(rows, code != 0 or count > len(rows))
    if code in (None, *PENDING):
        raise broken_off(association, peer, deadline, "a query")
    raise Rejected(f"{client.describe(peer)} answers a query with status {code:04X}.")


@contextmanager
def within(deadline: Deadline, association: Association) -> Iterator[None]:
    """Run one request under a deadline. If the association ends first, the request has no final status."""
    association.dimse_timeout = association.network_timeout = None
    with deadline.enforced(partial(sockets.cut, association)), suppress(RuntimeError):
        yield


def broken_off(association: Association, peer: Peer, deadline: Deadline, what: str) -> Interrupted:
    if deadline.breach:
        return Interrupted(f"{client.describe(peer)} {deadline.breach} during {what}.")
    return Interrupted(
        f"{client.describe(peer)} broke off {what}. If it always does, it does not know the node's AE title, "
        f"{association.requestor.ae_title}, or does not allow it this."
    )


def identifier(keys: Keys) -> Dataset:
    dataset = Dataset()
    if not repr(keys).isascii():  # older archives refuse UTF-8, so it is named only where it is needed
        dataset.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        setattr(dataset, keyword, value if isinstance(value, str) else [identifier(item) for item in value])
    return dataset
