"""What small networks make of a chest CT at a coarse scale. `training/chest` fits them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.lungs import Lungs
from cbir_node.imaging import masks
from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.masks import Floats
from cbir_node.imaging.networks import run_network
from cbir_node.imaging.resampling import AIR_HU, resample
from cbir_node.imaging.smoothing import Band, along_axes
from cbir_node.imaging.volume import Grid

NETWORKS = tuple(Path(__file__).with_name("networks") / f"fold-{fold}.onnx" for fold in range(3))
"""Each was fitted without one third of the patients. The node takes their mean."""
INPUT_STEP_MM = 4.0
BLOCK = 8
"""Each side of the input is a multiple of this. The output has one cell for 2 x 2 x 2 voxels."""

_CELL_MM = 2 * INPUT_STEP_MM
_SHIFTS = (0, 0, 0), (1, 2, 3), (2, 3, 1)
"""Of each network's input along x, y and z, in cells."""
_RIM_MM, _AROUND_LUNGS_MM, _BESIDE_LUNGS_MM = 16.0, 24.0, 40.0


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


def tissue_shares(lungs: Lungs, networks: Sequence[Path] = NETWORKS) -> Shares:
    """Run the networks on the coarse CT, and take their mean.

    What a network sees depends on where its coarsest cells fall. So they are laid out from the lungs' center,
    which every reconstruction of a scan shares, and each network gets them in another place.
    """
    ct = lungs.ct
    center_mm = ct.grid.to_patient(masks.center(lungs.sides.values > 0))
    needed, whole = ((each - center_mm) / _CELL_MM for each in (_needed_mm(lungs), ct.grid.bounds_mm))
    all_cells = [np.arange(np.floor(low), np.ceil(high) + 1) for low, high in whole.T]

    def run(index: int) -> Floats:
        shift, cells_in_block = np.array(_SHIFTS[index % len(_SHIFTS)]), BLOCK // 2
        first = np.floor((needed[0] + 0.5 - shift) / cells_in_block) * cells_in_block + shift
        columns, rows, slices = (
            (np.ceil((needed[1] + 0.5 - first) / cells_in_block) * BLOCK).astype(int).tolist()
        )
        grid = Grid.axial((slices, rows, columns), INPUT_STEP_MM, center_mm + (first - 0.25) * _CELL_MM)
        shares = run_network(networks[index], resample(ct, grid, outside=AIR_HU).values[None, None])[0][0]
        for axis, own, start in zip((3, 2, 1), all_cells, first, strict=True):
            shares = shares.take((own - start).astype(int), axis, mode="clip")
        return np.asarray(shares)

    cells = np.mean(in_parallel(run, range(len(networks))), axis=0)
    x, y, z = (
        _interpolation((axis_mm.ravel() - middle_mm) / _CELL_MM, own)
        for axis_mm, middle_mm, own in zip(ct.grid.axes_mm(), center_mm, all_cells, strict=True)
    )
    wanted = [
        *cells[: Tissue.LUNG],
        cells[Tissue.MASS],
        cells[Tissue.PATCHY],
        cells[Tissue.LUNG :].sum(axis=0),
        cells[: Tissue.LUNG].sum(axis=0) + cells[Tissue.FLUID],
    ]
    return Shares(*in_parallel(lambda one: along_axes(one, (z, y, x)), wanted))


def _needed_mm(lungs: Lungs) -> NDArray[np.float64]:
    """Return the corners of what the networks must see. Beyond that, their outermost cells carry on."""
    bounds_mm, outward = lungs.ct.grid.bounds_mm, np.array([[-1], [1]])
    margins_mm = outward * (bounds_mm - lungs.bounds_mm)
    spare_mm = np.clip(margins_mm - _AROUND_LUNGS_MM, 0, _RIM_MM)
    # Only arms and fat lie far beside the lungs. The wider lung counts, since the other may have collapsed.
    spare_mm[:, 0] = np.maximum(spare_mm[:, 0], margins_mm[:, 0].min() - _BESIDE_LUNGS_MM)
    return np.asarray(bounds_mm - outward * spare_mm)


def _interpolation(places: NDArray[np.float64], cells: NDArray[np.float64]) -> Band:
    """Make the weights that interpolate a row of cells linearly at these places."""
    return Band(np.maximum(1 - np.abs(places[:, None] - cells), 0))
