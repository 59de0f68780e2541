"""A large index in seconds: a few synthetic studies are analyzed, and their cases copied with noise."""

import os
import tempfile
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import numpy as np
from sqlalchemy import func, insert, select

from cbir_node.demo.cohort import DemoStudy
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.domain.case import Blocks
from cbir_node.domain.finding import Finding
from cbir_node.domain.keys import as_key
from cbir_node.domain.kinds import REGION
from cbir_node.retrieval.ranking import Ranker
from cbir_node.services.admin.indexing import index_study
from cbir_node.services.node import Node
from cbir_node.store.queries import cases, counters, embeddings
from cbir_node.store.tables.cases import CaseRow, EmbeddingRow
from cbir_node.store.tables.results import FindingRow, ResultRow
from cbir_node.store.tables.studies import StudyRow
from testkit.stored_cases import searchable_cases
from testkit.study_folders import write_study

SHARES = {"nodule": 0.6, "thorax": 0.3, "brain": 0.1}
"""Of a mixed index."""
DESCRIBED = 300
"""So many copies have descriptors of their own, and their true embedding. The rest repeat those."""
_BATCH = 5000
_TABLES = StudyRow, ResultRow, FindingRow, CaseRow, EmbeddingRow


def index_synthetic(node: Node, made: Sequence[DemoStudy]) -> None:
    for number, one in enumerate(made, 1):
        with tempfile.TemporaryDirectory() as folder:
            write_study(Path(folder), SyntheticStudy.numbered(number), one.draw(), one.calipers_mm())
            record = index_study(node, sorted(path for path in Path(folder).rglob("*") if path.is_file()))
        assert record["findings"], record["reason"]


def add_copies(node: Node, name: str, count: int, *, is_whole: bool = True) -> list[str]:
    """Each is a patient of its own, with a random sex, age, day and label. Returns their accessions.

    Unless it `is_whole`, a copy can be searched among, but neither shown nor trained on.
    """
    analysis, model, rng = node.analyses[name], node.index.model(name), np.random.default_rng(0)
    with node.database.reading() as session:
        originals = list(searchable_cases(session, name, analysis.feature_version))
        descriptors = cases.descriptors(session, [row.id for row in originals])
        first = 1 + max(session.scalar(select(func.max(table.id))) for table in (StudyRow, CaseRow))
    sources = [originals[n % len(originals)] for n in range(min(count, DESCRIBED))]
    described = [_noisy(descriptors[row.id], 0.05, rng) for row in sources]
    findings = [_noisy_findings(row.findings, rng) for row in sources]
    ranker = Ranker(analysis, model)
    embedded = [
        ranker.embed(blocks, [Finding.from_json(own[0])])
        for blocks, own in zip(described, findings, strict=True)
    ]
    labels = (*node.settings.labels.of(name)[:5], None)
    for start in range(0, count, _BATCH):
        with node.database.writing() as session:
            clock, rows = counters.advance(session, "clock"), {table: [] for table in _TABLES}
            for n in range(start, min(start + _BATCH, count)):
                number, like, is_described = first + n, n % DESCRIBED, n < DESCRIBED
                source = sources[like]
                own = [one | {"id": f"copy{number}-{place}"} for place, one in enumerate(findings[like])]
                rows[StudyRow].append(_study(number, source.study, rng))
                rows[ResultRow].append(_result(number, source, own if is_described else []))
                rows[FindingRow] += [_lesion(number, one) for one in own if one["kind"] != REGION]
                rows[CaseRow].append(
                    {
                        column: getattr(source, column)
                        for column in ("analysis", "feature_version", "group", "working_set")
                    }
                    | {"id": number, "study_id": number, "key": as_key(f"{number:08}"), "changed": clock}
                    | {"anchor": None if source.anchor is None else 0, "findings": own}
                    | {"is_current": True, "label": labels[rng.integers(len(labels))]}
                    | {"descriptors": embeddings.pack(described[like] if is_described or is_whole else {})}
                )
                blocks = embedded[like] if is_described else _noisy(embedded[like], 0.05, rng)
                rows[EmbeddingRow].append(
                    {"case_id": number, "model_version": model.version, "blocks": embeddings.pack(blocks)}
                )
                if is_whole:
                    _link(
                        *(
                            node.working_sets.path(one, source.working_set)
                            for one in (source.study_id, number)
                        )
                    )
            for table, values in rows.items():
                if values:
                    session.execute(insert(table.__table__), values)
    return [_accession(first + n) for n in range(count)]


def _accession(number: int) -> str:
    return f"COPY{number:07}"


def _study(number: int, source: StudyRow, rng: np.random.Generator) -> dict:
    day, age = (
        date.fromordinal(date(2014, 1, 1).toordinal() + int(rng.integers(3650))),
        int(rng.integers(35, 90)),
    )
    return (
        {column: getattr(source, column) for column in ("description", "issuer", "state", "series", "notes")}
        | {
            "id": number,
            "uid": f"2.25.{number}",
            "accession": _accession(number),
            "day": day,
            "source": "crawled",
        }
        | {
            "patient_id": f"C{number}",
            "name": f"Copy^{number}",
            "sex": "FM"[rng.integers(2)],
            "age_years": age,
        }
        | {"birth_date": f"{day.year - age}{day:%m}{min(day.day, 28):02}"}
        | {"is_retained": False, "changed_at": source.changed_at - number}
    )


def _result(number: int, source: CaseRow, findings: list) -> dict:
    result = next(row for row in source.study.results if row.analysis == source.analysis)
    same = {column: getattr(result, column) for column in ("analysis", "detector_version")}
    return same | {"study_id": number, "place": 0, "alone": result.alone | {"findings": findings}}


def _lesion(number: int, finding: dict) -> dict:
    same = {column: finding[column] for column in ("id", "analysis", "kind", "center_mm")}
    return same | {
        "study_id": number,
        "is_current": True,
        "volume_ml": finding["measurements"].get("volume_ml"),
    }


def _noisy(blocks: Blocks, spread: float, rng: np.random.Generator) -> Blocks:
    """Whole numbers are flags and indices, and stay."""
    return {
        name: np.where(block % 1, block * (1 + spread * rng.standard_normal(block.shape, np.float32)), block)
        for name, block in blocks.items()
    }


def _noisy_findings(findings: list, rng: np.random.Generator) -> list:
    return [
        one
        | {
            "measurements": {
                key: round(value * rng.lognormal(0, 0.3), 3) for key, value in one["measurements"].items()
            }
        }
        for one in findings
    ]


def _link(original: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.symlink_to(os.path.relpath(original, copy.parent))
