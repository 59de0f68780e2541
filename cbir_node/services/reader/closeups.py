"""Voxels and pictures for the page, which slices, windows and fuses them in the browser.

Voxels go as one safetensors file. Its metadata entry `scene` holds, as JSON, each volume's geometry and
scale, and the close-ups that are made of them.
"""

import json
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import safetensors.numpy

from cbir_node.analyses.closeups import CT_WINDOWS, Closeup, Layer
from cbir_node.analyses.contract import Shows
from cbir_node.dicom.files.instances import read_instance
from cbir_node.dicom.volumes.inventory import Inventory
from cbir_node.domain.case import Case
from cbir_node.errors import NotFound, Refused
from cbir_node.extents import Extent
from cbir_node.imaging.volume import Volume
from cbir_node.services.access import audit
from cbir_node.services.node import Node
from cbir_node.services.search.similar_cases import is_comparable, require_case
from cbir_node.services.search.study_keys import require_study
from cbir_node.store.queries import cases, findings, studies
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.studies import StudyRow

_LOADING = threading.Lock()
"""A reader who scrolls asks for many slices at once, and the series is decoded for the first alone."""


@dataclass(frozen=True, slots=True, eq=False)
class MarkingView:
    study: StudyRow
    slices: int
    circles: list[tuple[tuple[float, float, float], float]]
    """The center and radius of each finding, in mm."""


def marking(node: Node, actor: audit.Actor, study_id: int) -> MarkingView:
    ct, _, _ = retained_ct(node, study_id)
    with node.database.reading() as session:
        study = require_study(session, study_id)
    audit.saw(node, actor, {audit.OPENED: [study_id]})
    return MarkingView(
        study,
        len(ct.values),
        [(one.center_mm, one.radius_mm) for one in findings.listed(study) if one.is_lesion],
    )


def case_voxels(node: Node, actor: audit.Actor, key: str) -> bytes:
    row = _looked_at(node, actor, key)
    if is_comparable(node, row) and isinstance(analysis := node.analyses[row.analysis], Shows):
        kept = node.working_sets.volumes(row.study_id, row.working_set)
        return _packed(analysis.closeups(Case(row.group, cases.findings_of(row), {}, working_set=kept)))
    return _packed({})


def key_image(node: Node, actor: audit.Actor, key: str, number: int) -> bytes:
    """Return one of a case's key images as PNG."""
    row = _looked_at(node, actor, key)
    if png := node.working_sets.png(row.study_id, row.working_set, number):
        return png
    raise NotFound("The case has no such picture.")


def ct_slice(node: Node, actor: audit.Actor, study_id: int, number: int) -> bytes:
    """Pack one of the analyzed CT's own slices for the page. Slices are counted from the feet."""
    ct, _, _ = retained_ct(node, study_id)
    if not 0 <= number < len(ct.values):
        raise NotFound(f"The CT has slices 0 to {len(ct.values) - 1}.")
    audit.saw(node, actor, {audit.IMAGES: [study_id]})
    one = ct.cropped((slice(number, number + 1), slice(None), slice(None)))
    size = np.array(one.values.shape)
    middle_mm, width_mm = one.grid.to_patient((size - 1) / 2), (size * one.grid.spacing_mm)[1:].max()
    return _packed({0: Closeup(tuple(middle_mm), float(width_mm), Layer("CT", one, "HU", CT_WINDOWS))})


def retained_ct(node: Node, study_id: int) -> tuple[Volume, str, str]:
    """Load the CT that was analyzed, in whole HU, with the UIDs of its series and its frame of reference."""
    with node.database.reading() as session:
        study = require_study(session, study_id)
        used = [
            series["series_uid"] for series in study.series if series["used"] and series["modality"] == "CT"
        ]
        rows = [row for row in studies.instances(session, study_id) if row.series_uid in used[:1]]
    if not (extents := tuple(row.record(node.spool).extent for row in rows if not row.set_aside)):
        raise Refused("The study's CT is no longer retained. Fetch the study, or send it again.")
    with _LOADING:
        return _decoded(extents)


@lru_cache(maxsize=2)
def _decoded(extents: tuple[Extent, ...]) -> tuple[Volume, str, str]:
    (entry,) = Inventory.of(map(read_instance, extents)).entries.values()
    if entry.series is None:
        raise Refused(entry.refusal)
    ct = entry.series.load().canonical()
    hu = np.empty(ct.values.shape, np.int16)
    for whole, exact in zip(hu, ct.values, strict=True):
        whole[:] = np.rint(exact.clip(-1024, 32_767))
    return ct.with_values(hu), entry.uid, entry.series.frame_of_reference_uid


def _looked_at(node: Node, actor: audit.Actor, key: str) -> CaseRow:
    with node.database.reading() as session:
        row = require_case(session, key, with_study=False)
    audit.saw(node, actor, {audit.IMAGES: row.study_ids})
    return row


def _packed(closeups: Mapping[int, Closeup]) -> bytes:
    names: dict[Volume, str] = {}

    def named(volume: Volume) -> str:
        return names.setdefault(volume, str(len(names)))

    def layer(one: Layer) -> dict[str, Any]:
        return {"name": one.name, "volume": named(one.volume), "unit": one.unit, "windows": one.windows}

    described = {
        index: {
            "center": one.center_mm,
            "middle": one.middle_mm or one.center_mm,
            "width": one.width_mm,
            "anatomy": one.anatomy and layer(one.anatomy),
            "uptake": one.uptake and layer(one.uptake),
            "outline": one.outline and {"volume": named(one.outline[0]), "value": one.outline[1]},
        }
        for index, one in closeups.items()
    }
    arrays, volumes = {}, {}
    for volume, name in names.items():
        upright = volume.canonical()
        arrays[name], scale = _whole_numbers(upright.values)
        matrix = upright.index_to_patient_mm
        volumes[name] = {
            "scale": scale,
            "toPatient": matrix.tolist(),
            "toIndex": np.linalg.inv(matrix).tolist(),
        }
    return safetensors.numpy.save(arrays, {"scene": json.dumps({"volumes": volumes, "closeups": described})})


def _whole_numbers(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Convert values to integers of at most 16 bits, and return them with the value of one step.

    The step is a power of two, so that stored values stay exact.
    """
    if values.dtype.kind != "f":
        return np.ascontiguousarray(values, np.int16 if values.itemsize > 1 else np.uint8), 1.0
    scale = 2.0 ** math.ceil(math.log2(max(float(values.max()), -float(values.min()), 1e-6) / 32_767))
    steps = values * np.float32(1 / scale)
    return np.ascontiguousarray(np.rint(steps, out=steps), np.int16), scale
