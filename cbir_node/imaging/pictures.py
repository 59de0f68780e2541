"""Slices as RGB pictures, in the radiologist's orientation."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.imaging.masks import dilated, voxels
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume

Picture = NDArray[np.uint8]
Plane = Literal["axial", "coronal"]
Color = tuple[int, int, int]

PICTURE_PIXELS = 320
_CYAN, _VIOLET = (0, 230, 255), (200, 120, 255)
_DOWN = {"axial": (0, 1, 0), "coronal": (0, 0, -1)}
_RIGHT = (1, 0, 0)


def view(plane: Plane, center_mm: ArrayLike, width_mm: float) -> Grid:
    """Make a square grid of one slice through a point, with the patient's right on the picture's left."""
    pixel_mm = width_mm / PICTURE_PIXELS
    matrix = np.eye(4)
    matrix[:3, :3] = np.column_stack([np.cross(_RIGHT, _DOWN[plane]), _DOWN[plane], _RIGHT]) * pixel_mm
    matrix[:3, 3] = np.asarray(center_mm) - matrix[:3, 1:3].sum(axis=1) * (PICTURE_PIXELS - 1) / 2
    return Grid((1, PICTURE_PIXELS, PICTURE_PIXELS), matrix)


def gray(volume: Volume, grid: Grid, window: tuple[float, float]) -> Picture:
    """Draw the slice of a `view`, black at the window's low end and white at its high end."""
    return np.stack([(_windowed(volume, grid, window) * 255).astype(np.uint8)] * 3, axis=2)


def fused(picture: Picture, uptake: Volume, grid: Grid, window: tuple[float, float]) -> Picture:
    """Lay a hot-metal overlay on a picture. It is transparent where uptake is low."""
    level = _windowed(uptake, grid, window)
    opacity = np.minimum(2 * level, 0.75)
    channels = [
        picture[..., n] * (1 - opacity) + np.clip(3 * level - n, 0, 1) * 255 * opacity for n in range(3)
    ]
    return np.stack(channels, axis=2, dtype=np.uint8, casting="unsafe")


def outline_color(*, doubtful: bool) -> Color:
    return _VIOLET if doubtful else _CYAN


def outlined(picture: Picture, mask: Volume, grid: Grid, color: Color = _CYAN) -> Picture:
    """Draw a line just outside the mask, on a copy of the picture."""
    near = _near(mask, grid)
    inside = resample(near.with_values(near.values.astype(np.float32)), grid).values >= 0.5
    result = picture.copy()
    result[(dilated(inside, 1, 1) & ~inside)[0]] = color
    return result


def number_spot(mask: Volume, grid: Grid) -> tuple[float, float] | None:
    """Place a number at a mask's upper right corner, as shares of the view's width. None if it is not cut."""
    if not _near(mask, grid).values.size:
        return None
    _, rows, columns = voxels(resample(mask, grid).values).T
    if not len(rows):
        return None
    corner = np.argmax(columns - rows)
    x, y = np.clip(np.array([columns[corner] + 10, rows[corner] - 10]) / grid.shape[2], 0.04, 0.96).tolist()
    return x, y


def _near(mask: Volume, grid: Grid) -> Volume:
    """Crop a mask to the voxels that a view needs."""
    margin_mm = mask.grid.spacing_mm.max()
    return mask.cropped(mask.grid.box(*(grid.bounds_mm + np.array([[-margin_mm], [margin_mm]]))))


def _windowed(volume: Volume, grid: Grid, window: tuple[float, float]) -> NDArray[np.float32]:
    low, high = window
    return np.asarray(np.clip((resample(volume, grid, outside=low).values[0] - low) / (high - low), 0, 1))
