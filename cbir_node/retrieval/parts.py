"""A model with one part for each group of cases, so that no group's cases shape another's metric."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from cbir_node.domain.case import Blocks
from cbir_node.retrieval.model import Model

_PART = "ranking.part"


def joined(default: Model, by_group: Mapping[str, Model]) -> Model:
    """Pack the groups' models into one. The default serves every other group."""
    groups = sorted(by_group)
    parts = [default, *(by_group[group] for group in groups)]
    arrays = {f"{place}/{name}": a for place, part in enumerate(parts) for name, a in part.arrays.items()}
    return Model(arrays, {"groups": groups, "parts": [dict(part.manifest) for part in parts]})


def embed_group(model: Model, group: str) -> Blocks:
    """Make the block that says which part serves a case. A model without parts needs none."""
    if "parts" not in model.manifest:
        return {}
    groups = model.manifest["groups"]
    return {_PART: np.full((1, 1), groups.index(group) + 1 if group in groups else 0, np.float32)}


def part_of(model: Model, embedded: Blocks) -> Model:
    """Return the part that serves an embedded case, or the whole model if it has no parts."""
    return _parts(model)[int(embedded[_PART][0, 0])] if _PART in embedded else model


@lru_cache(maxsize=2)
def _parts(model: Model) -> list[Model]:
    arrays: list[dict[str, np.ndarray]] = [{} for _ in model.manifest["parts"]]
    for key, array in model.arrays.items():
        place, name = key.split("/", 1)
        arrays[int(place)][name] = array
    return [Model(*part) for part in zip(arrays, model.manifest["parts"], strict=True)]
