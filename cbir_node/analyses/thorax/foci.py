"""The ROIs, parted at their valleys into foci, each with what the CT shows in and around it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.analyses.chest.lungs import STEP_MM
from cbir_node.analyses.thorax.anatomy import Point, Zone
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.imaging import masks
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.peaks import Hills, find_hills
from cbir_node.imaging.volume import Box

Voxels = NDArray[np.intp]
"""Indices into the scene's grid, (n, 3)."""

_FLOOR = 0.6
_LEAST_IN_LUNG = 0.8
"""In multiples of the blood pool, like all uptake here. Aerated lung has about a third."""
_LEAST_SUV = 1.4
"""After smoothing. A small lesion then has an SUVmax of about 2."""
_ABOVE_EXPECTED, _ABOVE_NOISE = 1.2, 3.0
_VALLEY_SHARE, _SHALLOW_SHARE = 0.5, 0.2
_VALLEY_IN_NOISE = 2.0
_MOST_IN_FOOTHILLS = 4.5
_CORE_SHARE = 1 / 3
_SHELL_MM = 2.0, 7.0
_SPOT_MM = 11.0
_BREATH_MM = 12.0
"""The largest mismatch between PET and CT that is looked for, at the diaphragm."""


@dataclass(frozen=True, slots=True, eq=False)
class Focus:
    peaks: Voxels
    """Where it is hottest, and then the peaks of whatever was joined to it."""
    uptake: float
    """At the first peak, in multiples of the blood pool."""
    saddle: float
    """The uptake at which it meets anything hotter."""
    territory: Voxels
    """The voxels whose uptake rises toward it."""
    hot: Voxels
    """Where it is plainly hot, with any necrosis."""
    core: Voxels
    """The same, moved along z to where the CT shows it."""
    center_mm: Point
    """Of the core."""
    inside: NDArray[np.float64]
    """The share of the core in each `Zone`."""
    around: NDArray[np.float64]
    """The share in each `Zone` of a thin shell around the core."""
    thickness_mm: float
    """The diameter of the largest ball in the core."""
    certainty: float = 1.0
    """The chance that it is a lesion. Only a faint one is ever in doubt."""

    @property
    def is_doubtful(self) -> bool:
        return self.certainty < 0.5

    @property
    def bridge(self) -> float:
        """The uptake of the tissue that joins it to a hotter focus. Infinite if that is only blood."""
        return 0.8 * self.saddle if self.saddle > 2 else np.inf

    @property
    def diameter_mm(self) -> float:
        """The diameter of a ball with the core's volume."""
        return float(STEP_MM * (6 * len(self.core) / np.pi) ** (1 / 3))


def is_faint(scene: Scene, uptake: float, saddle: float, expected: float) -> bool:
    """Tell whether a peak is too low, or its valley too shallow, for a lesion where blood would read so."""
    spread = _ABOVE_NOISE * scene.noise * math.sqrt(expected)
    least = max(_LEAST_IN_LUNG, scene.lung_ceiling, _LEAST_SUV / scene.blood_suv)
    is_shallow = uptake - saddle < max(0.2 * uptake, spread) and uptake < 4
    return is_shallow or uptake < max(_ABOVE_EXPECTED * expected + spread, least)


def find_foci(scene: Scene, rois: Mask) -> list[Focus]:
    """Split the ROIs into foci at their valleys, the hottest first. The faint are left out."""
    everything = (slice(0, None), slice(0, None), slice(0, None))
    return _foci(scene, rois, everything, _hills(scene, scene.uptake, _VALLEY_SHARE))


def parts(scene: Scene, rois: Mask, focus: Focus, where: Mask | None = None) -> list[Focus]:
    """Find the foci within a focus: in one kind of tissue, or else between its shallower valleys."""
    box, owned = as_mask(scene, focus.territory, 0)
    hills = _hills(
        scene, scene.uptake[box] * (owned if where is None else owned & where[box]), _SHALLOW_SHARE
    )
    return _foci(scene, rois, box, hills) if len(hills.peaks) > (where is None) else []


def focus_at(scene: Scene, spot: Voxels) -> Focus:
    """Make a focus around a voxel that need not be a peak: a small ball, without what is hotter than it."""
    box, _ = as_mask(scene, spot[None], _SPOT_MM)
    values, center = scene.uptake[box], spot - _start(box)
    peak = float(values[tuple(center)])
    distances_mm = STEP_MM * np.linalg.norm(np.moveaxis(np.indices(values.shape), 0, -1) - center, axis=-1)
    owned = (distances_mm <= _SPOT_MM) & ((values <= peak) | (distances_mm <= STEP_MM))
    is_hot = (values >= min(1, peak / 2) / 2 + peak / 2) & (distances_mm < _SPOT_MM - 2)
    hot = masks.piece_at(owned & is_hot, center)
    return _focus(scene, spot[None], _FLOOR, _voxels(owned, box), _voxels(hot, box))


def without_foothills(scene: Scene, focus: Focus) -> Voxels:
    """Return a focus's territory without the mild uptake that only touches it.

    That may be the esophagus, a vessel's wall or noise.
    """
    box, owned = as_mask(scene, focus.territory, 0)
    uptake = scene.uptake[box] * owned
    hills = find_hills(uptake, _FLOOR, depth=scene.noise, share=0.05, base=1.0)
    least = min(0.7 * focus.uptake, _MOST_IN_FOOTHILLS if focus.around[Zone.LUNG] < 0.25 else 1.6)
    return _voxels(np.append(False, uptake[tuple(hills.peaks.T)] >= least)[hills.labels], box)


