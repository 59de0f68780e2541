"""Alembic migrations. Revisions are numbered, and each file name starts with its four digits."""
