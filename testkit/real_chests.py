"""Eight real CTs (LIDC-IDRI, CC BY 3.0), made ready for simulated lesions and uptake.

Their landmarks in `real_chests.json` are model-labelled from the images, and owe nothing to the
analysis that they test. Only the outline of the lungs is the product's.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

from cbir_node.analyses.chest.lungs import LEFT, RIGHT, STEP_MM, find_lungs
from cbir_node.demo.phantoms.chest import Chest, Landmarks, Part, at_height
from cbir_node.demo.phantoms.shapes import offsets
from cbir_node.imaging import masks
from cbir_node.imaging.coarsening import coarsened
from cbir_node.imaging.resampling import AIR_HU, resample
from testkit.chest_scans import chest_ct

LANDMARKS = json.loads(Path(__file__).with_suffix(".json").read_text())
SEEN, UNSEEN = tuple(LANDMARKS)[:4], tuple(LANDMARKS)[4:]
"""The thorax detector was fitted, and its rules were written, on the first four alone."""
_STEP_MM = 2.0


@cache
def real_chest(name: str) -> Chest:
    points = LANDMARKS[name]
    to_carina = np.eye(4)
    to_carina[:3, 3] = -np.array(points["carina"])
    ct = coarsened(chest_ct(name).moved(to_carina), _STEP_MM, outside=AIR_HU)
    ct = ct.cropped(ct.grid.box((-195, -150, -215), (195, 140, 145)))
    lungs = find_lungs(ct)
    assert lungs is not None
    filled = (masks.closed(lungs.sides.values == side, STEP_MM, 7) for side in (RIGHT, LEFT))
    sides = [resample(lungs.sides.with_values(one), ct.grid).values for one in filled]
    marks = Landmarks.of(points)

    x, y, z = offsets(ct.grid, (slice(None), slice(None), slice(None)))
    cavity = masks.eroded(masks.convex_hull(sides[0] | sides[1]), _STEP_MM, 4)
    spine = at_height(marks.spine, z.astype(float))
    before_spine = y < spine[..., 1] - 15
    beyond_lung = np.logical_or.accumulate(sides[1], axis=2)
    beyond_lung |= np.logical_or.accumulate(sides[0][..., ::-1], axis=2)[..., ::-1]
    parts = np.full(ct.values.shape, Part.WALL, dtype=np.uint8)
    parts[cavity & before_spine & ~beyond_lung] = Part.MEDIASTINUM
    # Beneath the heart, the diaphragm lies lower than its domes.
    base, apex = marks.left_ventricle
    in_heart = (np.hypot(x - base[0], y - (base[1] + apex[1]) / 2) < 68) & (z > apex[2] - 24)
    in_belly = cavity | (z < points["domes"][1] - 40) & (np.hypot(x / 135, (y + 15) / 100) < 1)
    off_spine = before_spine | (np.abs(x - spine[..., 0]) > 28)
    parts[in_belly & off_spine & ~in_heart & (z < np.where(x < 0, *points["domes"]))] = Part.ABDOMEN
    in_lung_outline = masks.closed(sides[0], _STEP_MM, 12) | masks.closed(sides[1], _STEP_MM, 12)
    parts[in_lung_outline & cavity & (parts == Part.WALL)] = Part.MEDIASTINUM
    parts[sides[0]], parts[sides[1]] = Part.RIGHT_LUNG, Part.LEFT_LUNG
    return Chest(ct.with_values(np.ascontiguousarray(ct.values)), parts, marks)
