"""Writes studies as DICOM, and asks the node's own commands about them."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.thorax.cohort import Entry
from cbir_node.dicom.synthesis import SyntheticStudy, write_study
from cbir_node.patients import Patient
from cbir_node.phantoms.chest_study import ChestStudy

Record = dict[str, Any]


def identity(entry: Entry) -> SyntheticStudy:
    """A later visit comes under another identity, or the node would leave the first one out of its list."""
    name = entry.accession if entry.visit else entry.patient
    return SyntheticStudy(Patient(name, "", f"Simulated^{name}", "19500101", "O"), entry.accession)


def write(work: Path, entry: Entry, study: ChestStudy) -> None:
    write_study(_folder(work, entry), identity(entry), {"CT": study.ct, "PT": study.pet})


def index_and_search(work: Path, entries: Sequence[Entry]) -> list[Record]:
    """The record of each study, with its similar cases among all that have been indexed so far."""
    _run(work, "index", *(str(_folder(work, entry)) for entry in entries))
    records = {
        record["accession"]: record for record in _run(work, "similar", *(e.accession for e in entries))
    }
    return [records[entry.accession] for entry in entries]


def _folder(work: Path, entry: Entry) -> Path:
    return work / "dicom" / entry.accession


def _run(work: Path, command: str, *arguments: str) -> list[Record]:
    done = subprocess.run(
        [Path(sys.executable).with_name("cbir-node"), command, *arguments, "--json"],
        env={**os.environ, "CBIR_NODE_DATA_DIR": str(work / "node")},
        stdout=subprocess.PIPE,
        check=True,
    )
    records: list[Record] = json.loads(done.stdout)
    return records
