"""Each case's crops, masks and key images, which outlive the DICOM files."""

import io
import os
import secrets
import shutil
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray
from PIL import Image

from cbir_node.domain.case import Case, KeyImage
from cbir_node.imaging.volume import Volume
from cbir_node.store.files.data_dir import sync_folder

CASES = "cases"


class Caption(NamedTuple):
    text: str
    sides: tuple[str, str] | None
    """The letters at the picture's left and right edge."""


def path_in_data_dir(study_id: int, name: str) -> str:
    return f"{CASES}/{study_id // 1000}/{study_id}/{name}"


def _save(file: BinaryIO, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write what `np.savez_compressed` does, but compress quickly: a report waits for it."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            np.save(content := io.BytesIO(), values, allow_pickle=False)
            method = zipfile.ZIP_STORED if name.startswith("png.") else zipfile.ZIP_DEFLATED
            archive.writestr(f"{name}.npy", content.getvalue(), method, compresslevel=1)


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
        with np.load(self.path(study_id, name), allow_pickle=False) as arrays:
            images = (
                KeyImage(text, _rgb(arrays, n), sides=sides)
                for n, (text, sides) in enumerate(_captions(arrays))
            )
            return tuple(images), _volumes(arrays)

    def volumes(self, study_id: int, name: str) -> dict[str, Volume]:
        with np.load(self.path(study_id, name), allow_pickle=False) as arrays:
            return _volumes(arrays)

    def captions(self, study_id: int, name: str) -> list[Caption]:
        """Return the key images' captions. There are none where a new analysis has just replaced the file."""
        with suppress(FileNotFoundError), np.load(self.path(study_id, name)) as arrays:
            return _captions(arrays)
        return []

    def png(self, study_id: int, name: str, number: int) -> bytes | None:
        """Return a key image as a PNG file, or None if the case has no such picture."""
        with np.load(self.path(study_id, name)) as arrays:
            if (stored := arrays.get(f"png.{number}")) is not None:
                return bytes(stored)
            return _png(_rgb(arrays, number)) if f"picture.{number}" in arrays else None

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


def _captions(arrays: NpzFile) -> list[Caption]:
    """Read the captions. Files of version 0.1 state no sides, and all their pictures have R on the left."""
    texts = arrays["captions"].tolist()
    letters = arrays["sides"].tolist() if "sides" in arrays else [("R", "L")] * len(texts)
    pairs = zip(texts, letters, strict=True)
    return [Caption(text, (left, right) if left else None) for text, (left, right) in pairs]


def _volumes(arrays: NpzFile) -> dict[str, Volume]:
    names = [key.removeprefix("values.") for key in arrays.files if key.startswith("values.")]
    return {name: Volume(arrays[f"values.{name}"], arrays[f"geometry.{name}"]) for name in names}


def _rgb(arrays: NpzFile, number: int) -> NDArray[np.uint8]:
    """Read a key image. Files of version 0.1 hold its pixels, and later ones the PNG that the page gets."""
    if f"picture.{number}" in arrays:
        return np.asarray(arrays[f"picture.{number}"])
    return np.array(Image.open(io.BytesIO(arrays[f"png.{number}"].tobytes())))


def _png(rgb: NDArray[np.uint8]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "PNG", compress_level=1)
    return file.getvalue()
