"""Backs up a running node consistently, restores a backup, and moves the catalog to PostgreSQL.

A backup is laid out like a `data_dir` on SQLite, whichever database the node uses.
"""
# ruff: noqa: PTH103, PTH116, PTH120, PTH123 - pathlib costs more than copying a small file

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from cbir_node.errors import Refused
from cbir_node.services.hashes import KEY_FILE, keyed_hash
from cbir_node.services.node import Node
from cbir_node.services.serve_lock import only_one_serving
from cbir_node.store.database import SQLITE_FILE, Database, Session
from cbir_node.store.files.working_sets import CASES, path_in_data_dir
from cbir_node.store.queries import copying, counters

_SPOOL = "spool"
_WHOLE = "backup-is-whole"
_MOST_ROUNDS = 5
_MOST_OPEN_FILES = 500
_IDS_SINCE_BACKUP = 100_000
"""A restored node skips so many ids, since logs and links hold those given out after the backup."""


class _Mirror:
    """Copies files from one folder to the same place in another, and remembers what it has copied.

    A file's name is its path from either folder.
    """

    def __init__(self, source: Path, target: Path) -> None:
        self._source, self._target = source, target
        self.copied: dict[str, tuple[int, int]] = {}
        """The size and the time of change that each file had."""

    def copy(self, name: str) -> None:
        """Copy a file, unless the copy is up to date or the file has just been deleted."""
        if file := self.open_if_changed(name):
            self.copy_open(name, file)

    def open_if_changed(self, name: str) -> BinaryIO | None:
        path = f"{self._source}/{name}"
        with suppress(FileNotFoundError):
            if name not in self.copied or self.copied[name] != _stamp(os.stat(path)):
                return open(path, "rb", buffering=0)
        return None

    def copy_open(self, name: str, file: BinaryIO) -> None:
        """Copy a file that is open, even if it has been deleted since, and close it."""
        path = f"{self._target}/{name}"
        with file:
            stamp = _stamp(os.fstat(file.fileno()))  # taken first, so that a change meanwhile shows
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as copy:
                shutil.copyfileobj(file, copy)
        self.copied[name] = stamp

    def drop_deleted(self, needed: Collection[str]) -> None:
        """Delete the copies of files that were purged or forgotten meanwhile, unless they are needed."""
        for name in [one for one in self.copied if one not in needed]:
            if not (self._source / name).exists():
                (self._target / name).unlink()
                del self.copied[name]


