"""Tells calipers and outlines from arrows, angles and ticks, which files store as the same plain lines.

All points are (n, 2) columns and rows of one image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cbir_node.dicom.volumes.annotations import Points

ARROW, ANGLE, POINT, LINE, TEXT = "arrow", "angle", "point", "line", "text"

_TURN = np.linspace(0, 2 * np.pi, 72, endpoint=False)
_TOUCH = 1.5
"""In pixels: ends that are this close were drawn as one point."""
_TRIMMING = 0.45
"""A tick or a barb is at most this long, as a share of its line."""
_SMALLEST_GAP = 0.25
"""A curve whose ends are nearer than this share of its width was meant to be closed."""


@dataclass(frozen=True, slots=True, eq=False)
class Figure:
    """One thing that a reader drew: one or two calipers, or an outline."""

    parts: tuple[Points, ...]
    is_closed: bool = False


def traced(graphic_type: str, points: Points) -> Points:
    """Give any type of graphic as a polyline, which ends where it began if it is closed. Works in 3D too."""
    if graphic_type == "CIRCLE":
        center, (x, y) = points[0], points[1] - points[0]
        return ellipse(center, np.array([x, y]), np.array([-y, x]))
    if graphic_type == "ELLIPSE":
        return ellipse(points[:4].mean(axis=0), (points[1] - points[0]) / 2, (points[3] - points[2]) / 2)
    if graphic_type == "INTERPOLATED" and len(points) > 3:
        from scipy.interpolate import CubicSpline  # slow to import, and seldom needed

        ends = "periodic" if (points[0] == points[-1]).all() else "natural"
        steps = np.arange(len(points))
        return np.asarray(
            CubicSpline(steps, points, bc_type=ends)(np.linspace(0, steps[-1], 6 * len(points)))
        )
    return points


def ellipse(center: Points, first_axis: Points, second_axis: Points) -> Points:
    rim = center + np.outer(np.cos(_TURN), first_axis) + np.outer(np.sin(_TURN), second_axis)
    return np.concatenate([rim, rim[:1]])


def is_outline(line: Points) -> bool:
    """Tell whether a polyline goes around something. A triangle is an arrow's head."""
    steps = line - line[0]
    gap, width = np.linalg.norm(steps[-1]), np.linalg.norm(np.ptp(line, axis=0))
    in_3d = np.pad(steps, ((0, 0), (0, 3 - line.shape[1])))
    area = np.linalg.norm(np.cross(in_3d[:-1], in_3d[1:]).sum(axis=0)) / 2
    return len(line) > 4 and bool(gap <= _SMALLEST_GAP * width and area > 0.04 * width**2)


def is_box(line: Points) -> bool:
    """Tell whether an outline is a rectangle, which shows where a lesion is and not its shape."""
    if len(line) != 5:
        return False
    first, second = np.linalg.norm(line[2:4] - line[:2], axis=1)
    return bool(np.allclose(line[0] + line[2], line[1] + line[3], atol=0.5) and abs(first - second) < 0.5)


def axes_of(box: Points) -> tuple[Points, Points]:
    """Give the two calipers that join the middles of a rectangle's sides."""
    middles = (box[:-1] + box[1:]) / 2
    return middles[::2], middles[1::2]


