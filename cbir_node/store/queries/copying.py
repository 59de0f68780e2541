"""Copies the whole catalog from one database to another of either kind."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy import Table, delete, func, insert, select, text
from sqlalchemy.exc import DatabaseError

from cbir_node.errors import Refused, Unavailable
from cbir_node.store.database import SQLITE_FILE, Database, Session, sqlite_connection
from cbir_node.store.queries.counters import DATA_DIR
from cbir_node.store.tables import (  # noqa: F401 - they add their tables to `Row`
    archive,
    follow_ups,
    history,
    jobs,
    readers,
    reports,
)
from cbir_node.store.tables.base import Row
from cbir_node.store.tables.cases import CaseRow, CounterRow
from cbir_node.store.tables.studies import SpoolFileRow

_PAGE = 200


def copy_catalog(source: Session, target: Database) -> None:
    """Copy what a session sees into an empty database, in one transaction.

    New ids there begin past all that were given out.
    """
    if target.is_sqlite and _is_sqlite(source):
        with target.reading() as session:
            require_empty(session)
            session.connection().exec_driver_sql("COMMIT")  # the copy is a transaction of its own
            _copy_pages(source, sqlite_connection(session))
    else:
        with target.writing(is_long=True) as session:
            require_empty(session)
            _copy_rows(source, session)


def write_catalog(source: Session, folder: Path) -> None:
    """Write what a session sees into a new SQLite file in a folder. One that is cut off is of no use."""
    (folder / SQLITE_FILE).unlink(missing_ok=True)
    if _is_sqlite(source):
        with closing(sqlite3.connect(folder / SQLITE_FILE)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")  # with a log, each page would be written twice
            _copy_pages(source, copy)
    else:
        with closing(Database(None, folder)) as target:
            copy_catalog(source, target)


def skip_ids(session: Session, count: int) -> None:
    """Leave the next ids of every table unused."""
    for table in Row.metadata.sorted_tables:
        if table.autoincrement_column is not None:
            _set_last_id(session, table, _last_id(session, table) + count)


def count_rows(session: Session) -> int:
    counts = (session.scalar(select(func.count()).select_from(table)) for table in Row.metadata.sorted_tables)
    return sum(filter(None, counts))


def is_sound(database: Database) -> bool:
    """Tell whether an SQLite file is undamaged. Copying its pages would not show that."""
    try:
        with database.reading() as session:
            return bool(session.scalar(text("PRAGMA quick_check(1)")) == "ok")
    except DatabaseError:
        return False


def _copy_pages(source: Session, target: sqlite3.Connection) -> None:
    try:
        sqlite_connection(source).backup(target)
    except sqlite3.Error as error:
        raise Unavailable(f"The catalog could not be copied: {error}.") from error


def _copy_rows(source: Session, target: Session) -> None:
    target.execute(delete(CounterRow))
    for table in Row.metadata.sorted_tables:
        for page in source.execute(select(table).execution_options(yield_per=_PAGE)).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in page])
        if table.autoincrement_column is not None:
            _set_last_id(target, table, _last_id(source, table))


def _is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def _last_id(session: Session, table: Table) -> int:
    """Read the highest id that the table has given out, though its row may be deleted."""
    if _is_sqlite(session):
        query = "SELECT seq FROM sqlite_sequence WHERE name = :name"
    else:
        query = "SELECT pg_sequence_last_value(CAST(pg_get_serial_sequence(:name, 'id') AS regclass))"
    given = session.scalar(text(query), {"name": table.name})
    return max(given or 0, session.scalar(select(func.max(table.c.id))) or 0)


def _set_last_id(session: Session, table: Table, last: int) -> None:
    values = {"name": table.name, "last": last}
    if _is_sqlite(session):
        session.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), values)
        session.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :last)"), values)
    elif last:
        session.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), last)))


def require_empty(session: Session) -> None:
    """Refuse a database with rows. One that has only been served, and knows its data_dir, counts as empty."""
    for table in Row.metadata.sorted_tables:
        query = select(text("1")).select_from(table).limit(1)
        if session.scalar(
            query.where(CounterRow.name != DATA_DIR) if table is CounterRow.__table__ else query
        ):
            raise Refused(f"The database is not empty: it has rows in `{table.name}`. Nothing was changed.")


def named_spool_files(session: Session) -> dict[str, int]:
    """Return how many bytes the catalog counts on in each spool file, by the file's name."""
    return dict(session.execute(select(SpoolFileRow.name, SpoolFileRow.catalogued_bytes)).all())


def named_working_sets(session: Session) -> Iterator[tuple[int, str]]:
    yield from session.execute(
        select(CaseRow.study_id, CaseRow.working_set).execution_options(yield_per=10_000)
    )