def backup(node: Node, folder: Path) -> int:
    """Copy the node's catalog and files into an empty folder, and return how many files it holds."""
    data_dir = node.settings.data_dir
    if folder.resolve().is_relative_to(data_dir.resolve()) or (folder.exists() and any(folder.iterdir())):
        raise Refused(f"{folder} must be new or empty, and outside data_dir.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    keyed_hash(node)  # makes the key, if nothing has needed it yet
    shutil.copy(data_dir / KEY_FILE, folder)
    mirror = _Mirror(data_dir, folder)
    with node.database.reading() as session:
        working_sets = _working_sets(session)
    # Files are copied before and after the catalog. A working set that it names is then missed only if it
    # was both made and replaced in between, and another round settles that.
    _copy_files(mirror, data_dir, working_sets)
    for _ in range(_MOST_ROUNDS):
        spooled, working_sets = _copy_catalog(node, mirror, folder)
        _copy_files(mirror, data_dir, working_sets)
        needed = spooled | dict.fromkeys(working_sets, 1)
        if all(name in mirror.copied and mirror.copied[name][0] >= size for name, size in needed.items()):
            break
    else:
        raise Refused("Files that the catalog names are missing from data_dir, so the backup is not whole.")
    mirror.drop_deleted(needed)
    os.sync()
    (folder / _WHOLE).touch()
    return len(mirror.copied)


def restore(node: Node, folder: Path) -> None:
    """Restore a backup into an empty node.

    The catalog is written last and in one transaction, so a restore that was cut off can be run again.
    """
    if not (folder / _WHOLE).exists():
        raise Refused(f"{folder} is not a whole backup.")
    data_dir = node.settings.data_dir
    with only_one_serving(node):
        with node.database.reading() as session:
            copying.require_empty(session)
        names = list(_files(folder, _SPOOL, CASES))
        if not set(names).issuperset(_files(data_dir, _SPOOL, CASES)):
            raise Refused(f"{data_dir} already holds studies. Restore into an empty data_dir.")
        mirror = _Mirror(folder, data_dir)
        for name in names:
            mirror.copy(name)
        shutil.copy(folder / KEY_FILE, data_dir)
        _restore_catalog(node, folder)


def move_to_postgresql(node: Node) -> int:
    """Move the catalog from the SQLite file in `data_dir` to `database.url`. Return how many rows moved."""
    data_dir = node.settings.data_dir
    if node.database.is_sqlite:
        raise Refused("Set database.url to an empty PostgreSQL database first.")
    if not (data_dir / SQLITE_FILE).exists():
        raise Refused(f"There is no {SQLITE_FILE} in {data_dir} to move.")
    with only_one_serving(node):
        with closing(Database(None, data_dir)) as source:
            with source.writing() as session:
                counters.set_to(session, counters.DATA_DIR, node.data_dir.id)
            with source.reading() as session:
                copying.copy_catalog(session, node.database)
                count = copying.count_rows(session)
        # A stale copy would keep the names of patients who are later forgotten.
        for path in data_dir.glob(f"{SQLITE_FILE}*"):
            path.unlink()
    return count


def _restore_catalog(node: Node, folder: Path) -> None:
    scratch = node.settings.data_dir / "restoring"  # an older backup is migrated there, and stays as it is
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        shutil.copyfile(folder / SQLITE_FILE, scratch / SQLITE_FILE)
        os.sync()
        with closing(Database(None, scratch)) as source:
            if not copying.is_sound(source):
                raise Refused(f"The catalog in {folder} is damaged. Restore another backup.")
            with source.writing() as session:
                copying.skip_ids(session, _IDS_SINCE_BACKUP)
                counters.set_to(session, counters.DATA_DIR, node.data_dir.id)
            with source.reading() as session:
                copying.copy_catalog(session, node.database)
    finally:
        shutil.rmtree(scratch)


def _copy_catalog(node: Node, mirror: _Mirror, folder: Path) -> tuple[dict[str, int], list[str]]:
    """Copy the catalog into the backup. Give the spool files that it names by size, and its working sets."""
    with node.database.reading() as session, ExitStack() as stack:
        # A crawl deletes spool files within seconds, so writers wait while the newest are opened.
        with node.database.writing():
            spooled = {f"{_SPOOL}/{name}": size for name, size in copying.named_spool_files(session).items()}
            changed = ((name, file) for name in spooled if (file := mirror.open_if_changed(name)))
            opened = {name: stack.enter_context(file) for name, file in islice(changed, _MOST_OPEN_FILES)}
        for name, file in opened.items():
            mirror.copy_open(name, file)
        copying.write_catalog(session, folder)
        return spooled, _working_sets(session)


def _copy_files(mirror: _Mirror, data_dir: Path, working_sets: Collection[str]) -> None:
    for name in working_sets:
        if name not in mirror.copied:  # it never changes
            mirror.copy(name)
    for name in _files(data_dir, _SPOOL):
        mirror.copy(name)


def _working_sets(session: Session) -> list[str]:
    return [path_in_data_dir(study_id, name) for study_id, name in copying.named_working_sets(session)]


def _files(root: Path, *folders: str) -> Iterator[str]:
    """List the files below some of the root's folders, as paths from the root."""
    for folder in folders:
        with suppress(FileNotFoundError), os.scandir(f"{root}/{folder}") as listing:
            for entry in list(listing):
                name = f"{folder}/{entry.name}"
                yield from _files(root, name) if entry.is_dir() else [name]


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