def _hills(scene: Scene, uptake: NDArray[np.float32], share: float) -> Hills:
    return find_hills(uptake, _FLOOR, depth=max(_VALLEY_IN_NOISE * scene.noise, 0.2), share=share, base=1.0)


def _foci(scene: Scene, rois: Mask, within: Box, hills: Hills) -> list[Focus]:
    boxes = ndimage.find_objects(hills.labels)
    foci = []
    for index in np.flatnonzero(rois[within][tuple(hills.peaks.T)]):
        box, saddle = boxes[index], float(hills.saddles[index])
        uptake, expected = (
            float(one[within][tuple(hills.peaks[index])]) for one in (scene.uptake, scene.expected)
        )
        if is_faint(scene, uptake, saddle, expected):
            continue
        values, owned = scene.uptake[within][box], hills.labels[box] == index + 1
        start, peak = _start(within) + _start(box), hills.peaks[index] - _start(box)
        background = min(saddle, 1.0)
        level = max(background + _CORE_SHARE * (uptake - background), min(saddle, 1.5))
        # The lobes of a hot tumor may be joined only below that level.
        joined_up = masks.piece_at(owned & (values >= min(level, max(0.6 * level, 4.0))), peak)
        hot = masks.filled_in_slices(joined_up & (values >= level))
        foci.append(
            _focus(scene, start + peak[None], saddle, start + masks.voxels(owned), start + masks.voxels(hot))
        )
    return foci


def joined(scene: Scene, first: Focus, second: Focus) -> Focus:
    """Join two foci into one. The first is the hotter."""
    peaks, territory = np.vstack([first.peaks, second.peaks]), np.vstack([first.territory, second.territory])
    box, core = as_mask(scene, np.vstack([first.hot, second.hot, above(scene, territory, second.bridge)]), 0)
    return _focus(scene, peaks, first.saddle, territory, _voxels(masks.filled_in_slices(core), box))


def above(scene: Scene, voxels: Voxels, uptake: float) -> Voxels:
    return np.asarray(voxels[scene.uptake[tuple(voxels.T)] >= uptake])


def as_mask(scene: Scene, voxels: Voxels, margin_mm: float) -> tuple[Box, Mask]:
    """Turn voxels into a mask, in the box that holds them and a margin."""
    margin = int(np.ceil(margin_mm / STEP_MM))
    start = np.maximum(voxels.min(axis=0) - margin, 0)
    stop = np.minimum(voxels.max(axis=0) + margin + 1, scene.uptake.shape)
    mask = np.zeros(stop - start, dtype=bool)
    mask[tuple((voxels - start).T)] = True
    return (slice(start[0], stop[0]), slice(start[1], stop[1]), slice(start[2], stop[2])), mask


def _start(box: Box) -> Voxels:
    return np.array([span.start for span in box])


def _voxels(mask: Mask, box: Box) -> Voxels:
    return masks.voxels(mask) + _start(box)


def _shell(scene: Scene, core: Voxels) -> Voxels:
    box, mask = as_mask(scene, core, _SHELL_MM[1])
    distance_mm = masks.distance_mm(mask, STEP_MM, _SHELL_MM[1])
    return _voxels((distance_mm > _SHELL_MM[0]) & (distance_mm <= _SHELL_MM[1]), box)


def _aligned(scene: Scene, core: Voxels, shell: Voxels) -> Voxels:
    """Shift a focus's core up or down to where it fits the CT best.

    The PET is taken over many breaths and the CT in one, so a lesion lies higher or lower on the CT.
    """
    anatomy, slices = scene.anatomy, len(scene.uptake)
    height_mm = anatomy.ct.grid.to_patient(core.mean(axis=0))[2]
    mobility = np.interp(height_mm, [anatomy.carina_mm[2] - 50, anatomy.apex_mm], [1, 0.25])
    reach = round(_BREATH_MM * mobility / STEP_MM)
    shifts = np.arange(max(-reach, -core[:, 0].min()), min(reach, slices - 1 - core[:, 0].max()) + 1)

    def density(voxels: Voxels) -> NDArray[np.float32]:
        z, y, x = voxels[:: len(voxels) // 2000 + 1].T
        hu = scene.hu[np.clip(z + shifts[:, None], 0, slices - 1), y, x]
        return np.asarray(np.clip(hu, -800, 30).mean(axis=1))

    fit_hu = density(core) - density(shell) - 2.0 * STEP_MM * np.abs(shifts)
    return np.asarray(core + np.array([shifts[fit_hu.argmax()], 0, 0]))


def _focus(scene: Scene, peaks: Voxels, saddle: float, territory: Voxels, hot: Voxels) -> Focus:
    def shares(voxels: Voxels) -> NDArray[np.float64]:
        return np.bincount(scene.anatomy.zones[tuple(voxels.T)], minlength=len(Zone)) / max(len(voxels), 1)

    shell = _shell(scene, hot)
    core = _aligned(scene, hot, shell)
    depth_mm = masks.distance_mm(~as_mask(scene, core, STEP_MM)[1], STEP_MM, 21).max()
    return Focus(
        peaks=peaks,
        uptake=float(scene.uptake[tuple(peaks[0])]),
        saddle=saddle,
        territory=territory,
        hot=hot,
        core=core,
        center_mm=scene.anatomy.ct.grid.to_patient(core.mean(axis=0)),
        inside=shares(core),
        around=shares(shell if core[0, 0] == hot[0, 0] else _shell(scene, core)),
        thickness_mm=float(2 * min(depth_mm, 24) - STEP_MM),
    )
