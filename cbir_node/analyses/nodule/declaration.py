"""What the nodule analysis needs from the node."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cbir_node.analyses.declaration import Declaration, Marking
from cbir_node.domain.listed_series import LIMBS, ListedSeries
from cbir_node.domain.quantities import Quantity

if TYPE_CHECKING:
    from cbir_node.analyses.contract import Analysis

_ELSEWHERE = LIMBS | {"BRAIN", "HEAD", "SKULL"}


def _load(_: None) -> "Analysis":
    from cbir_node.analyses.nodule.analysis import Nodule

    return Nodule()


def _objection(series: ListedSeries, _: Sequence[ListedSeries]) -> str | None:
    return "Its CT is of another part of the body." if series.body_part in _ELSEWHERE else None


NODULE = Declaration(
    name="nodule",
    load=_load,
    labels=("benign", "malignant", "indeterminate"),
    modalities=("CT",),
    objection=_objection,
    mark_modalities=("SEG", "SR", "RTSTRUCT", "PR"),
    shares_series=True,
    detector_version=2,
    quantities={
        "mean_diameter_mm": Quantity("mean diameter", "mm", "mm", 0),
        "solid_fraction": Quantity("solid share of the volume", "%", "%", 0),
        "solid_diameter_mm": Quantity("diameter of the solid part", "mm", "mm", 0),
    },
    lung_kinds=("nodule",),
    kinds={"nodule": ("27925004", "SCT", "Nodule"), "opacity": ("112001", "DCM", "Opacity")},
    can_dismiss=True,
    marking=Marking("Lung", "A nodule must lie in or at the lungs."),
)
