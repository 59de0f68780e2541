"""The pictures of a chest's findings: two for each stored case, and those of the report's page."""

from collections.abc import Sequence

import numpy as np

from cbir_node.analyses.chest.lungs import Lungs
from cbir_node.analyses.closeups import CT_WINDOWS
from cbir_node.analyses.nodule.findings import OPACITY
from cbir_node.analyses.nodule.measuring import NON_SOLID
from cbir_node.analyses.nodule.working_set import on_nearest_slice
from cbir_node.domain.case import KeyImage
from cbir_node.domain.finding import Finding
from cbir_node.imaging import pictures
from cbir_node.imaging.volume import Grid, Volume

_WINDOWS_HU = {"lung": CT_WINDOWS["Lung"], "mediastinal": CT_WINDOWS["Mediastinum"]}
_CLOSE_UP_MM = 64.0
_SMALLEST_IN_MEDIASTINAL_WINDOW_MM = 8.0
_MOST_FINDINGS_SHOWN = 6


def key_images(ct: Volume, lungs: Lungs, nodule: Finding, mask: Volume) -> tuple[KeyImage, ...]:
    """Draw a close-up, at one scale for all but masses so that sizes compare by eye, and the whole slice."""
    width_mm = max(_CLOSE_UP_MM, 1.6 * nodule.measurements["diameter_mm"])
    close, whole = _close_view(ct, nodule, width_mm), _whole_view(ct, lungs, nodule)
    color = pictures.outline_color(doubtful=nodule.doubtful)
    return (
        KeyImage(f"{nodule.name} ({width_mm:.0f} mm across)", pictures.gray(ct, close, _WINDOWS_HU["lung"])),
        KeyImage(
            nodule.name, pictures.outlined(pictures.gray(ct, whole, _WINDOWS_HU["lung"]), mask, whole, color)
        ),
    )


def report_pictures(
    ct: Volume, lungs: Lungs, found: Sequence[tuple[Finding, Volume]]
) -> tuple[KeyImage, ...]:
    """Draw each finding's slice and a second view. The first finding's pair leads, then the other slices."""
    if not found:
        width_mm = float(np.ptp(lungs.bounds_mm, axis=0).max()) + 50
        view = pictures.view("coronal", lungs.bounds_mm.mean(axis=0), width_mm)
        return (_picture("Coronal", ct, view, "lung", ()),)
    slices: list[KeyImage] = []
    seconds: list[KeyImage] = []
    for index, (finding, _) in enumerate(found[:_MOST_FINDINGS_SHOWN]):
        whole = _whole_view(ct, lungs, finding)
        if not any(index in picture.spots for picture in slices):
            slices.append(_picture("Axial", ct, whole, "lung", found))
        if finding.kind == OPACITY:
            seconds.append(_picture("Axial", ct, whole, "mediastinal", found))
            continue
        diameter_mm = finding.measurements["diameter_mm"]
        is_faint = (
            finding.attributes["texture"] == NON_SOLID or diameter_mm < _SMALLEST_IN_MEDIASTINAL_WINDOW_MM
        )
        width_mm = _CLOSE_UP_MM + 1.2 * diameter_mm
        close = _close_view(ct, finding, width_mm)
        seconds.append(
            _picture(f"{width_mm:.0f} mm across", ct, close, "lung" if is_faint else "mediastinal", found)
        )
    return (slices[0], seconds[0], *slices[1:], *seconds[1:])


def _picture(
    title: str, ct: Volume, view: Grid, window: str, found: Sequence[tuple[Finding, Volume]]
) -> KeyImage:
    """Outline every finding that the view cuts. Its number goes at the outline's upper right corner."""
    rgb, spots = pictures.gray(ct, view, _WINDOWS_HU[window]), {}
    for index, (finding, mask) in enumerate(found):
        if spot := pictures.number_spot(mask, view):
            rgb = pictures.outlined(rgb, mask, view, pictures.outline_color(doubtful=finding.doubtful))
            spots[index] = spot
    return KeyImage(f"{title}, {window} window", rgb, spots)


def _close_view(ct: Volume, finding: Finding, width_mm: float) -> Grid:
    return pictures.view("axial", on_nearest_slice(ct, np.array(finding.center_mm)), width_mm)


def _whole_view(ct: Volume, lungs: Lungs, finding: Finding) -> Grid:
    height_mm = on_nearest_slice(ct, np.array(finding.center_mm))[2]
    middle_mm = np.append(lungs.bounds_mm.mean(axis=0)[:2], height_mm)
    return pictures.view("axial", middle_mm, float(np.ptp(lungs.bounds_mm, axis=0)[:2].max()) + 50)
