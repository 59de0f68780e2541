"""A real node beside a stand-in PACS, which sends it synthetic studies and takes its reports."""

import os
import secrets
import socket
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from cbir_node.demo.cohort import DemoStudy
from cbir_node.dicom.files.synthesis import SyntheticStudy, study_files
from cbir_node.dicom.net import client
from cbir_node.dicom.net.listener import Listener
from cbir_node.dicom.net.reception import Filing
from cbir_node.domain.states import State
from cbir_node.errors import Refused, Unavailable
from cbir_node.services.access import accounts
from cbir_node.services.access.audit import Actor
from cbir_node.services.node import Node
from cbir_node.services.runtime import supervisor
from cbir_node.services.search.records import Record, records_of
from cbir_node.settings import CONFIG_VARIABLE, Settings, load_settings
from cbir_node.settings import Listener as ListenerSettings
from cbir_node.settings.peers import Peer
from cbir_node.store.queries import cases, labels, studies

_PATIENCE_S = 600


class Stopped(Exception):
    """The user ended the demo before it was ready."""


class _FolderInbox:
    def __init__(self, folder: Path, numbers: Iterator[int]) -> None:
        self._folder, self._numbers = folder, numbers

    def put(self, filing: Filing, parts: Iterable[bytes | memoryview]) -> None:
        (self._folder / f"report-{next(self._numbers):03}.dcm").write_bytes(b"".join(parts))

    def close(self) -> None:
        """Do nothing, since nothing stays open."""


class Demo:
    def __init__(self, node: Node, pacs_folder: Path, stop: threading.Event) -> None:
        self.node, self.pacs_folder, self._stop = node, pacs_folder, stop
        own = node.settings.listener
        self._node_as_peer = Peer(ae_title=own.ae_title, host=own.host, port=own.port)
        self._numbers = count(1)
        self._wait(self._is_listening)

    def send(self, made: DemoStudy) -> str:
        """File a study in the stand-in PACS and forward it to the node. Returns its UID."""
        study = SyntheticStudy.numbered(next(self._numbers))
        files = study_files(study, made.draw(), made.calipers_mm())
        for number, content in enumerate(files):
            (self.pacs_folder / f"{study.accession}-{number:04}.dcm").write_bytes(content)
        for refusal in client.store("PACS", self._node_as_peer, files):
            if self._stop.is_set():
                raise Stopped
            if refusal:
                raise Refused(refusal.reason)
        return study.uid

    def await_report(self, uid: str, label: str | None = None) -> Record:
        self._wait(lambda: self._state(uid) in (State.REPORTED, State.NOT_ELIGIBLE, State.FAILED))
        with self.node.database.writing() as session:
            study = studies.by_uid(session, uid)
            assert study is not None
            for row in cases.standing_for(session, study.id)[:1]:
                if label in self.node.settings.labels.of(row.analysis):
                    labels.set_label(session, row, label)
            (record,) = records_of(session, [study])
        if record["state"] != State.REPORTED:
            raise Refused(f"A synthetic study ended as {record['state']}: {record['reason']}")
        return record

    def add_user(self, name: str) -> str:
        """Add an administrator, and return the password, which is new each time."""
        password = "-".join(secrets.token_hex(2) for _ in range(3))
        accounts.add(self.node, Actor("demo", ""), name, password, is_administrator=True)
        return password

    def _state(self, uid: str) -> str | None:
        with self.node.database.reading() as session:
            study = studies.by_uid(session, uid)
        return study.state if study else None

    def _is_listening(self) -> bool:
        try:
            client.echo("PACS", self._node_as_peer)
        except Unavailable:
            return False
        return True

    def _wait(self, is_done: Callable[[], bool]) -> None:
        deadline = self.node.now() + _PATIENCE_S
        while not self._stop.is_set() and not is_done():
            if self.node.now() > deadline:
                raise Refused("The demo's node does not respond. Its log above may say why.")
            self._stop.wait(0.1)
        if self._stop.is_set():
            raise Stopped


@contextmanager
def running_demo(site: Settings, stop: threading.Event) -> Iterator[Demo]:
    """Run a node and a stand-in PACS in a temporary folder.

    Of the site's settings only the ports are used, so that no synthetic case reaches a real index.
    """
    with tempfile.TemporaryDirectory(prefix="cbir-node-demo-") as scratch:
        pacs_folder, pacs_port, numbers = Path(scratch, "pacs"), _free_port(0), count(1)
        pacs_folder.mkdir()
        pacs = Listener(
            ListenerSettings(ae_title="PACS", port=pacs_port), (), lambda: _FolderInbox(pacs_folder, numbers)
        )
        node = Node(_demo_settings(Path(scratch), site, pacs_port))
        _ = node.database  # made here, before two threads want it
        serving = threading.Thread(target=supervisor.serve, args=(node, stop), kwargs={"schedule": False})
        pacs.start()
        serving.start()
        try:
            yield Demo(node, pacs_folder, stop)
        finally:
            stop.set()
            serving.join()
            pacs.stop()


def _demo_settings(folder: Path, site: Settings, pacs_port: int) -> Settings:
    config = folder / "cbir-node.toml"
    config.write_text(
        f"""
        data_dir = "data"
        log_level = "warning"
        listener = {{ port = {_free_port(site.listener.port)}, quiet_seconds = 1 }}
        web.port = {_free_port(site.web.port)}
        peers.pacs.port = {pacs_port}
        reports.send_to = "pacs"
        """
    )
    for variable in [name for name in os.environ if name.upper().startswith("CBIR_NODE_")]:
        del os.environ[variable]
    os.environ[CONFIG_VARIABLE] = str(config)
    return load_settings()


def _free_port(wanted: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as server:
            return int(server.getsockname()[1])
    except OSError:
        return _free_port(0)
