"""Runs inside the transaction that `Database` opened, so an upgrade is whole or does not happen."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
