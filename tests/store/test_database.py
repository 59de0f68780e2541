import importlib
import pkgutil
from itertools import count

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from cbir_node.errors import Refused, Unavailable
from cbir_node.store import tables
from cbir_node.store.database import Database, begin_writing
from cbir_node.store.tables.base import Row


def test_the_migrations_build_the_tables_that_the_code_uses(database_url, tmp_path):
    for module in pkgutil.iter_modules(tables.__path__):
        importlib.import_module(f"{tables.__name__}.{module.name}")
    with Database(database_url, tmp_path).reading() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Row.metadata) == []


def test_a_database_from_a_later_version_is_refused_and_left_alone(database_url, tmp_path):
    database = Database(database_url, tmp_path)
    with database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    database.close()
    before = [path.read_bytes() for path in tmp_path.glob("*.sqlite")]
    with pytest.raises(Refused, match="later cbir-node"):
        Database(database_url, tmp_path)
    assert [path.read_bytes() for path in tmp_path.glob("*.sqlite")] == before
    with database.reading() as session:
        assert session.scalar(text("SELECT version_num FROM alembic_version")) == "9999"


def test_a_writer_asks_for_the_lock_afresh_until_its_wait_is_over(tmp_path, monkeypatch):
    """Within one wait SQLite's pauses grow to a tenth of a second, and would miss those of a long job."""
    database, statements = Database(None, tmp_path), []
    with database.writing(), database.engine.connect() as other:
        waiting = other.connection.driver_connection
        waiting.set_trace_callback(statements.append)
        monkeypatch.setattr("time.monotonic", count().__next__)
        with pytest.raises(Unavailable, match="database is locked"):
            begin_writing(waiting, 3)
        assert statements.count("BEGIN IMMEDIATE") == 4
        assert waiting.execute("PRAGMA busy_timeout").fetchone() == (60_000,)