def figures(
    polylines: Sequence[Points], text_places: Sequence[Points] = ()
) -> tuple[list[Figure], list[str]]:
    """Sort one image's polylines into the figures that may mark a lesion, and the names of the rest."""
    found, others, lines, bent = [], [], [], []
    for line in polylines:
        if is_outline(line):
            found.append(Figure(axes_of(line)) if is_box(line) else Figure((line,), is_closed=True))
        elif np.ptp(line, axis=0).max() < 1e-3:
            others.append(POINT)
        elif _length(line) <= 1.02 * _length(line[[0, -1]]):
            lines.append(line[[0, -1]])
        else:
            bent.append(line)
    middles = [line.mean(axis=0) + (line - line.mean(axis=0)) / 2 for line in lines]
    lines = [line for line in lines if not _leads_to_text(line, middles, text_places)]
    lines.sort(key=lambda line: (-_length(line), *line.ravel()))
    calipers: list[Points] = []
    while lines:
        line = lines.pop(0)
        heads = [_take_trimmings(line[::way], lines, bent) for way in (1, -1)]
        if heads[0] != heads[1]:
            others.append(ARROW)
        else:
            calipers.append(line)
    others += [ANGLE if len(line) == 3 else ARROW if _retraces(line) else LINE for line in bent]
    drawn = [*calipers, *(part for figure in found for part in figure.parts)]
    calipers = [line for line in calipers if not _leads_to_text(line, drawn, text_places)]
    is_leg = np.zeros(len(calipers), bool)
    for (i, first), (j, second) in combinations(enumerate(calipers), 2):
        if (np.linalg.norm(first[:, None] - second, axis=2) <= _TOUCH).sum() == 1:
            is_leg[[i, j]] = True
    others += [ANGLE] * bool(is_leg.any())
    return found + _crossed([line for line, leg in zip(calipers, is_leg, strict=True) if not leg]), others


def distance(point: Points, line: Points) -> float:
    """Measure from a point to the nearest place on a polyline."""
    starts, steps = line[:-1], np.diff(line, axis=0)
    shares = ((point - starts) * steps).sum(axis=1) / np.maximum((steps**2).sum(axis=1), 1e-12)
    return float(np.linalg.norm(starts + shares.clip(0, 1)[:, None] * steps - point, axis=1).min())


def _length(line: Points) -> float:
    return float(np.linalg.norm(np.diff(line, axis=0), axis=1).sum())


def _retraces(line: Points) -> bool:
    return len(np.unique(line.round(1), axis=0)) < len(line)


def _take_trimmings(line: Points, *rests: list[Points]) -> bool:
    """Remove the ticks and barbs at a line's first end from the lists. Tells whether they make a head."""
    end, length = line[0], _length(line)
    inward, is_head = (line[1] - end) / length, False
    for rest in rests:
        is_trimming = [
            np.linalg.norm(other - end, axis=1).max() <= _TRIMMING * length
            and min(distance(end, other), math.dist(other[:3].mean(axis=0), end)) <= _TOUCH
            for other in rest
        ]
        for other in (one for one, is_one in zip(rest, is_trimming, strict=True) if is_one):
            along = (other - end) @ inward
            is_head |= abs(along.max() + along.min()) > 0.3 * np.linalg.norm(other - end, axis=1).max()
        rest[:] = [one for one, is_one in zip(rest, is_trimming, strict=True) if not is_one]
    return bool(is_head)


def _leads_to_text(line: Points, drawn: Sequence[Points], text_places: Sequence[Points]) -> bool:
    """Tell whether a line only ties a label to another graphic."""
    on_graphic = [any(distance(end, other) <= _TOUCH for other in drawn if other is not line) for end in line]
    if on_graphic[0] == on_graphic[1]:
        return False
    loose = line[on_graphic.index(False)]
    return any(
        ((loose >= place.min(axis=0) - _TOUCH) & (loose <= place.max(axis=0) + _TOUCH)).all()
        for place in text_places
    )


def _crossed(calipers: list[Points]) -> list[Figure]:
    """Pair each caliper with a shorter one that crosses it. They come longest first."""
    found = []
    while calipers:
        long = calipers.pop(0)
        short = next((index for index, other in enumerate(calipers) if _cross(long, other)), None)
        found.append(Figure((long,) if short is None else (long, calipers.pop(short))))
    return found


def _cross(first: Points, second: Points) -> bool:
    steps = np.column_stack([first[1] - first[0], second[0] - second[1]])
    if abs(np.linalg.det(steps)) < 0.7 * _length(first) * _length(second):  # over 45 degrees from square
        return False
    shares = np.linalg.solve(steps, second[0] - first[0])
    return bool(((shares > 0.1) & (shares < 0.9)).all())
