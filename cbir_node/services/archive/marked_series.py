"""Which series a study's marks were drawn on, as far as the marks that have arrived tell."""

from collections.abc import Collection, Mapping

from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.dicom.volumes.marks import marked_series
from cbir_node.domain.kinds import Correction
from cbir_node.services.intake.completeness import readable
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.queries import corrections, studies

ANY_SERIES = "any"
"""Stands for the series of a mark that does not say which it is."""


def mark_modalities() -> set[str]:
    return {modality for one in DECLARATIONS.values() for modality in one.mark_modalities}


def marked_in_files(node: Node, session: Session, study_id: int, but: Collection[str] = ()) -> set[str]:
    """Collect the UIDs of the series on which retained files, `but` some series, mark a lesion."""
    modalities, found = mark_modalities(), set[str]()
    for row in studies.instances(session, study_id):
        is_wanted = row.modality in modalities and row.series_uid not in but
        if is_wanted and not row.set_aside and (instance := readable(node, row)):
            own = marked_series(instance)
            found |= {ANY_SERIES} if own is None else own
    return found


def marked_on_page(session: Session, study_id: int) -> set[str]:
    return {row.series_uid for row in corrections.log(session, study_id) if row.kind == Correction.OUTLINE}


def among(series: Mapping[str, int], marked: set[str]) -> dict[str, int]:
    return {uid: count for uid, count in series.items() if uid in marked or ANY_SERIES in marked}
