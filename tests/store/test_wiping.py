"""Wiping an SQLite file: nothing deleted stays, and nothing else changes."""

import os
import random
import re
import sqlite3
from contextlib import closing, nullcontext
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import event

from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.errors import Unavailable
from cbir_node.services.admin import forget
from cbir_node.services.delivery.sending import deliver_due
from cbir_node.services.serve_lock import only_one_serving
from cbir_node.store import wiping
from cbir_node.store.database import SQLITE_FILE, Database
from testkit.programs import storescp
from testkit.spots import series


def connect(folder):
    connection = sqlite3.connect(folder / SQLITE_FILE, timeout=60, check_same_thread=False)
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA synchronous = OFF")
    return closing(connection)


def churn(connection, seed, rounds):
    """Rows come, grow and shrink, so that SQLite moves them between pages."""
    draw = random.Random(seed)
    with connection:
        for _ in range(rounds):
            number = draw.randrange(2000)
            words = f"<{number:05}>" * draw.choice([1, 5, 40, 900])
            connection.execute("REPLACE INTO notes VALUES (?, ?, ?)", (number, f"<{number:05}>", words))


def on_disk(folder):
    content = b"".join(path.read_bytes() for path in folder.glob(f"{SQLITE_FILE}*"))
    return set(map(int, re.findall(rb"<(\d{5})>", content)))


@pytest.fixture
def database(tmp_path):
    database = Database(None, tmp_path)
    database.close()
    with connect(tmp_path) as connection:
        connection.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, name TEXT UNIQUE, words TEXT)")
        churn(connection, 0, 6000)
        with connection:
            connection.execute("DELETE FROM notes WHERE id % 7 = 0")
    return database


def test_only_the_deleted_rows_leave_the_file(database, tmp_path):
    with connect(tmp_path) as connection:
        kept = connection.execute("SELECT * FROM notes").fetchall()
    assert on_disk(tmp_path) > {row[0] for row in kept}, "secure_delete alone leaves traces"
    wiping.wipe(database)
    assert on_disk(tmp_path) == {row[0] for row in kept}
    with connect(tmp_path) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("SELECT * FROM notes").fetchall() == kept


def test_a_reader_that_never_ends_gives_the_remedy(database, tmp_path, monkeypatch):
    monkeypatch.setattr(wiping, "_PATIENCE_S", 0.1)
    with connect(tmp_path) as reader, connect(tmp_path) as writer:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM notes").fetchall()
        churn(writer, 1, 5)
        with pytest.raises(Unavailable, match="forget --wipe"):
            wiping.wipe(database)


def test_the_scratch_copy_of_the_catalog_lies_beside_it(database, tmp_path):
    def open_scratch_files():
        links = (os.path.realpath(one) for one in Path("/proc/self/fd").iterdir())
        folders.update(Path(one).parent for one in links if "etilqs" in one)  # SQLite's prefix for them

    folders = set()
    event.listen(database.engine, "connect", lambda own, _: own.set_progress_handler(open_scratch_files, 50))
    wiping.wipe(database)
    assert folders == {tmp_path}


@pytest.mark.parametrize(("is_served", "state"), [(True, "reported"), (False, "receiving")])
def test_a_served_node_reports_a_sent_study_before_the_wipe(quick, tmp_path, monkeypatch, is_served, state):
    def work_meanwhile(_seconds):
        deliver_due(quick.node)
        quick.wait(30)

    study, states = SyntheticStudy.numbered(1), []
    quick.receive(series(study))
    monkeypatch.setattr(forget, "time", SimpleNamespace(monotonic=count().__next__, sleep=work_meanwhile))
    monkeypatch.setattr(wiping, "wipe", lambda _: states.append(quick.record(study.uid)["state"]))
    serving = only_one_serving(quick.node) if is_served else nullcontext()
    with storescp(tmp_path / "pacs", quick.pacs_port), serving:
        forget.wipe(quick.node)
    assert states == [state]
