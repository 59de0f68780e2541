"""Wiping an SQLite file in place: nothing deleted stays, nothing else changes, and writers go on."""

import random
import re
import sqlite3
import threading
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


@pytest.mark.parametrize("has_pointer_maps", [False, True])
def test_only_the_deleted_rows_leave_the_file(database, tmp_path, has_pointer_maps):
    with connect(tmp_path) as connection:
        kept = connection.execute("SELECT * FROM notes").fetchall()
    assert on_disk(tmp_path) > {row[0] for row in kept}, "secure_delete alone leaves traces"
    if has_pointer_maps:
        with connect(tmp_path) as connection:
            connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
    wiping.wipe(database)
    assert on_disk(tmp_path) == {row[0] for row in kept}
    with connect(tmp_path) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("SELECT * FROM notes").fetchall() == kept


def test_a_connection_that_had_the_old_pages_in_its_cache_does_not_write_them_back(database, tmp_path):
    with connect(tmp_path) as other:
        other.execute("PRAGMA cache_size = 100000")
        kept = {row[0] for row in other.execute("SELECT * FROM notes")}
        wiping.wipe(database)
        with other:
            other.execute("UPDATE notes SET words = replace(words, '>', ']')")
    assert on_disk(tmp_path) == kept


def test_a_writer_goes_on_meanwhile_and_loses_nothing(database, tmp_path, monkeypatch):
    monkeypatch.setattr(wiping, "_PAGES_A_TURN", 40)
    done, rounds = threading.Event(), []
    with connect(tmp_path) as other, closing(sqlite3.connect(":memory:")) as twin:
        other.backup(twin)

        def write():
            while not done.wait(0.01):
                churn(other, len(rounds), 5)
                rounds.append(len(rounds))

        writer = threading.Thread(target=write)
        writer.start()
        try:
            wiping.wipe(database)
        finally:
            done.set()
            writer.join()
        for seed in rounds:
            churn(twin, seed, 5)
        assert len(rounds) > 3 and other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert (
            other.execute("SELECT * FROM notes").fetchall() == twin.execute("SELECT * FROM notes").fetchall()
        )


def test_a_reader_that_never_ends_gives_the_remedy(database, tmp_path, monkeypatch):
    monkeypatch.setattr(wiping, "_PATIENCE_S", 0.1)
    with connect(tmp_path) as reader, connect(tmp_path) as writer:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM notes").fetchall()
        churn(writer, 1, 5)
        with pytest.raises(Unavailable, match="forget --wipe"):
            wiping.wipe(database)
