"""Tells the node's own data_dir from an empty folder that has taken its place, as after an unmount."""

import errno
import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_ID_FILE = "data-dir.id"
NOT_THERE = "data_dir is gone, or is not the one that the node started with"


@dataclass(frozen=True, slots=True)
class DataDir:
    path: Path
    id: int
    """A random number that was written into it when it was made."""

    @classmethod
    def open(cls, path: Path) -> "DataDir":
        """Take whichever folder is there now, or make one."""
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("incoming", "spool"):
            (path / name).mkdir(exist_ok=True)
        return cls(path, int.from_bytes(written_once(path / _ID_FILE, secrets.token_bytes(7))))

    def require(self) -> None:
        """Raise `OSError` unless the folder at the path is still this one."""
        with suppress(OSError):
            descriptor = os.open(f"{self.path}/{_ID_FILE}", os.O_RDONLY)  # every C-STORE waits for this
            try:
                if int.from_bytes(os.read(descriptor, 64)) == self.id:
                    return
            finally:
                os.close(descriptor)
        raise OSError(errno.ENODEV, NOT_THERE)


def written_once(path: Path, content: bytes) -> bytes:
    """Read a file, writing this content first if there is none. Of two processes, the first wins."""
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file, suppress(FileExistsError):
            file.write(content)
            os.fsync(file.fileno())
            os.link(file.name, path)
        sync_folder(path.parent)
    return path.read_bytes()


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
