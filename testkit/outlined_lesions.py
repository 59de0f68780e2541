"""Slices with a reader's outline: Cheng's brain tumors, and LIDC-IDRI nodules as marked CT lesions."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import pdist, squareform

from cbir_node.analyses.lesion.section import widest_slice
from cbir_node.imaging.masks import voxels
from cbir_node.imaging.volume import Grid, Volume
from testkit.figures import suspicion
from testkit.folds import read_labels

OUTLINE_FOLDS = "0", "1"
"""The folds of both sets on which the shipped outline network was trained."""

_PIXEL_MM, _THICKNESS_MM = 0.98, 6.0


@dataclass(frozen=True, slots=True, eq=False)
class Marked:
    key: str
    patient: str
    fold: str
    label: str | None
    modality: str
    image: Volume
    mask: Volume


def read_marked(folder: Path) -> Iterator[Marked]:
    """Read either set, by what the folder holds."""
    return read_nodules(folder) if (folder / "crops.npz").exists() else read_tumors(folder)


def read_tumors(folder: Path, step: int = 1) -> Iterator[Marked]:
    """Read the brain tumors. They name no patient and no plane, so each is an axial slice of its own."""
    for row in read_labels(folder)[::step]:
        key = next(iter(row.values()))
        gray, outline = (_picture(folder / kind, key) for kind in ("images", "masks"))
        matrix = Grid.axial(gray.shape, (_THICKNESS_MM, _PIXEL_MM, _PIXEL_MM), (0, 0, 0)).index_to_patient_mm
        image, mask = Volume(gray, matrix), Volume(outline > outline.max() / 2, matrix)
        yield Marked(key, key, row["fold"], row["label"] or None, "MR", image, mask)


def read_nodules(folder: Path) -> Iterator[Marked]:
    """Read the 3D crops. A nodule's label is the radiologists' suspicion, from their median rating."""
    with np.load(folder / "crops.npz") as arrays:
        for row in read_labels(folder):
            key, pixel_mm = next(iter(row.values())), float(row["pixel_spacing_mm"])
            hu, spacing_mm = (
                arrays[key].astype(np.float32),
                (float(row["slice_spacing_mm"]), pixel_mm, pixel_mm),
            )
            image = Volume(hu, Grid.axial(hu.shape, spacing_mm, (0, 0, 0)).index_to_patient_mm)
            mask = image.with_values(arrays[f"{key}_mask"] > 0)
            yield Marked(key, row["patient_id"], row["fold"], suspicion(row), "CT", image, mask)


def calipers_mm(image: Volume, mask: Volume) -> NDArray[np.float64]:
    """Lay calipers as RECIST does: the longest diameter of the widest slice, from edge to edge, as (2, 3)."""
    inside = widest_slice(image, mask)[1]
    edge = inside.values[0] & ~ndimage.binary_erosion(inside.values[0])
    points_mm = inside.grid.to_patient(np.argwhere(edge[None]))
    lengths_mm = squareform(pdist(points_mm))
    ends_mm = points_mm[list(np.unravel_index(lengths_mm.argmax(), lengths_mm.shape))]
    outward = (ends_mm - ends_mm[::-1]) / max(lengths_mm.max(), 1e-6)
    return ends_mm + outward * inside.grid.spacing_mm[1:].mean() / 2


def dice(image: Volume, *masks: Volume) -> float:
    """Compute the Dice coefficient of two masks that are crops of the image's grid."""
    places = (image.grid.to_index(mask.grid.to_patient(voxels(mask.values))) for mask in masks)
    first, second = (np.ravel_multi_index(np.rint(some).astype(int).T, image.values.shape) for some in places)
    return 2 * len(np.intersect1d(first, second)) / (len(first) + len(second))


def _picture(folder: Path, key: str) -> NDArray[np.uint8]:
    path = next(path for kind in ("jpg", "png", "jpeg") if (path := folder / f"{key}.{kind}").exists())
    with Image.open(path) as picture:
        return np.asarray(picture.convert("L"))[None]
