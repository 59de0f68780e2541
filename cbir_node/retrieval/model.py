"""A fitted model: frozen arrays and a manifest, never a pickle."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Model:
    arrays: Mapping[str, NDArray[Any]]
    manifest: Mapping[str, Any]
    """The settings that training chose and what it was fitted on, as JSON values."""

    @cached_property
    def version(self) -> str:
        """A digest of the contents, so that equal versions always mean equal results."""
        digest = hashlib.sha256(json.dumps(self.manifest, sort_keys=True).encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
        return digest.hexdigest()[:12]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(folder / "arrays.npz", allow_pickle=False, **self.arrays)
        (folder / "manifest.json").write_text(json.dumps(self.manifest, indent=2, sort_keys=True) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Model":
        with np.load(folder / "arrays.npz", allow_pickle=False) as arrays:
            return cls(dict(arrays), json.loads((folder / "manifest.json").read_text()))


def combined(parts: Iterable[Model]) -> Model:
    """Join the arrays and manifests of several models. Of two with one name, the later stands."""
    parts = list(parts)
    return Model(
        {name: array for part in parts for name, array in part.arrays.items()},
        {name: facts for part in parts for name, facts in part.manifest.items()},
    )
