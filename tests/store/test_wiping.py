"""Wiping an SQLite file: nothing deleted stays, and nothing else changes."""

import random
import re
import sqlite3
from contextlib import closing

import pytest

from cbir_node.errors import Unavailable
from cbir_node.store import wiping
from cbir_node.store.database import SQLITE_FILE, Database


def connect(folder):
    connection = sqlite3.connect(folder / SQLITE_FILE, timeout=60, check_same_thread=False)
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA synchronous = OFF")
    return closing(connection)


def churn(connection, seed, count):
    """Rows come, grow and shrink, so that SQLite moves them between pages."""
    draw = random.Random(seed)
    with connection:
        for _ in range(count):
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
