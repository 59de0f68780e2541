"""The spool: append-only files that hold received DICOM, each for one study.

A file is a line that names the format and the source, and then records: the length (8 bytes, little
endian), the XXH3-128 checksum (16 bytes) and a whole DICOM file. A writer holds a lock on its file,
which ends with its process, so a file that can be locked will never grow again. An empty file of the
same name in `incoming/` tells the cataloguer to look; after a crash it looks at every file.
"""

import errno
import fcntl
import os
import secrets
import shutil
import struct
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import xxhash

from cbir_node.errors import Refused
from cbir_node.extents import Extent
from cbir_node.store.files.data_dir import DataDir, sync_folder

_FORMAT = b"cbir-node spool 1 "
_RECORD = struct.Struct("<Q16s")
_CHUNK = 1 << 20
_CHECK_ROOM_EVERY = 32 << 20
_sync_data = getattr(os, "fdatasync", os.fsync)


class Source(StrEnum):
    SENT = "sent"
    """By C-STORE, unasked. Such a study gets a report."""
    INDEXED = "indexed"
    CRAWLED = "crawled"


@dataclass(frozen=True, slots=True)
class Record:
    extent: Extent
    checksum: bytes

    @property
    def end(self) -> int:
        return self.extent.offset + self.extent.length

    def is_intact(self) -> bool:
        digest = xxhash.xxh3_128()
        try:
            with self.extent.path.open("rb", buffering=0) as file:
                for position in range(self.extent.offset, self.end, _CHUNK):
                    digest.update(os.pread(file.fileno(), min(_CHUNK, self.end - position), position))
        except FileNotFoundError:
            return False
        return digest.digest() == self.checksum


@dataclass(frozen=True, slots=True)
class Reading:
    """What a file holds past the part that is already catalogued."""

    source: Source
    records: list[Record]
    is_final: bool
    """Whether the writer has gone and these are the last records."""


class Spool:
    def __init__(self, data_dir: DataDir, min_free_bytes: int = 0) -> None:
        self._data_dir = data_dir
        self._incoming = data_dir.path / "incoming"
        self._folder = data_dir.path / "spool"
        self._min_free_bytes = min_free_bytes

    def path(self, name: str) -> Path:
        return self._folder / name

    def require_room(self) -> None:
        """Raise `OSError` unless the node's own data_dir is there, and has room."""
        self._data_dir.require()
        if shutil.disk_usage(self._data_dir.path).free < self._min_free_bytes:
            raise OSError(errno.ENOSPC, "The free space is below storage.min_free_gb")

    def writer(self, source: Source) -> "SpoolWriter":
        self.require_room()
        # The number is past that of every file that is still to be catalogued, whatever the clock says.
        number = max([time.time_ns(), *(_number(one.name) + 1 for one in self._incoming.iterdir())])
        return SpoolWriter(self, f"{number}-{secrets.token_hex(8)}", source)

    def announce(self, name: str) -> None:
        (self._incoming / name).touch()

    def announced(self) -> list[str]:
        """List the names of the spool files that wait to be catalogued.

        The oldest comes first, so that a correction is catalogued after what it corrects.
        """
        return self._in_order(marker.name for marker in self._incoming.iterdir())

    def has_ended(self, name: str) -> bool:
        """Tell whether a file's writer has gone."""
        try:
            with self.path(name).open("rb", buffering=0) as file:
                return _try_lock(file.fileno())
        except FileNotFoundError:
            return True

    def retire(self, name: str) -> None:
        (self._incoming / name).unlink(missing_ok=True)

    def names(self) -> list[str]:
        return self._in_order(path.name for path in self.path("").iterdir() if not path.suffix)

    def _in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: (number := _number(name), number or _modified(self.path(name))))

    def delete(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)
        self.retire(name)

    def read(self, name: str, start: int, most: int) -> Reading:
        """Read up to `most` sound records from byte `start`.

        Once the writer has gone, a torn tail is dropped.
        """
        path = self.path(name)
        with path.open("r+b") as file:
            is_abandoned = _try_lock(file.fileno())
            heading = file.readline(64)
            source = next((source for source in Source if heading == _heading(source)), None)
            if source is None and not any(
                _heading(source).startswith(heading.rstrip(b"\0")) for source in Source
            ):
                raise Refused(f"Spool file {name} is not of a format that this version knows.")
            if source is None:  # the writer stopped before its first record
                return Reading(Source.SENT, [], is_abandoned)
            size, end = os.fstat(file.fileno()).st_size, max(start, len(heading))
            records = []
            for record in _records(path, file.fileno(), end, size):
                if record.is_intact():
                    records.append(record)
                    end = record.end
                elif not is_abandoned:
                    break  # it is being written
                if len(records) == most:
                    break
            is_final = is_abandoned and len(records) < most
            if is_final and end < size:
                file.truncate(end)
            # The writer may not have synced these yet, and the catalog must never be ahead of the disk.
            os.fsync(file.fileno())
        return Reading(source, records, is_final)


