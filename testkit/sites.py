"""A node as an administrator runs it, and its services driven in-process with a clock that tests turn."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.net.listener import Listener
from cbir_node.dicom.net.reception import Filing
from cbir_node.services.delivery.query_retrieve import ReportLibrary
from cbir_node.services.intake import cataloging
from cbir_node.services.intake.identity import queue_owed_revisions
from cbir_node.services.intake.receive import SpoolInbox
from cbir_node.services.node import Node
from cbir_node.services.runtime import clock, work
from cbir_node.services.search.records import status_records
from cbir_node.settings import load_settings
from cbir_node.store.queries import outbox, studies
from testkit.programs import PATIENCE_S, free_port, is_open, run, until
from testkit.spots import Spots

COMMAND = str(Path(sys.executable).with_name("cbir-node"))


class Site:
    """A settings file in a folder. Keywords are settings: `Site(folder, listener__quiet_seconds=1)`."""

    environment = None
    """Of its processes, unless it is this one's."""

    def __init__(self, folder, **settings):
        folder.mkdir(exist_ok=True, parents=True)
        self.folder, self.config, self.log = folder, folder / "cbir-node.toml", folder / "serve.log"
        self.port, self.pacs_port = free_port(), free_port()
        self.values = {}
        defaults = {
            "data_dir": "data",
            "listener__port": self.port,
            "listener__quiet_seconds": 1,
            "web__port": free_port(),
            "peers__pacs__port": self.pacs_port,
            "reports__send_to": "pacs",
            "queue__workers": 1,
            "storage__min_free_gb": 0,
        }
        self.configure(**defaults | settings)

    def configure(self, **settings):
        self.values |= settings
        lines = (
            f"{key.replace('__', '.')} = {json.dumps(value)}\n"
            for key, value in self.values.items()
            if value is not None
        )
        self.config.write_text("".join(lines))
        self.node = Node(load_settings(self.config))

    def cli(self, *arguments, status=0):
        command = [COMMAND, "--config", self.config, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, cwd=self.folder)
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def record(self, uid):
        return next((record for record in status_records(self.node) if record["study_uid"] == uid), None)

    def wait_for(self, uid, *states):
        def reached():
            record = self.record(uid)
            assert not record or record["state"] != "failed" or "failed" in states, self.log.read_text()
            return record if record and record["state"] in states else None

        return until(reached, states, lambda: f"{self.record(uid)}\n{self.log.read_text()}")

    @contextmanager
    def serving(self, *options, environment=None):
        environment = environment or self.environment
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [COMMAND, "--config", self.config, "serve", *options],
                stdout=log,
                stderr=log,
                env=environment,
                cwd=self.folder,
            )
        try:
            until(lambda: is_open(self.port) or process.poll() is not None, "the listener")
            assert process.poll() is None, self.log.read_text()
            yield process
        finally:
            kill_tree(process)
            until(lambda: not is_open(self.port), "the listener to end")

    def storescu(self, *paths, options=()):
        run("storescu", "-aec", "CBIR", "-R", "+sd", "+r", "-nh", *options, "127.0.0.1", self.port, *paths)


@contextmanager
def listening(site):
    """The listener in this process. What it took is catalogued when it stops."""
    node = site.node
    peers, library = node.settings.peers.values(), ReportLibrary(node)
    listener = Listener(node.settings.listener, peers, lambda: SpoolInbox(node.spool), library)
    listener.start()
    try:
        yield
    finally:
        listener.stop()
    for name in site.node.spool.announced():
        cataloging.catalog(site.node, name)


def kill_tree(process):
    """As a power cut would."""
    family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    process.kill()
    process.wait()
    for member in family:
        if member.is_running():
            try:
                os.kill(member.pid, signal.SIGKILL)
            except ProcessLookupError:
                continue


class Bench(Site):
    """The listener's inbox, the clerk's chores and a worker, called in turn. Time passes only in `wait`."""

    def configure(self, **settings):
        super().configure(**settings)
        self.time = getattr(self, "time", 1_800_000_000.0)
        self.node.now = lambda: self.time

    def receive(self, images):
        """One association."""
        inbox = SpoolInbox(self.node.spool)
        for image in images:
            inbox.put(Filing(image.StudyInstanceUID, False, False), [encoded(image)])
        inbox.close()
        for name in self.node.spool.announced():
            cataloging.catalog(self.node, name)

    def wait(self, seconds=0):
        self.time += seconds
        clock.shorten_waits(self.node)
        queue_owed_revisions(self.node)
        cataloging.queue_settled(self.node)
        while lease := work.claim(self.node):
            work.run(self.node, lease)

    def analyze(self, images):
        self.receive(images)
        self.wait(1000)
        return self.record(images[0].StudyInstanceUID)

    def reports(self, uid):
        """The (SR, page) files of each revision, the oldest first."""
        with self.node.database.reading() as session:
            made = reversed(outbox.reports(session, studies.by_uid(session, uid).id))
            return [tuple(outbox.content(row) for row in report.objects) for report in made]


class QuickBench(Bench):
    """A bench whose only analysis is `Spots`, for the tiny series."""

    def configure(self, **settings):
        super().configure(**settings)
        self.node.analyses = {"nodule": Spots()}
