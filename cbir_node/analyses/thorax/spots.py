"""Small, round spots of uptake, and what tells a lesion among them.

A faint node in brown fat, on the esophagus or beside the thyroid has no valley around it, and no one rule
tells it from them. So a small network weighs its shape against what the CT shows there.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.lungs import STEP_MM
from cbir_node.analyses.thorax.anatomy import Zone
from cbir_node.analyses.thorax.foci import Voxels
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.imaging import masks
from cbir_node.imaging.smoothing import gaussian

Floats = NDArray[np.float32]

_LEAST_UPTAKE, _LEAST_CONTRAST = 1.1, 0.05
_MOST_SPOTS = 150
_REACH = 6
_STEPS = np.moveaxis(np.indices((2 * _REACH + 1,) * 3) - _REACH, 0, -1)
_RADII_MM = STEP_MM * np.linalg.norm(_STEPS, axis=-1)
_ACROSS_MM = STEP_MM * np.linalg.norm(_STEPS[..., 1:], axis=-1)
_BLUR = 3.8 / STEP_MM
_FAT_HU, _BONE_HU = (-180, -35), 140


def find_spots(scene: Scene) -> Voxels:
    """Find where uptake stands out from its surroundings, the strongest first."""
    roots = np.sqrt(scene.uptake)
    contrast = gaussian(roots, 2 / STEP_MM) - gaussian(roots, 6 / STEP_MM)
    is_raised = scene.uptake > np.maximum(1.25 * scene.expected + 0.15, _LEAST_UPTAKE)
    # Unlike the rules, the network knows the noise of the end slices, so it may look there too.
    is_wanted = masks.dilated(scene.searched, (STEP_MM, 1e3, 1e3), 2 * STEP_MM) & (
        ~masks.among(scene.anatomy.zones, Zone.ABDOMEN)
    )
    likely = masks.voxels((contrast > _LEAST_CONTRAST) & is_raised & is_wanted)
    for step in _STEPS[_RADII_MM < 1.8 * STEP_MM]:
        likely = likely[contrast[tuple(likely.T)] >= _at(contrast, likely + step)]
    return likely[np.argsort(-contrast[tuple(likely.T)], kind="stable")[:_MOST_SPOTS]]


def spot_features(scene: Scene, spots: Voxels) -> Floats:
    """Compute the spots' features, as (spots, features).

    No feature says where in the mediastinum a spot lies, or on which side.
    """
    around = _flat(scene.hu, spots[:, None, None, None] + _STEPS)
    peak, hu, zones = _at(scene.uptake, spots), scene.hu.take(around), scene.anatomy.zones.take(around)
    relative = np.minimum(scene.uptake.take(around) / peak[:, None, None, None], 3)
    tissues = {
        "fat": (hu > _FAT_HU[0]) & (hu < _FAT_HU[1]),
        "soft": (hu > -10) & (hu < 100),
        "bone": hu > _BONE_HU,
        "air": hu < -400,
    }
    places = [masks.among(zones, zone) for zone in Zone] + [scene.anatomy.sides.take(around) > 0]
    columns = [
        np.log(peak),
        1 / peak,
        np.log(_at(scene.expected, spots)),
        *_shape(relative),
        *(_within(tissue, mm) for tissue in tissues.values() for mm in (3, 6.1, 10)),
        *(np.clip(_within(np.clip(hu, -200, 400), mm) / 100, -2, 4) for mm in (0, 4.5)),
        *(_within(place, mm) for place in places for mm in (6.1, 15)),
        *_unmixed(relative, tissues),
        *_column(scene, spots, peak),
        *_elsewhere(scene, spots, peak),
    ]
    return np.column_stack(columns).astype(np.float32)


def _at(values: NDArray[Any], voxels: Voxels) -> NDArray[Any]:
    return np.asarray(values.take(_flat(values, voxels)))


def _flat(values: NDArray[Any], voxels: Voxels) -> NDArray[np.intp]:
    """Turn voxels into flat indices. Beyond the edge of the volume, the edge continues."""
    return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(voxels, -1, 0)), values.shape, mode="clip"))


def _within(values: NDArray[Any], radius_mm: float) -> Floats:
    return np.asarray(values[:, radius_mm >= _RADII_MM].mean(axis=1))


def _shape(relative: Floats) -> list[Floats]:
    """Measure how uptake falls off: in shells, across the body, and upward and downward."""
    columns = []
    for inner, outer in ((0, 4.5), (4.5, 7.5), (7.5, 11), (11, 14.5), (14.5, 18)):
        shell = (inner < _RADII_MM) & (outer >= _RADII_MM)
        columns += list(np.percentile(relative[:, shell], [10, 50, 85, 100], axis=1))
        columns.append(relative[:, shell & (_STEPS[..., 0] == 0)].mean(axis=1))
    for slices in (2, 4, 6):
        down, up = (
            relative[:, _REACH + way * slices, _ACROSS_MM[0] <= 1.5 * slices].max(axis=1) for way in (-1, 1)
        )
        columns += [down, up, np.minimum(down, up)]
    return columns


def _unmixed(relative: Floats, tissues: dict[str, NDArray[np.bool_]]) -> list[NDArray[Any]]:
    """Fit a ball on a background of tissues, by least squares.

    The features are its share, and how well each kind of ball fits.
    """
    window = np.exp(-((_RADII_MM / 13) ** 2))
    inside = window > 0.12
    background = [gaussian(tissue, _BLUR) for tissue in tissues.values()]
    background += [np.ones(window.shape, np.float32), np.exp(-((_ACROSS_MM / 7) ** 2))]
    balls = []
    for radius_mm, name in ((5, "soft"), (8, "soft"), (9, "fat"), (9, "bone"), (6, None)):
        ball = np.clip((radius_mm - _RADII_MM) / STEP_MM + 0.5, 0, 1).astype(np.float32)
        balls.append(gaussian(tissues[name] * ball if name else ball, _BLUR))
    # One product gives the normal equations of every fit. Its last row and column are those of the uptake.
    rows = np.empty((len(relative), len(background) + len(balls) + 1, np.count_nonzero(inside)))
    for index, values in enumerate([*background, *balls, relative]):
        rows[:, index] = values.reshape(-1, inside.size).compress(inside.ravel(), axis=1) * window[inside]
    products = rows @ rows.swapaxes(1, 2)

    def fit(*extra: int) -> tuple[Floats, Floats]:
        used = [*range(len(background)), *extra]
        normal, seen = products[:, used][:, :, used], products[:, used, -1:]
        shares = np.linalg.solve(normal + 0.01 * np.eye(len(used)), seen)
        squares = products[:, -1, -1] + (shares * (normal @ shares - 2 * seen)).sum(axis=(1, 2))
        return shares[..., 0], np.log(squares / rows.shape[2] + 1e-5)

    shares, plain = fit()
    columns = [plain / 2, *np.clip(shares, -2, 4).T]
    for index in range(len(balls)):
        shares, misfit = fit(len(background) + index)
        columns += [np.clip(shares[:, -1], -2, 8) / 2, plain - misfit]
    return columns


def _column(scene: Scene, spots: Voxels, peak: Floats) -> list[Floats]:
    """Measure how far a spot's uptake goes on above and below, as that of the esophagus and marrow does."""
    disc = _STEPS[_REACH][_ACROSS_MM[0] <= 9]
    sides = []
    for way in (-1, 1):
        steps = disc + way * np.arange(5, 16)[:, None, None] * (1, 0, 0)
        profile = _at(scene.uptake, spots[:, None, None] + steps).max(axis=2) / peak[:, None]
        sides.append(np.minimum(np.percentile(profile, [20, 70], axis=1), 2))
    return [*np.minimum(*sides), *np.maximum(*sides)]


