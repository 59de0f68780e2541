"""What each model makes of each case, stored so that loading the index computes nothing."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np
import safetensors.numpy
from sqlalchemy import ColumnElement, delete, exists, insert, select

from cbir_node.domain.case import Blocks
from cbir_node.store.database import Session
from cbir_node.store.tables.cases import CaseRow, EmbeddingRow


def pack(blocks: Blocks) -> bytes:
    return safetensors.numpy.save(
        {name: np.ascontiguousarray(block, np.float32) for name, block in blocks.items()}
    )


def unpack(content: bytes) -> Blocks:
    """Read what `pack` wrote. Most cases have the same header, which is parsed once for them all."""
    own, start = bytearray(content), 8 + int.from_bytes(content[:8], "little")
    return {name: np.ndarray(shape, "<f4", own, start + at) for name, shape, at in _layout(content[8:start])}


@lru_cache(maxsize=1024)
def _layout(header: bytes) -> list[tuple[str, list[int], int]]:
    return [(name, one["shape"], one["data_offsets"][0]) for name, one in json.loads(header).items()]


def replace(session: Session, case_id: int, model_version: str, blocks: Blocks) -> None:
    """Store a case's embedding, and delete its others.

    Use it for a case with new descriptors, whose embeddings by any other model are stale.
    """
    session.execute(delete(EmbeddingRow).where(EmbeddingRow.case_id == case_id))
    session.add(EmbeddingRow(case_id=case_id, model_version=model_version, blocks=pack(blocks)))


def stored(session: Session, case_ids: Collection[int], model_version: str) -> dict[int, bytes]:
    query = select(EmbeddingRow.case_id, EmbeddingRow.blocks).where(
        EmbeddingRow.case_id.in_(case_ids), EmbeddingRow.model_version == model_version
    )
    return dict(session.execute(query).all())


def lacking(session: Session, analysis: str, feature_version: int, model_version: str) -> list[int]:
    """List the ids of the current cases that lack this model's embedding."""
    query = select(CaseRow.id).where(CaseRow.is_of(analysis, feature_version), _lacks(model_version))
    return sorted(session.scalars(query.where(CaseRow.is_current)))


def add(session: Session, model_version: str, packed: Mapping[int, bytes], clock: int) -> None:
    """Store a model's new embeddings, which were made when the index's clock had this value.

    A case that has changed since is left for the next pass.
    """
    query = select(CaseRow.id, CaseRow.changed).where(CaseRow.id.in_(packed), _lacks(model_version))
    rows = [
        {"case_id": case_id, "model_version": model_version, "blocks": packed[case_id]}
        for case_id, changed in session.execute(query)
        if changed <= clock
    ]
    if rows:
        session.execute(insert(EmbeddingRow), rows)


def cases_with(session: Session, model_version: str) -> Sequence[int]:
    query = select(EmbeddingRow.case_id).where(EmbeddingRow.model_version == model_version)
    return session.scalars(query).all()


def drop(session: Session, model_version: str, case_ids: Collection[int]) -> None:
    is_meant = (EmbeddingRow.model_version == model_version) & EmbeddingRow.case_id.in_(case_ids)
    session.execute(delete(EmbeddingRow).where(is_meant))


def _lacks(model_version: str) -> ColumnElement[bool]:
    return ~exists().where(EmbeddingRow.case_id == CaseRow.id, EmbeddingRow.model_version == model_version)
