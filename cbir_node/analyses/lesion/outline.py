"""Proposes a lesion's outline from a reader's calipers or click.

Each result is a mask on a crop of the image's grid, and is never empty. Only the slices that are needed
are read.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from cbir_node.analyses.lesion.outline_network import FIRST_WIDTH_MM, Lines, Window, lesion_pixels
from cbir_node.analyses.lesion.section import Section, widest_slice
from cbir_node.errors import NotEligible
from cbir_node.imaging.masks import voxels
from cbir_node.imaging.volume import Volume

Pixels = NDArray[np.intp]
"""Rows and columns, (n, 2)."""

_MOST_LOOKS = 4
_LEAST_RADIUS_MM = 2.0
_FAINTEST = 0.02
"""A lesion of less contrast, about 5 HU in soft tissue, is not followed into other slices."""
_LEAST_CONTRAST_KEPT = 0.3
_STEPS_PER_LENGTH = 12
"""Of slices that are thinner than this share of a lesion, some take the outline of their neighbor."""
_THICKEST_MM = 8.0
"""Slices that lie further apart have too little in common to follow a lesion through them."""


def from_calipers(image: Volume, lines_mm: ArrayLike, modality: str) -> Volume:
    """Outline a lesion on one slice from its diameter, (2, 3), or from two crossing ones, (2, 2, 3).

    Where the image shows no lesion, the outline is the circle over the calipers.
    """
    ends = image.grid.to_index(np.reshape(lines_mm, (-1, 2, 3)))
    middle = np.rint(ends.mean(axis=(0, 1)))
    if not ((middle >= 0) & (middle < image.values.shape)).all():
        raise NotEligible("The mark lies outside the image. Draw it on the lesion.")
    number = int(middle[0])
    section = Section(image.values[number], image.grid.spacing_mm[1:], modality)
    lines = ends[..., 1:] * section.spacing_mm
    length_mm = np.linalg.norm(lines[:, 0] - lines[:, 1], axis=1).max()
    if length_mm < 2 * section.spacing_mm.min():
        pixels = _clicked(section, lines.mean(axis=(0, 1)))
    else:
        pixels = _outlined(section, Window.around(lines.reshape(-1, 2)), lines)
    if not len(pixels):
        offsets = np.moveaxis(np.indices(section.values.shape), 0, -1) - middle[1:]
        radius_mm = max(length_mm / 2, _LEAST_RADIUS_MM)
        pixels = voxels(np.linalg.norm(offsets * section.spacing_mm, axis=-1) <= radius_mm)
    return _mask(image, {number: pixels})


def from_click(image: Volume, point_mm: ArrayLike, modality: str) -> Volume:
    """Outline the lesion at a point, on that point's slice."""
    return from_calipers(image, np.tile(point_mm, (2, 1)), modality)


