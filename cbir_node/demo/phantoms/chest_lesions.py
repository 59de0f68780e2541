"""Where a tumor and its nodes go in a chest, given the pattern of disease that is asked for."""

from dataclasses import dataclass

import numpy as np

from cbir_node.demo.phantoms.chest import OUTWARD, Chest, Part, Points, at_height
from cbir_node.demo.phantoms.shapes import Shape, lump
from cbir_node.imaging import masks

SITES = ("lung", "wall", "hilum", "mediastinum")
NODES = ("none", "same side", "other side")
_NODE_GAP_MM = 8.0
"""The least room between two lesions. A PET cannot part what lies closer."""


@dataclass(frozen=True, slots=True)
class Pattern:
    """A pattern of disease. Two studies are similar exactly when their patterns are equal."""

    side: str
    site: str
    nodes: str
    """`other side` has at least one contralateral node. A subcarinal node is on the same side."""

    def __post_init__(self) -> None:
        if self.side not in OUTWARD or self.site not in SITES or self.nodes not in NODES:
            raise ValueError(f"{self} needs a side of {tuple(OUTWARD)}, a site of {SITES}, nodes of {NODES}.")


@dataclass(frozen=True, slots=True, eq=False)
class Placed:
    kind: str
    place: str
    center_mm: Points
    radius_mm: float
    shape: Shape


def place_lesions(chest: Chest, pattern: Pattern, rng: np.random.Generator) -> list[Placed]:
    """Place the tumor, and then one to four nodes unless the pattern has none."""
    diameter_mm = float(
        np.exp(rng.uniform(np.log({"lung": 8, "hilum": 24}.get(pattern.site, 14)), np.log(80)))
    )
    while True:
        tumor = _tumor(chest, pattern, diameter_mm / 2, rng)
        nodes = None if tumor is None else _nodes(chest, pattern, tumor, rng)
        if tumor is not None and nodes is not None:
            return [tumor, *nodes]
        diameter_mm *= 0.9
        if diameter_mm < 5:
            raise ValueError(f"This chest has no room for {pattern}.")


def crowded(chest: Chest, placed: list[Placed], count: int, rng: np.random.Generator) -> list[Placed]:
    """Add up to `count` more nodes: near the stations, and anywhere in the upper mediastinum."""
    stations = [*_stations(chest, "left").values(), *_stations(chest, "right").values()]
    stations += [chest.landmarks.subcarinal, *(point for point in stations if point[2] > 70)]
    anywhere = chest.ct.grid.to_patient(np.argwhere(chest.parts == Part.MEDIASTINUM)[::50])
    for number in range(count):
        near = rng.choice(stations if number % 4 else anywhere[anywhere[:, 2] > -35])
        if node := _node(chest, "crowd", near + rng.normal(0, 4, 3), placed, rng):
            placed = [*placed, node]
    return placed


def _tumor(chest: Chest, pattern: Pattern, radius_mm: float, rng: np.random.Generator) -> Placed | None:
    grid, outward = chest.ct.grid, OUTWARD[pattern.side]
    lung = chest.parts == (Part.LEFT_LUNG if pattern.side == "left" else Part.RIGHT_LUNG)
    if pattern.site == "hilum":
        center = (
            chest.landmarks.hilum(pattern.side)
            + rng.uniform(-4, 4, 3)
            + (outward * rng.uniform(0.1, 0.7) * radius_mm, 0, 0)
        )
    else:
        centers = _room(chest, pattern, radius_mm, lung[::2, ::2, ::2])
        if not len(centers):
            return None
        center = centers[rng.integers(len(centers))] + rng.uniform(-1, 1, 3)
    shape = lump(grid, center, radius_mm, rng)
    invaded = masks.dilated(lung[shape.box], grid.spacing_mm, 14 if pattern.site == "hilum" else 5)
    return Placed("tumor", pattern.site, center, radius_mm, Shape(shape.box, shape.share * invaded))


def _room(chest: Chest, pattern: Pattern, radius_mm: float, lung: masks.Mask) -> Points:
    """List the centers at which a tumor touches what its site names, and stays clear of everything else."""
    touched = {"wall": Part.WALL, "mediastinum": Part.MEDIASTINUM}.get(pattern.site)
    fits = lung.copy()
    for part, clearance in chest.clearances_mm.items():
        if part == touched:
            fits &= (clearance.values > 0.4 * radius_mm) & (clearance.values <= 0.8 * radius_mm + 1)
        else:
            fits &= clearance.values > 1.1 * radius_mm + 12
    centers = clearance.grid.to_patient(np.argwhere(fits))
    from_hilum_mm = np.linalg.norm(centers - chest.landmarks.hilum(pattern.side), axis=1)
    return np.asarray(centers[from_hilum_mm > radius_mm + 30])


def _sparing_airways(chest: Chest, shape: Shape) -> Shape:
    in_lung = np.isin(chest.parts[shape.box], (Part.RIGHT_LUNG, Part.LEFT_LUNG))
    spared = Shape(shape.box, shape.share * (in_lung | (chest.ct.values[shape.box] > -850)))
    return spared if spared.share.sum() > 0.5 * shape.share.sum() else shape


def _stations(chest: Chest, side: str) -> dict[str, Points]:
    marks, outward = chest.landmarks, OUTWARD[side]
    stations = {
        "hilar": marks.hilum(side),
        "lower paratracheal": at_height(marks.trachea, 16.0) + np.array([outward * 17, -8, 0]),
        "upper paratracheal": at_height(marks.trachea, 54.0) + np.array([outward * 18, -3, 0]),
        "supraclavicular": at_height(marks.trachea, marks.trachea[1, 2]) + np.array([outward * 36, 0, 0]),
    }
    if side == "left":
        stations["aortopulmonary"] = marks.aortopulmonary_window
    return {f"{side} {name}": point for name, point in stations.items()}


def _nodes(chest: Chest, pattern: Pattern, tumor: Placed, rng: np.random.Generator) -> list[Placed] | None:
    if pattern.nodes == "none":
        return []
    near = [*_stations(chest, pattern.side).items(), ("subcarinal", chest.landmarks.subcarinal)]
    far = list(_stations(chest, "left" if pattern.side == "right" else "right").items())
    first, others = (far, near + far) if pattern.nodes == "other side" else (near, near)
    placed = [tumor]
    for number in range(rng.integers(1, 5)):
        stations = others if number else first
        for choice in rng.permutation(len(stations)):
            name, point = stations[choice]
            if node := _node(chest, name, point + rng.uniform(-3, 3, 3), placed, rng):
                placed.append(node)
                break
        if len(placed) == 1:
            return None
    return placed[1:]


def _node(
    chest: Chest, name: str, center: Points, others: list[Placed], rng: np.random.Generator
) -> Placed | None:
    radius_mm = rng.uniform(4, 11)
    if any(
        np.linalg.norm(center - other.center_mm) <= 1.1 * (radius_mm + other.radius_mm) + _NODE_GAP_MM
        for other in others
    ):
        return None
    shape = _sparing_airways(chest, lump(chest.ct.grid, center, radius_mm, rng))
    return Placed("node", name, center, radius_mm, shape)
