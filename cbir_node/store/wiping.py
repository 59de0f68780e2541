"""Wipes the traces of deleted rows from the database's files.

SQLite zeroes what is deleted (`secure_delete`). But old copies of a row stay in its log, and in the gaps of
pages that it has rearranged. Only `VACUUM` clears those, and other writers wait while it rewrites the file.
PostgreSQL's `VACUUM` holds up nobody.
"""

import time

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from cbir_node.errors import Unavailable
from cbir_node.store.database import Database

_PATIENCE_S, _PAUSE_S, _TRY_MS = 120, 0.2, 50


def wipe(database: Database) -> None:
    """Leave nothing of deleted rows in the files."""
    try:
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM")
            if database.is_sqlite:
                _empty_log(connection)
    except (OperationalError, TimeoutError) as error:
        raise Unavailable(
            "The rows are deleted, but the database is too busy or its disk too full to wipe their traces. "
            "Run `forget --wipe` later."
        ) from error


def _empty_log(connection: Connection) -> None:
    """Wait for the readers that still need the log. Each try holds the write lock, so the tries are short."""
    connection.detach()  # so that its timeout stays out of the pool
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_TRY_MS}")
    deadline = time.monotonic() + _PATIENCE_S
    while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(_PAUSE_S)