def grown(image: Volume, mask: Volume, modality: str) -> Volume:
    """Carry an outline on one slice into the slices beside it, as far as the lesion shows there.

    It reaches no further to either side than the outline is long. One on several slices stays as it is.
    """
    gap_mm = image.grid.spacing_mm[0]
    if len(image.values) == 1 or gap_mm > _THICKEST_MM or mask.values.any(axis=(1, 2)).sum() > 1:
        return mask
    plane, inside = widest_slice(image, mask)
    start = round(float(image.grid.to_index(plane.grid.to_patient([0, 0, 0]))[0]))
    marked, own = Section(plane.values[0], image.grid.spacing_mm[1:], modality), voxels(inside.values[0])
    window = Window.around(own * marked.spacing_mm)
    length_mm = np.linalg.norm(np.ptp(own, axis=0) * marked.spacing_mm) / np.sqrt(2)
    found, contrast = {start: own}, _contrast(marked, own)
    if np.abs(contrast).max() < _FAINTEST:
        return mask
    reach = int(length_mm / gap_mm)
    stride = max(reach // _STEPS_PER_LENGTH, 1)
    for direction in (-1, 1):
        last, has_shrunk = own, False
        for number in start + direction * np.arange(stride, reach + 1, stride):
            if not 0 <= number < len(image.values):
                break
            section = marked.beside(image.values[number])
            point_mm = _innermost(last) * section.spacing_mm
            pixels = _outlined(section, Window(point_mm, window.width_mm), np.tile(point_mm, (1, 2, 1)))
            if not _continues(last, pixels, has_shrunk):
                break
            if _contrast(section, pixels) @ contrast < _LEAST_CONTRAST_KEPT * contrast @ contrast:
                break
            has_shrunk |= len(pixels) < 0.6 * len(own)
            found[int(number)] = last = pixels
    numbers = range(max(min(found) - stride // 2, 0), min(max(found) + stride // 2 + 1, len(image.values)))
    return _mask(image, {one: found[min(found, key=lambda seen: abs(seen - one))] for one in numbers})


def _clicked(section: Section, point_mm: NDArray[np.float64]) -> Pixels:
    """Outline from a click, and look again in a window that fits what was found."""
    window, click = Window(point_mm, FIRST_WIDTH_MM), np.tile(point_mm, (1, 2, 1))
    for _ in range(_MOST_LOOKS):
        pixels = _outlined(section, window, click)
        before, window = window, Window.around(np.vstack([pixels * section.spacing_mm, point_mm]))
        if abs(np.log(window.width_mm / before.width_mm)) < 0.2:
            break
    return pixels


def _outlined(section: Section, window: Window, lines_mm: Lines) -> Pixels:
    """Find the piece of the network's outline that the marks lie in, without holes. It may be empty."""
    logits, (rows, columns) = lesion_pixels(section, window, lines_mm)
    pieces = ndimage.label(ndimage.binary_fill_holes(logits > 0))[0]
    corner = np.array([rows.start, columns.start])
    along = np.linspace(lines_mm[:, 0], lines_mm[:, 1], 17).reshape(-1, 2) / section.spacing_mm - corner
    met = ndimage.map_coordinates(pieces, along.T, order=0, mode="nearest")
    if not met.any():
        return np.empty((0, 2), np.intp)
    return np.asarray(voxels(pieces == np.bincount(met[met > 0]).argmax()) + corner)


def _continues(last: Pixels, pixels: Pixels, has_shrunk: bool) -> bool:
    """Tell whether an outline is the next slice of a lesion, and not a leak into what lies beyond it."""
    shared = np.isin(pixels @ [1 << 16, 1], last @ [1 << 16, 1]).sum()
    return bool(shared > 0.5 * len(pixels) and len(pixels) <= (1.1 if has_shrunk else 1.8) * len(last))


def _innermost(pixels: Pixels) -> NDArray[np.intp]:
    """Find the outline's pixel that is nearest to its center."""
    return np.asarray(pixels[np.square(pixels - pixels.mean(axis=0)).sum(axis=1).argmin()])


def _contrast(section: Section, pixels: Pixels) -> NDArray[np.float64]:
    """Measure by how much an outline's dark, middle and bright grays differ from those around it."""
    window, inside = Window.around(pixels * section.spacing_mm), np.zeros(section.values.shape, bool)
    inside[*pixels.T] = True
    grid = window.center_mm, window.width_mm / 32, 24
    gray, share = section.window(*grid), section.resampled(inside, *grid)
    own, around = gray[share >= share.max() / 2], gray[share <= share.min() + 0.1]
    return np.asarray(np.percentile(own, [15, 50, 85]) - np.percentile(around, [15, 50, 85]))


def _mask(image: Volume, slices: dict[int, Pixels]) -> Volume:
    indices = np.vstack([np.insert(pixels, 0, number, axis=1) for number, pixels in slices.items()])
    first, last = indices.min(axis=0), indices.max(axis=0) + 1
    inside = np.zeros(last - first, bool)
    inside[*(indices - first).T] = True
    z, y, x = map(slice, first, last)
    return image.cropped((z, y, x)).with_values(inside)
