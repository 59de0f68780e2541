"""Voxels and pictures for the page, which slices, windows and fuses them in the browser.

Voxels go as one safetensors file. Its metadata entry `scene` holds, as JSON, each volume's geometry and
scale, and the close-ups that are made of them. Key images may come along, as the bytes of PNG files.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from cbir_node.analyses.closeups import Closeup, Layer
from cbir_node.analyses.contract import Shows
from cbir_node.domain.case import Case
from cbir_node.errors import NotFound
from cbir_node.imaging.volume import Volume
from cbir_node.services.access import audit
from cbir_node.services.node import Node
from cbir_node.services.search.similar_cases import is_comparable, require_case
from cbir_node.store.queries import cases
from cbir_node.store.tables.cases import CaseRow


def case_voxels(
    node: Node, actor: audit.Actor, key: str, finding: int | None = None, pictures: int = 0
) -> bytes:
    """Pack a case's close-ups, or only that of one `finding`, with its first so many key images."""
    row, closeups = _looked_at(node, actor, key), {}
    stored = node.working_sets.open(row.study_id, row.working_set)
    if is_comparable(node, row) and isinstance(analysis := node.analyses[row.analysis], Shows):
        every = analysis.closeups(Case(row.group, cases.findings_of(row), {}, working_set=stored.volumes))
        closeups = {index: every[index] for index in every if finding in (None, index)}
    return packed(closeups, list(filter(None, map(stored.png, range(pictures)))))


def key_image(node: Node, actor: audit.Actor, key: str, number: int) -> bytes:
    """Return one of a case's key images as PNG."""
    row = _looked_at(node, actor, key)
    if png := node.working_sets.open(row.study_id, row.working_set).png(number):
        return png
    raise NotFound("The case has no such picture.")


def _looked_at(node: Node, actor: audit.Actor, key: str) -> CaseRow:
    with node.database.reading() as session:
        row = require_case(session, key, with_study=False)
    audit.saw(node, actor, {audit.IMAGES: row.study_ids})
    return row


def packed(closeups: Mapping[int, Closeup], pngs: Sequence[bytes] = ()) -> bytes:
    """Put close-ups into one file, in which a volume that several of them share stands once."""
    names: dict[Volume, str] = {}
    scales: dict[Volume, float] = {}

    def named(volume: Volume) -> str:
        return names.setdefault(volume, str(len(names)))

    def layer(one: Layer) -> dict[str, Any]:
        scales[one.volume] = one.scale
        return {"name": one.name, "volume": named(one.volume), "unit": one.unit, "windows": one.windows}

    described = {
        index: {
            "center": one.center_mm,
            "middle": one.middle_mm or one.center_mm,
            "width": one.width_mm,
            "plane": one.plane,
            "anatomy": one.anatomy and layer(one.anatomy),
            "uptake": one.uptake and layer(one.uptake),
            "outline": one.outline and {"volume": named(one.outline[0]), "value": one.outline[1]},
        }
        for index, one in closeups.items()
    }
    arrays = {f"picture {number}": np.frombuffer(png, np.uint8) for number, png in enumerate(pngs)}
    scene = {"closeups": described, "pictures": list(arrays)}
    volumes = {}
    for volume, name in names.items():
        upright = volume.canonical()
        arrays[name], scale = _whole_numbers(upright.values)
        matrix = upright.index_to_patient_mm
        volumes[name] = {
            "scale": scale * scales.get(volume, 1),
            "toPatient": matrix.tolist(),
            "toIndex": np.linalg.inv(matrix).tolist(),
        }
    return safetensors.numpy.save(arrays, {"scene": json.dumps(scene | {"volumes": volumes})})


def _whole_numbers(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Convert values to integers of at most 16 bits, and return them with the value of one step.

    The step is a power of two, so that stored values stay exact.
    """
    if values.dtype.kind != "f":
        return np.ascontiguousarray(values, np.int16 if values.itemsize > 1 else np.uint8), 1.0
    scale = 2.0 ** math.ceil(math.log2(max(float(values.max()), -float(values.min()), 1e-6) / 32_767))
    steps = values * np.float32(1 / scale)
    return np.ascontiguousarray(np.rint(steps, out=steps), np.int16), scale
