import importlib
import pkgutil

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from cbir_node import store
from cbir_node.errors import Refused
from cbir_node.store.database import Database
from cbir_node.store.tables import Row
from tests.support.programs import postgresql


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def url(request):
    if request.param == "SQLite":
        yield None
    else:
        with postgresql() as url:
            yield url


def test_the_migrations_build_the_tables_that_the_code_uses(url, tmp_path):
    for module in pkgutil.iter_modules(store.__path__):
        importlib.import_module(f"{store.__name__}.{module.name}")
    with Database(url, tmp_path).reading() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Row.metadata) == []


def test_a_database_from_a_later_version_is_refused_and_left_alone(tmp_path):
    database = Database(None, tmp_path)
    with database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    database.close()
    before = (tmp_path / "catalog.sqlite").read_bytes()
    with pytest.raises(Refused, match="later cbir-node"):
        Database(None, tmp_path)
    assert (tmp_path / "catalog.sqlite").read_bytes() == before
