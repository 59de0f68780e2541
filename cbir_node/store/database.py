"""Connections and transactions, on SQLite or PostgreSQL.

Writers take turns on both: SQLite has one write lock, and on PostgreSQL every writing transaction takes
one advisory lock. They last milliseconds, so this costs little, and no code has to reason about races.
PostgreSQL ends a writer that falls silent, so a host that freezes holds up the others for half a minute.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Engine, create_engine, event, inspect, text
from sqlalchemy.exc import ArgumentError, DatabaseError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.orm import Session

from cbir_node.errors import Refused, Unavailable

__all__ = ["Database", "Session", "give_way", "in_turns"]

Item = TypeVar("Item")

SQLITE_FILE = "catalog.sqlite"
MIGRATIONS = Path(__file__).parent / "migrations"
_WRITE_LOCK = 0x43424952
_LOCK_WAIT_S = 60
SILENT_WRITER_S = 30
_TRY_MS = 8
"""SQLite has no queue for its lock. A writer pauses 1, 2 and 5 ms between tries, and then ever longer."""
_TURN_S = 0.01
"""Longer than any pause within `_TRY_MS`."""
_TAKE_LOCK = text(
    "SELECT set_config('lock_timeout', :wait, true), "
    f"set_config('idle_in_transaction_session_timeout', :silence, true), pg_advisory_xact_lock({_WRITE_LOCK})"
)
_POSTGRESQL_OPTIONS = {"connect_timeout": 5, "keepalives_idle": 20, "tcp_user_timeout": 60_000}


class Database:
    def __init__(self, url: str | None, data_dir: Path, guard: Callable[[], None] = lambda: None) -> None:
        """Create or upgrade the tables. A database from a later version is refused and left untouched.

        `guard` is called before each transaction, and may raise to prevent it.
        """
        self._guard = guard
        self.engine = _engine(url or f"sqlite:///{data_dir / SQLITE_FILE}")
        try:
            self._migrate()
        except DatabaseError as error:
            raise Refused(f"The database cannot be used: {_first_line(error)}.") from error

    @property
    def is_sqlite(self) -> bool:
        return self.engine.dialect.name == "sqlite"

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Open a session that reads one consistent view. Rows stay readable after it ends."""
        with self._session() as session:
            if self.is_sqlite:
                session.connection().exec_driver_sql("BEGIN")
            else:
                session.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"))
            yield session

    @contextmanager
    def writing(self, wait_s: float = _LOCK_WAIT_S, *, is_long: bool = False) -> Iterator[Session]:
        """Commit at the end, durably, or change nothing. Raises `Unavailable` if its turn does not come.

        Only a transaction that `is_long` may be silent for more than `SILENT_WRITER_S`.
        """
        with self._session() as session:
            if self.is_sqlite:
                begin_writing(sqlite_connection(session), wait_s)
            else:
                silence_s = 0 if is_long else SILENT_WRITER_S
                session.execute(_TAKE_LOCK, {"wait": f"{wait_s:g}s", "silence": f"{silence_s:g}s"})
            yield session
            session.commit()

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _session(self) -> Iterator[Session]:
        self._guard()
        try:
            with Session(self.engine, expire_on_commit=False) as session:
                yield session
        except DBAPIError as error:
            if isinstance(error, OperationalError | InterfaceError) or error.connection_invalidated:
                raise Unavailable(f"The database does not answer: {_first_line(error)}.") from error
            raise

    def _migrate(self) -> None:
        revisions = sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self.reading() as session:
            has_version = inspect(session.connection()).has_table("alembic_version")
            current = session.scalar(text("SELECT version_num FROM alembic_version")) if has_version else None
        if current == revisions[-1]:
            return
        if current is not None and current not in revisions:
            raise Refused(f"The database has schema {current}, from a later cbir-node. Install that version.")
        from alembic import command, config  # slow to import, and seldom needed

        options = config.Config()
        options.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self.writing(is_long=True) as session:
            options.attributes["connection"] = session.connection()
            command.upgrade(options, "head")


def sqlite_connection(session: Session) -> sqlite3.Connection:
    connection = session.connection().connection.driver_connection
    assert isinstance(connection, sqlite3.Connection)
    return connection


def begin_writing(connection: sqlite3.Connection, wait_s: float) -> None:
    """Take SQLite's write lock. The wait is cut into short ones, so that no pause of a long job is missed."""
    deadline = time.monotonic() + wait_s
    connection.execute(f"PRAGMA busy_timeout = {_TRY_MS}")
    try:
        while not connection.in_transaction:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise Unavailable(f"The database does not answer: {error}.") from error
    finally:
        connection.execute(f"PRAGMA busy_timeout = {1000 * _LOCK_WAIT_S}")


def give_way() -> None:
    """Pause between two of a long job's transactions, so that a writer that is waiting gets the lock."""
    time.sleep(_TURN_S)


def in_turns(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    """Cut a long job into pieces for a transaction each, and let other writers in between them."""
    for start in range(0, len(items), size):
        if start:
            give_way()
        yield items[start : start + size]


def _engine(url: str) -> Engine:
    if not url.startswith(("sqlite", "postgresql")):
        raise Refused("database.url must start with postgresql+psycopg:// or sqlite:///.")
    is_sqlite = url.startswith("sqlite")
    options: dict[str, Any] = (
        {"timeout": _LOCK_WAIT_S, "isolation_level": None} if is_sqlite else _POSTGRESQL_OPTIONS
    )
    try:
        engine = create_engine(url, connect_args=options, hide_parameters=True, pool_pre_ping=not is_sqlite)
    except ImportError as error:
        raise Refused("PostgreSQL needs its driver: install cbir-node with the postgresql extra.") from error
    except (ArgumentError, ValueError) as error:
        raise Refused("database.url is not a valid SQLAlchemy URL.") from error
    if is_sqlite:
        event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _first_line(error: DBAPIError) -> str:
    """Return the first line of a database error. Later lines may quote the row."""
    return str(error.orig).partition("\n")[0].rstrip(".")
