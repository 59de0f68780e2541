"""Wipes the traces of deleted rows from the database's files, without holding up other writers.

SQLite zeroes what is deleted (`secure_delete`). But old copies of a row stay in its log, and in the unused
middle of each page that the row has been moved in or out of. `VACUUM` would clear those by rewriting the
whole file under the write lock. Here only those bytes are overwritten, which SQLite never reads:
https://www.sqlite.org/fileformat.html#b_tree_pages calls them the unallocated region.
"""

import os
import sqlite3
import struct
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import OperationalError

from cbir_node.errors import Unavailable
from cbir_node.store.database import Database, in_turns

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""Of a b-tree page, by its first byte."""
_MOST_PAGES = 2**25
"""Any other page begins with a page number. Below this, that cannot look like a b-tree page's first byte."""
_READ_BYTES = 2**20
_PAGES_A_TURN = 1000
_MOST_PASSES = 3
_PATIENCE_S, _TRY_S, _PAUSE_S = 120, 0.05, 0.2


def wipe(database: Database) -> None:
    """Leave nothing of deleted rows in the files. No other thread may use the database meanwhile."""
    try:
        if database.is_sqlite:
            _wipe_sqlite(database)
        else:
            vacuum(database)
    except (OperationalError, sqlite3.OperationalError, OSError) as error:
        raise Unavailable(
            "The rows are deleted, but the database is too busy or its disk too full to wipe their traces. "
            "Run `forget --wipe` later."
        ) from error


def _wipe_sqlite(database: Database) -> None:
    with database.engine.connect() as connection:
        path = Path(connection.exec_driver_sql("PRAGMA database_list").all()[0].file)
        page_bytes, pages, has_pointer_maps = (
            connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
            for name in ("page_size", "page_count", "auto_vacuum")
        )
    is_plain = pages < _MOST_PAGES // 2 and not has_pointer_maps
    if not is_plain:
        vacuum(database)
    # Closing the file drops all this process's locks on it, so every connection is closed before it is.
    database.close()
    with path.open("r+b", buffering=0) as file, closing(sqlite3.connect(path, _TRY_S)) as own:
        own.isolation_level = None
        for _ in range(_MOST_PASSES if is_plain else 0):
            if _clear_pages(own, path, file.fileno(), page_bytes):
                break
        with _log_emptied(own, path):
            pass
        os.fsync(file.fileno())


def _clear_pages(connection: sqlite3.Connection, path: Path, file: int, page_bytes: int) -> bool:
    """Zero the unused middle of every page. Gives False if another writer may have moved one meanwhile."""
    with _log_emptied(connection, path):
        version = connection.execute("PRAGMA data_version").fetchone()
    stale = [
        start + offset
        for start in range(0, os.fstat(file).st_size, _READ_BYTES)
        for offset, _, _ in _stale_gaps(os.pread(file, _READ_BYTES, start), page_bytes)
    ]
    for starts in in_turns(stale, _PAGES_A_TURN):
        with _log_emptied(connection, path):
            for start in starts:  # read again, since it may have changed before the lock was taken
                for _, first, end in _stale_gaps(os.pread(file, page_bytes, start), page_bytes):
                    os.pwrite(file, bytes(end - first), start + first)
            connection.execute(
                "PRAGMA user_version = 0"
            )  # any write makes the others drop their cached pages
    return bool(connection.execute("PRAGMA data_version").fetchone() == version)


def _stale_gaps(pages: bytes, page_bytes: int) -> Iterator[tuple[int, int, int]]:
    """Find the pages whose unused middle is not all zeros: each one's offset, and that part's bounds."""
    for offset in range(0, len(pages) - page_bytes + 1, page_bytes):
        if header_bytes := _HEADER_BYTES.get(pages[offset]):
            cells, end = struct.unpack_from(">HH", pages, offset + 3)
            first, end = header_bytes + 2 * cells, end or 2**16
            if first < end <= page_bytes and pages[offset + first : offset + end] != bytes(end - first):
                yield offset, first, end


@contextmanager
def _log_emptied(connection: sqlite3.Connection, path: Path) -> Iterator[None]:
    """Hold the write lock while the log is empty. The main file then has every page, and nobody writes to it.

    A long reader keeps the log from being emptied. Writers go on between the tries.
    """
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(sqlite3.OperationalError):
            if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                connection.execute("BEGIN IMMEDIATE")
        if connection.in_transaction:
            with connection:
                if not Path(f"{path}-wal").stat().st_size:
                    yield
                    return
        time.sleep(_PAUSE_S)
    raise TimeoutError


def vacuum(database: Database) -> None:
    """Free the space of deleted rows. On SQLite the other writers wait until the file is rewritten."""
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM")
