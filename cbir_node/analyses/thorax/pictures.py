"""The pictures of a PET-CT: a maximum intensity projection, and the first findings in their slices."""

from functools import partial

import numpy as np

from cbir_node.analyses.chest.loading import CtAround
from cbir_node.analyses.closeups import CT_WINDOWS
from cbir_node.analyses.thorax.detection import TUMOR
from cbir_node.analyses.thorax.reading import Reading
from cbir_node.domain.case import KeyImage
from cbir_node.domain.finding import Finding
from cbir_node.imaging import masks, pictures
from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.pictures import PICTURE_PIXELS, Picture
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume

_MOST_PICTURES = 8
_BLACK_PER_LIVER = 3.5
_TALLEST = 2.0
"""The projection's height over its width."""


def key_images(reading: Reading, hu: CtAround) -> tuple[KeyImage, ...]:
    """Draw the study's key images.

    The projection comes first. The main tumor is shown on the CT too, in both windows.
    """
    findings, drawings = reading.findings, [partial(_projection, reading)]
    firsts = {finding.kind: index for index, finding in reversed(list(enumerate(findings)))}
    for index in sorted(range(len(findings)), key=lambda index: index not in firsts.values()):
        if len(drawings) < _MOST_PICTURES:
            is_tumor, draw = findings[index].kind == TUMOR, partial(_slice, reading, hu, index)
            drawings.append(partial(draw, "Wide" if is_tumor else "Mediastinum", fused=True))
            if is_tumor and index == 0:
                drawings += [partial(draw, window, fused=False) for window in ("Lung", "Mediastinum")]
    return tuple(in_parallel(lambda draw: draw(), drawings))


def _projection(reading: Reading) -> KeyImage:
    """Look through the whole PET from the front, with hot as black."""
    pet, trunk = reading.scene.pet, reading.trunk
    body_mm = trunk.ct.cropped(masks.bounding_box(trunk.body)).grid.bounds_mm
    (low_mm, high_mm), top_mm = body_mm, pet.grid.bounds_mm[1, 2]
    height_mm = np.ptp(pet.grid.bounds_mm[:, 2])
    width_mm = max(high_mm[0] - low_mm[0], height_mm / _TALLEST)
    square = pictures.view("coronal", ((low_mm[0] + high_mm[0]) / 2, 0, top_mm - width_mm / 2), width_mm)
    rows = round(PICTURE_PIXELS * height_mm / width_mm)
    grid = Grid((1, rows, PICTURE_PIXELS), square.index_to_patient_mm)
    black = round(_BLACK_PER_LIVER * trunk.reference_suv)
    rgb = np.asarray(255 - pictures.gray(_flattened(pet), grid, (0, black)), dtype=np.uint8)
    shown = {index: _flattened(outline) for index, outline in enumerate(reading.outlines)}
    return _marked(f"PET, maximum intensity projection (black is SUV {black})", rgb, grid, reading, shown)


def _flattened(volume: Volume) -> Volume:
    """Take the maximum from front to back, as one thick coronal slice at y = 0."""
    volume = volume.canonical()
    spacing_mm = volume.grid.spacing_mm
    low_mm, high_mm = volume.grid.bounds_mm
    upright = resample(volume, Grid.covering(low_mm, high_mm, spacing_mm))
    x, _, z = upright.grid.bounds_mm[0]
    flat = upright.values.max(axis=1, keepdims=True)
    return Volume(flat, Grid.axial(flat.shape, spacing_mm, (x, 0, z)).index_to_patient_mm)


def _slice(reading: Reading, hu: CtAround, index: int, window: str, *, fused: bool) -> KeyImage:
    scene, finding, outline = reading.scene, reading.findings[index], reading.outlines[index]
    bounds_mm = np.vstack([scene.anatomy.bounds_mm, outline.grid.bounds_mm])[:, :2]
    widest = outline.canonical()
    level = widest.grid.to_patient(
        (widest.values.sum(axis=(1, 2)).argmax(), *np.divide(widest.values.shape[1:], 2))
    )
    center_mm = (*(bounds_mm.min(axis=0) + bounds_mm.max(axis=0)) / 2, level[2])
    grid = pictures.view("axial", center_mm, float(np.ptp(bounds_mm, axis=0).max()) + 50)
    rgb = pictures.gray(hu(grid.bounds_mm), grid, CT_WINDOWS[window])
    if fused:
        top = float(np.clip(finding.measurements["suv_max"], 3 * scene.blood_suv, 15))
        rgb = pictures.fused(rgb, scene.pet, grid, (0.8 * scene.blood_suv, top))
    shown = {
        other: mask
        for other, mask in enumerate(reading.outlines)
        if mask.grid.bounds_mm[0, 2] <= level[2] <= mask.grid.bounds_mm[1, 2]
    }
    how = "PET on CT" if fused else {"Lung": "lung window", "Mediastinum": "mediastinal window"}[window]
    return _marked(f"{_called(finding)}: {how}", rgb, grid, reading, shown)


def _called(finding: Finding) -> str:
    station = finding.attributes.get("station")
    return f"{finding.title}, likely station {station}" if station else finding.title


def _marked(caption: str, rgb: Picture, grid: Grid, reading: Reading, shown: dict[int, Volume]) -> KeyImage:
    """Draw the outlines, a doubtful one in violet, and place each finding's number beside its own."""
    spots = {}
    for index, mask in shown.items():
        color = pictures.outline_color(doubtful=reading.findings[index].doubtful)
        drawn = pictures.outlined(rgb, mask, grid, color)
        rows, columns = np.divmod(np.unique(np.flatnonzero(drawn != rgb) // 3), rgb.shape[1])
        if len(rows):
            outer = columns.min() - 10 if columns.mean() < PICTURE_PIXELS / 2 else columns.max() + 10
            x, y = np.clip((outer / PICTURE_PIXELS, rows.mean() / len(rgb)), 0.03, 0.97).tolist()
            spots[index] = x, y
        rgb = drawn
    return KeyImage(caption, rgb, spots)
