"""The ventricles, the midline and the tissues' T1 values, which the atlas does not name."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.brain.regions import Region, cortex_numbers
from cbir_node.analyses.brain.template import UNNAMED, VOXEL_MM, WHITE, Template, region_centers
from cbir_node.analyses.brain.tissue import Image, Levels, tissue_levels
from cbir_node.imaging.masks import dilated, eroded, largest_piece
from cbir_node.imaging.registration import Transform
from cbir_node.imaging.volume import Volume

LEFT, RIGHT = 1, 2

_DEEP_MM = 16
_SEPTUM_MM = 3
_WIDEST_MM = 14
"""How far the ventricles of a shrunken brain may reach beyond the template's."""


def to_template(atlas: Volume, template: Template) -> Transform:
    """Fit the affine transform that best takes the centers of a patient's regions to the template's."""
    centers_mm = region_centers(atlas, len(template.regions))
    known = np.isfinite(centers_mm).all(axis=1)
    points = np.column_stack([centers_mm[known], np.ones(known.sum())])
    transform = np.eye(4)
    transform[:3] = np.linalg.lstsq(points, template.centers_mm[known], rcond=None)[0].T
    return transform


def midline_mm(template: Template) -> float:
    """Find the x of the plane between the template's hemispheres."""
    brain = template.outside_mm
    return float(brain.grid.to_patient([index.mean() for index in np.nonzero(brain.values == 0)])[0])


def pure_levels(t1: Image, labels: NDArray[np.uint8], regions: tuple[Region, ...]) -> Levels:
    """Measure the T1 values of pure CSF, of the cortex and of white matter.

    They are read where the atlas has each tissue. Clustering would shift with the amount of CSF.
    """
    deep = eroded(labels > 0, VOXEL_MM, _DEEP_MM) & (labels == UNNAMED) & (t1 > 0)
    cortex = np.isin(labels, cortex_numbers(regions) or [UNNAMED])
    return Levels(
        float(np.percentile(t1[deep], 1)), float(np.median(t1[cortex])), float(np.median(t1[labels == WHITE]))
    )


@lru_cache(maxsize=2)
def ventricle_zones(template: Template) -> Volume:
    """Label as `LEFT` and `RIGHT` where CSF belongs to a lateral ventricle, however wide, and 0 elsewhere."""
    t1, inside = template.t1, template.outside_mm.values == 0
    is_fluid = tissue_levels(t1.values[inside]).tissue_share(t1.values) < 0.3
    deep = eroded(inside, VOXEL_MM, _DEEP_MM) & is_fluid
    columns = np.arange(t1.values.shape[2])
    x_mm = t1.grid.to_patient(np.outer(columns, (0, 0, 1)))[:, 0] - midline_mm(template)
    lateral = largest_piece(deep & (x_mm > _SEPTUM_MM)) | largest_piece(deep & (x_mm < -_SEPTUM_MM))
    # The third ventricle, the cisterns and the sulci.
    other = inside & is_fluid & ~dilated(lateral, VOXEL_MM, 4)
    zone = dilated(lateral, VOXEL_MM, _WIDEST_MM) & ~dilated(other, VOXEL_MM, 4) | lateral
    return t1.with_values((zone * np.where(x_mm > 0, LEFT, RIGHT)).astype(np.uint8))
