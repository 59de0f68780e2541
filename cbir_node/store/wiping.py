"""Wipes the traces of deleted rows from the database's files.

SQLite zeroes a row that is deleted (`secure_delete`), but only where the row is then. When it moves rows
between pages, it leaves their old bytes in the unused middle of a page (`rebuildPage` in its btree.c).
Any table or index can hold such copies, and no query finds them. So only `VACUUM` is sure to clear them, and
other writers wait while it rewrites the file. PostgreSQL's `VACUUM` holds up nobody.
"""

import time
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from cbir_node.errors import Unavailable
from cbir_node.store.database import Database

_PATIENCE_S, _PAUSE_S, _TRY_MS = 120, 0.2, 50


def wipe(database: Database) -> None:
    """Leave nothing of deleted rows in the files."""
    try:
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            if database.is_sqlite:
                _rewrite(connection)
                _empty_log(connection)
            else:
                connection.exec_driver_sql("VACUUM")
    except (OperationalError, TimeoutError) as error:
        raise Unavailable(
            "The rows are deleted, but the database is too busy or its disk too full to wipe their traces. "
            "Run `forget --wipe` later."
        ) from error


def _rewrite(connection: Connection) -> None:
    """Run `VACUUM`, with its scratch copy of the catalog beside the catalog.

    The system's temporary folder may be small, held in memory, or on a disk that is not encrypted.
    """
    folder = str(Path(connection.engine.url.database or "").parent).replace("'", "''")
    connection.exec_driver_sql(f"PRAGMA temp_store_directory = '{folder}'")
    try:
        connection.exec_driver_sql("VACUUM")
    finally:
        connection.exec_driver_sql("PRAGMA temp_store_directory = ''")  # it holds for the whole process


def _empty_log(connection: Connection) -> None:
    """Wait for the readers that still need the log. Each try holds the write lock, so the tries are short."""
    connection.detach()  # so that its timeout stays out of the pool
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_TRY_MS}")
    deadline = time.monotonic() + _PATIENCE_S
    while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(_PAUSE_S)
