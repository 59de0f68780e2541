"""Each case's crops, masks and key images, which outlive the DICOM files."""

import io
import os
import secrets
import shutil
import struct
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from cbir_node.domain.case import Case, KeyImage
from cbir_node.imaging.volume import Volume
from cbir_node.lazy_mapping import LazyMapping
from cbir_node.store.files.data_dir import sync_folder

CASES = "cases"

_Arrays = Mapping[str, NDArray[Any]]
_ZIP_ENTRY = struct.Struct("<26xHH")
"""The header before each file in a ZIP. It ends with the lengths of the two fields that follow it."""


class Caption(NamedTuple):
    text: str
    sides: tuple[str, str] | None
    """The letters at the picture's left and right edge."""


def path_in_data_dir(study_id: int, name: str) -> str:
    return f"{CASES}/{study_id // 1000}/{study_id}/{name}"


def _save(file: BinaryIO, arrays: _Arrays) -> None:
    """Write what `np.savez_compressed` does, but compress quickly: a report waits for it."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            np.save(content := io.BytesIO(), values, allow_pickle=False)
            method = zipfile.ZIP_STORED if name.startswith("png.") else zipfile.ZIP_DEFLATED
            archive.writestr(f"{name}.npy", content.getvalue(), method, compresslevel=1)


def _load(path: Path) -> _Arrays:
    """Read what `np.load` does, but inflate with libdeflate, which is three times as quick as zlib."""
    with zipfile.ZipFile(path) as archive:
        entries = {one.filename.removesuffix(".npy"): one for one in archive.infolist()}

    def array(name: str) -> NDArray[Any]:
        entry = entries[name]
        with path.open("rb") as source:
            source.seek(entry.header_offset)
            source.seek(sum(_ZIP_ENTRY.unpack(source.read(_ZIP_ENTRY.size))), os.SEEK_CUR)
            file: bytes | bytearray = source.read(entry.compress_size)
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            file = imagecodecs.deflate_decode(file, raw=True, out=entry.file_size)
        if imagecodecs.deflate_crc32(file) != entry.CRC:
            raise zipfile.BadZipFile(f"{path.name} is damaged.")
        return np.asarray(np.load(io.BytesIO(file), allow_pickle=False))

    return LazyMapping(entries, array)


class StoredCase:
    """A case's file. Each picture or volume is unpacked only when it is asked for."""

    def __init__(self, path: Path) -> None:
        self._arrays = _load(path)

    @property
    def volumes(self) -> Mapping[str, Volume]:
        arrays = self._arrays
        names = (key.removeprefix("values.") for key in arrays if key.startswith("values."))
        return LazyMapping(names, lambda name: Volume(arrays[f"values.{name}"], arrays[f"geometry.{name}"]))

    @property
    def captions(self) -> list[Caption]:
        """The key images' captions. Files of version 0.1 state no sides, and have R on every left."""
        texts = self._arrays["captions"].tolist()
        letters = self._arrays["sides"].tolist() if "sides" in self._arrays else [("R", "L")] * len(texts)
        pairs = zip(texts, letters, strict=True)
        return [Caption(text, (left, right) if left else None) for text, (left, right) in pairs]

    @property
    def key_images(self) -> tuple[KeyImage, ...]:
        return tuple(KeyImage(one.text, self._rgb(n), sides=one.sides) for n, one in enumerate(self.captions))

    def png(self, number: int) -> bytes | None:
        """Return a key image as a PNG file, or None if the case has no such picture."""
        if (stored := self._arrays.get(f"png.{number}")) is not None:
            return stored.tobytes()
        return _png(self._rgb(number)) if f"picture.{number}" in self._arrays else None

    def _rgb(self, number: int) -> NDArray[np.uint8]:
        """Read a key image. Files of version 0.1 hold its pixels, and later ones a PNG."""
        if f"picture.{number}" in self._arrays:
            return self._arrays[f"picture.{number}"]
        return np.asarray(imagecodecs.png_decode(self._arrays[f"png.{number}"].tobytes()))


class WorkingSets:
    """A folder for each study. A file is never changed: a new one is written before the catalog names it."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir

    def write(self, study_id: int, case: Case) -> str:
        arrays: dict[str, NDArray[Any]] = {
            "captions": np.array([image.caption for image in case.key_images], str),
            "sides": np.array([image.sides or ("", "") for image in case.key_images], str),
        }
        arrays |= {
            f"png.{n}": np.frombuffer(_png(one.rgb), np.uint8) for n, one in enumerate(case.key_images)
        }
        for name, volume in case.working_set.items():
            arrays |= {f"values.{name}": volume.values, f"geometry.{name}": volume.index_to_patient_mm}
        folder, name = self._folder(study_id), f"{secrets.token_hex(8)}.npz"
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with (folder / name).open("xb") as file:
                _save(file, arrays)
                file.flush()
                os.fsync(file.fileno())
            for parent in (folder, *folder.parents[:2]):
                sync_folder(parent)
        except BaseException:
            self.delete(study_id, [name])
            raise
        return name

    def read(self, study_id: int, name: str) -> tuple[tuple[KeyImage, ...], dict[str, Volume]]:
        stored = self.open(study_id, name)
        return stored.key_images, dict(stored.volumes)

    def open(self, study_id: int, name: str) -> StoredCase:
        return StoredCase(self.path(study_id, name))

    def captions(self, study_id: int, name: str) -> list[Caption]:
        """Return the key images' captions. There are none where a new analysis has just replaced the file."""
        with suppress(FileNotFoundError):
            return self.open(study_id, name).captions
        return []

    def names(self, study_id: int) -> set[str]:
        return {path.name for path in self._folder(study_id).glob("*.npz")}

    def delete(self, study_id: int, names: Collection[str]) -> None:
        for name in names:
            self.path(study_id, name).unlink(missing_ok=True)

    def delete_study(self, study_id: int) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder(study_id))

    def path(self, study_id: int, name: str) -> Path:
        return self._data_dir / path_in_data_dir(study_id, name)

    def _folder(self, study_id: int) -> Path:
        return self.path(study_id, "")


def _png(rgb: NDArray[np.uint8]) -> bytes:
    return bytes(imagecodecs.png_encode(rgb, level=1, filter=imagecodecs.PNG.FILTER.UP))