def _elsewhere(scene: Scene, spots: Voxels, peak: Floats) -> list[Floats]:
    """Compute features from beyond a spot: its mirror image, fat, marrow, noise and the end of the scan."""
    anatomy = scene.anatomy
    across_mm = anatomy.ct.grid.to_patient(spots)[:, 0] - anatomy.airway_mm[spots[:, 0], 0]
    mirrored = spots - np.outer(np.round(2 * across_mm / STEP_MM).astype(int), (0, 0, 1))
    mirror = _at(scene.uptake, mirrored[:, None] + _STEPS[_RADII_MM <= 9]).max(axis=1)
    upper = np.s_[anatomy.slice_of(anatomy.carina_mm) :]
    hu, uptake, zones = scene.hu[upper], scene.uptake[upper], anatomy.zones[upper]
    fat = uptake[(hu > _FAT_HU[0]) & (hu < _FAT_HU[1]) & masks.among(zones, Zone.INLET)]
    marrow = uptake[(hu > _BONE_HU) & masks.among(zones, Zone.WALL)]
    levels = [
        np.percentile(one, share) if len(one) else 0 for one, share in ((fat, 97), (marrow, 60), (marrow, 95))
    ]
    beyond = [
        _at(scene.searched, spots + np.array([slices, 0, 0])) & (spots[:, 0] + slices < len(scene.hu))
        for slices in (1, 3)
    ]
    return [
        np.minimum(mirror / peak, 2),
        np.minimum(np.abs(across_mm), 60) / 30,
        *(np.minimum(level / peak, 2) for level in levels),
        np.full(len(spots), scene.has_brown_fat),
        np.full(len(spots), 10 * scene.noise),
        *beyond,
    ]
