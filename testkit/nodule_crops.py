"""Real nodules from LIDC-IDRI, each lifted out of its surroundings so that it can be planted elsewhere."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.analyses.nodule.shapes import center_of, radius_of
from cbir_node.imaging import masks
from cbir_node.imaging.masks import voxels_mm
from cbir_node.imaging.smoothing import gaussian
from cbir_node.imaging.volume import Grid, Volume
from testkit.data import real_data
from testkit.marked_chests import read_rows

TISSUE_HU = 40.0
WALL_HU = -400.0

_FRINGE_MM = 3.0
_TEXTURES = {1: "non-solid", 2: "non-solid", 3: "part-solid", 4: "solid", 5: "solid"}


@dataclass(frozen=True, slots=True, eq=False)
class Crop:
    patient: str
    texture: str
    """From the readers' rating."""
    ct: Volume
    """The crop, with a slice added at each end in which lung takes the nodule's place."""
    mask: Volume
    share: Volume
    """How much tissue the nodule and its fringe put in each voxel: 0 is lung, 1 soft tissue, more calcium."""
    to_wall_mm: NDArray[np.float64] | None
    """From the center to the chest wall, where the nodule touches it."""


def read_crops() -> list[Crop]:
    folder = real_data("nodule-crops-3d")
    crops = []
    with np.load(folder / "crops.npz") as arrays:
        for row in read_rows(folder / "labels.csv"):
            key, pixel_mm = row["nodule_key"], float(row["pixel_spacing_mm"])
            spacing_mm = float(row["slice_spacing_mm"]), pixel_mm, pixel_mm
            crops.append(_lifted(row, arrays[key].astype(np.float32), arrays[f"{key}_mask"], spacing_mm))
    return crops


def subsolid_patches() -> Iterator[Crop]:
    """Yield the subsolid nodules of which only one slice is known, each rounded out to a ball-like shape."""
    folder = real_data("nodule-patches")
    with np.load(folder / "patches.npz") as arrays:
        images, outlines = arrays["patches"], arrays["masks"]
    for row, hu, mask in zip(read_rows(folder / "labels.csv"), images, outlines > 0, strict=True):
        pixel_mm = float(row["pixel_spacing_mm"])
        if round(float(row["texture"] or 5)) > 3 or mask.sum() * pixel_mm**2 < 20:
            continue
        flat = _lifted(row, hu[None].astype(np.float32), mask[None], (2.0, pixel_mm, pixel_mm))
        if flat.to_wall_mm is None:
            yield _rounded_out(flat)


def _lifted(
    row: dict[str, str], hu: NDArray[np.float32], mask: masks.Mask, spacing_mm: tuple[float, float, float]
) -> Crop:
    hu = np.maximum(hu, -1100)
    in_plane_mm = (1e3, *spacing_mm[1:])
    away_mm = masks.distance_mm(mask, in_plane_mm, 10)
    aerated = (away_mm > 2) & (hu < -600)
    lung_hu = float(np.median(hu[aerated])) if aerated.sum() > 30 else -800.0
    noise_hu = float(np.percentile(hu[aerated], 50) - np.percentile(hu[aerated], 16)) if aerated.any() else 0
    # The noise of a sharp kernel would stand out in a chest that was scanned with a soft one.
    calm = gaussian(hu, np.clip((noise_hu - 30) / 100, 0, 0.6) / np.array(in_plane_mm))
    thick = masks.eroded((gaussian(hu, (0, 1, 1)) > WALL_HU) & (away_mm > 0), in_plane_mm, 2.5)
    wall = masks.dilated(thick, in_plane_mm, 3.0) & ~mask
    weight = np.clip(1 - (away_mm - spacing_mm[1]) / _FRINGE_MM, 0, 1)
    beside_wall = masks.dilated(wall, in_plane_mm, 1.5) & (away_mm > 1.5)
    share = (calm - lung_hu) / (TISSUE_HU - lung_hu) * weight * ~beside_wall
    share = np.where(wall, np.minimum(share, 1), share)
    emptied = (hu - (hu - lung_hu) * weight * ~wall)[[0, -1]]
    # The crops end where the readers' outlines do, so the blur beyond that is added.
    tails = gaussian(share[[0, -1]], (0, 1, 1)) * np.float32(np.clip(0.6 - 0.2 * spacing_mm[0], 0.1, 0.5))
    ends = emptied + tails * (TISSUE_HU - np.minimum(emptied, TISSUE_HU))
    hu = np.concatenate([emptied[:1], ends[:1], hu, ends[1:], emptied[1:]])
    share = np.concatenate([0 * tails[:1], tails[:1], share, tails[1:], 0 * tails[1:]])
    ct = Volume(hu.astype(np.float32), Grid.axial(hu.shape, spacing_mm, (0, 0, 0)).index_to_patient_mm)
    outline, contact = (
        ct.with_values(np.pad(part, ((2, 2), (0, 0), (0, 0)))) for part in (mask, wall & (away_mm < 2))
    )
    to_wall_mm = None
    if contact.values.sum() > 0.15 * (mask.any(axis=(1, 2)).sum() * 2 * radius_of(outline) / spacing_mm[1]):
        to_wall_mm = (center_of(contact) - center_of(outline)) * np.array([1, 1, 0]) + 1e-6
    share_volume = ct.with_values(share.astype(np.float32))
    share_volume = share_volume.cropped(masks.bounding_box(np.abs(share) > 0.01, 1))
    texture = _TEXTURES[round(float(row["texture"]))]
    return Crop(row["patient_id"], texture, ct, outline, share_volume, to_wall_mm)


def _rounded_out(flat: Crop) -> Crop:
    """Each slice away from the middle is the patch shrunk as a ball's would be."""
    center_mm, pixel_mm = center_of(flat.mask), flat.ct.grid.spacing_mm[1]
    radius_mm = float(np.sqrt(flat.mask.values.sum() / np.pi) * pixel_mm)
    half_mm = np.abs(voxels_mm(flat.mask) - center_mm).max() + _FRINGE_MM + 1
    corner_mm = np.array([half_mm, half_mm, 1.25 * (radius_mm // 1.25 + 2)])
    grid = Grid.covering(-corner_mm, corner_mm, (1.25, pixel_mm, pixel_mm))
    points_mm = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
    width = np.sqrt(np.maximum(1 - (points_mm[..., 2:] / radius_mm) ** 2, 0))
    source_mm = center_mm + points_mm * np.array([1, 1, 0]) / np.maximum(width, 0.3)

    def spread(volume: Volume) -> NDArray[np.float32]:
        indices = np.moveaxis(volume.grid.to_index(source_mm), -1, 0)
        values = ndimage.map_coordinates(volume.values.astype(np.float32), indices, order=1)
        return np.asarray(values * (width[..., 0] > 0), np.float32)

    share = Volume(gaussian(spread(flat.share), (0.6, 0, 0)), grid.index_to_patient_mm)
    ct = share.with_values(share.values * np.float32(TISSUE_HU + 850) - np.float32(850))
    return Crop(flat.patient, flat.texture, ct, share.with_values(spread(flat.mask) > 0.5), share, None)
