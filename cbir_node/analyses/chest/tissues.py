"""What small networks make of a chest CT at a coarse scale. `training/chest` fits them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.masks import Floats
from cbir_node.imaging.networks import run_network
from cbir_node.imaging.resampling import AIR_HU, resample
from cbir_node.imaging.smoothing import Band, along_axes
from cbir_node.imaging.volume import Grid, Volume

NETWORKS = tuple(Path(__file__).with_name("networks") / f"fold-{fold}.onnx" for fold in range(3))
"""Each was fitted without one third of the patients. The node takes their mean."""
INPUT_STEP_MM = 4.0
BLOCK = 8
"""Each side of the input is a multiple of this. The output has one cell for 2 x 2 x 2 voxels."""


class Tissue(IntEnum):
    WALL = 0
    """With the spine, and all outside the body."""
    MEDIASTINUM = 1
    ABDOMEN = 2
    LUNG = 3
    MASS = 4
    """Tumor, and collapsed lung, which a CT often cannot tell from it."""
    PATCHY = 5
    """Ground glass and patchy consolidation."""
    FLUID = 6


@dataclass(frozen=True, slots=True, eq=False)
class Shares:
    """The probabilities of the tissues, in each voxel of a CT."""

    wall: Floats
    mediastinum: Floats
    abdomen: Floats
    mass: Floats
    patchy: Floats
    lung: Floats
    """Of all that lies where lung should be, with or without air."""
    other: Floats
    """Of all that is dense, and neither mass nor patchy."""


def tissue_shares(ct: Volume, networks: Sequence[Path] = NETWORKS) -> Shares:
    """Run the networks on a coarse axial CT, and take their mean."""
    low_mm, high_mm = ct.grid.bounds_mm
    slices, rows, columns = (int(n) for n in ((high_mm - low_mm)[::-1] // INPUT_STEP_MM // BLOCK + 1) * BLOCK)
    first_mm = (low_mm + high_mm - (np.array([columns, rows, slices]) - 1) * INPUT_STEP_MM) / 2
    hu = resample(ct, Grid.axial((slices, rows, columns), INPUT_STEP_MM, first_mm), outside=AIR_HU).values
    cells = np.mean(in_parallel(lambda path: run_network(path, hu[None, None])[0][0], networks), axis=0)
    z, y, x = (
        _interpolation(start_mm + np.arange(size) * step_mm, 2 * INPUT_STEP_MM, count)
        for start_mm, size, step_mm, count in zip(
            (low_mm - first_mm - INPUT_STEP_MM / 2)[::-1],
            ct.values.shape,
            ct.grid.spacing_mm,
            cells.shape[1:],
            strict=True,
        )
    )
    wanted = [
        *cells[: Tissue.LUNG],
        cells[Tissue.MASS],
        cells[Tissue.PATCHY],
        cells[Tissue.LUNG :].sum(axis=0),
        cells[: Tissue.LUNG].sum(axis=0) + cells[Tissue.FLUID],
    ]
    return Shares(*in_parallel(lambda one: along_axes(one, z, y, x), wanted))


def _interpolation(positions_mm: NDArray[np.float64], cell_mm: float, count: int) -> Band:
    """Make the weights that interpolate a row of cells, the first at 0, linearly at these positions."""
    places = np.clip(positions_mm / cell_mm, 0, count - 1)
    return Band(np.maximum(1 - np.abs(places[:, None] - np.arange(count)), 0))
