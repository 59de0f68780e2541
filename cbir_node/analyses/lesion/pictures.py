"""The two pictures of a marked lesion: its whole slice, and a close-up."""

import numpy as np

from cbir_node.analyses.lesion.closeups import close_width_mm, windows
from cbir_node.analyses.lesion.groups import modality_of
from cbir_node.analyses.lesion.slices import plane_of, view_of
from cbir_node.domain.case import Case, KeyImage
from cbir_node.imaging import pictures


def key_images(case: Case, index: int) -> tuple[KeyImage, KeyImage]:
    """Draw the lesion with this index among its study's findings, from its working set."""
    (lesion,), modality = case.findings, modality_of(case.group)
    kept, inside = case.working_set["slice"], case.working_set["inside"]
    image, grid, plane = kept.with_values(kept.values.astype(np.float32)), kept.grid, plane_of(kept.grid)
    name, window = next(iter(windows(modality, lesion).items()))
    title = f"{plane.capitalize()} {modality}" + f", {name.lower()} window" * (modality == "CT")
    close_mm = close_width_mm(lesion)
    views = {
        title: (grid.bounds_mm.mean(axis=0), float((grid.spacing_mm * grid.shape)[1:].max())),
        f"{close_mm:.0f} mm across": (grid.to_patient(np.argwhere(inside.values).mean(axis=0)), close_mm),
    }
    made = []
    for caption, (center_mm, width_mm) in views.items():
        view = view_of(grid, center_mm, width_mm, pictures.PICTURE_PIXELS)
        rgb = pictures.outlined(pictures.gray(image, view, window), inside, view)
        spots = {index: pictures.number_spot(inside, view) or (0.04, 0.04)}
        made.append(KeyImage(caption, rgb, spots, ("A", "P") if plane == "sagittal" else ("R", "L")))
    return made[0], made[1]