class SpoolWriter:
    def __init__(self, spool: Spool, name: str, source: Source) -> None:
        self.name = name
        self._spool, self._path = spool, spool.path(name)
        # Under its final name the file must already be locked, or recovery would take it for abandoned.
        scratch = spool.path(f"{name}.new")
        self._descriptor = os.open(scratch, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            scratch.rename(self._path)
            self._last = self._size = _write_at(self._descriptor, _heading(source), 0)
            sync_folder(spool.path(""))
            spool.announce(name)
        except OSError:
            os.close(self._descriptor)
            scratch.unlink(missing_ok=True)
            spool.delete(name)
            raise

    def append(self, parts: Iterable[bytes | memoryview], *, sync: bool = True) -> None:
        """Append one DICOM file, given in pieces. With `sync`, it survives a power cut once this returns.

        Its length and checksum are written last, so until it is whole it reads as the end of the file.
        """
        digest = xxhash.xxh3_128()
        start = end = checked = self._size + _RECORD.size
        try:
            for part in parts:
                if end >= checked:
                    self._spool.require_room()
                    checked = end + _CHECK_ROOM_EVERY
                digest.update(part)
                end = _write_at(self._descriptor, part, end)
            _write_at(self._descriptor, _RECORD.pack(end - start, digest.digest()), self._size)
        except BaseException:
            os.ftruncate(self._descriptor, self._size)
            raise
        self._last, self._size = start, end
        if sync:
            _sync_data(self._descriptor)

    @property
    def is_gone(self) -> bool:
        """Whether the file has been deleted, so that nobody will read what is appended."""
        return not self._path.exists()

    def last_record(self) -> Iterator[bytes]:
        """Read back what was appended last, in pieces."""
        for position in range(self._last, self._size, _CHUNK):
            yield os.pread(self._descriptor, min(_CHUNK, self._size - position), position)

    def close(self) -> None:
        os.close(self._descriptor)


def _heading(source: Source) -> bytes:
    return _FORMAT + source.encode() + b"\n"


def _records(path: Path, descriptor: int, position: int, size: int) -> Iterator[Record]:
    while position + _RECORD.size <= size:
        prefix = os.pread(descriptor, _RECORD.size, position)
        length, checksum = _RECORD.unpack(prefix.ljust(_RECORD.size, b"\0"))
        position += _RECORD.size + length
        if not length or position > size:
            return
        yield Record(Extent(path, position - length, length), checksum)


def _write_at(descriptor: int, part: bytes | memoryview, position: int) -> int:
    """Write all of `part` at a position, and return where it ends."""
    rest = memoryview(part)
    while rest:
        count = os.pwrite(descriptor, rest, position)
        rest, position = rest[count:], position + count
    return position


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _number(name: str) -> int:
    """Read the number with which a file's name begins. Those of version 0.1.0 have none, and get 0."""
    number, dash, _ = name.partition("-")
    return int(number) if dash and number.isdecimal() else 0


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0
