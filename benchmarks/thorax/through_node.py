"""Writes studies as DICOM, and asks the node's own commands about them.

Run as a module, it is the `cbir-node` command with the detector whose folder is its first argument.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cbir_node.analyses.thorax import detection
from cbir_node.cli import main
from cbir_node.demo.phantoms.chest_study import ChestStudy
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.domain.patient import Patient
from testkit.study_folders import write_study
from testkit.thorax_cohort import Entry
from training.thorax.fit import detector_folder

Record = dict[str, Any]


def identity(entry: Entry) -> SyntheticStudy:
    """A later visit comes under another identity, or the node would leave the first one out of its list."""
    name = entry.accession if entry.visit else entry.patient
    return SyntheticStudy(Patient(name, "", f"Simulated^{name}", "19500101", "O"), entry.accession)


def write(work: Path, entry: Entry, study: ChestStudy) -> None:
    write_study(_folder(work, entry), identity(entry), {"CT": study.ct, "PT": study.pet})


def index_and_search(work: Path, entries: Sequence[Entry]) -> list[Record]:
    """The record of each study, with its similar cases among all that have been indexed so far."""
    for real in dict.fromkeys(entry.real for entry in entries):
        _run(work, real, "index", *(str(_folder(work, entry)) for entry in entries if entry.real == real))
    found = _run(work, None, "similar", *(entry.accession for entry in entries))
    records = {record["accession"]: record for record in found}
    return [records[entry.accession] for entry in entries]


def _folder(work: Path, entry: Entry) -> Path:
    return work / "dicom" / entry.accession


def _run(work: Path, real: str | None, command: str, *arguments: str) -> list[Record]:
    done = subprocess.run(
        [sys.executable, "-m", __name__, detector_folder(work, real), command, *arguments, "--json"],
        env={**os.environ, "CBIR_NODE_DATA_DIR": str(work / "node")},
        stdout=subprocess.PIPE,
        check=True,
    )
    records: list[Record] = json.loads(done.stdout)
    return records


if __name__ == "__main__":
    detection.DETECTOR = Path(sys.argv.pop(1))
    main.run()
