"""Seeded mutations of what the node reads. Each must give a result or a refusal, within time and memory.

    python -m benchmarks.mutations [files|history] [--count N] [--seed 0]

`files` are DICOM, spool, label and settings files. `history` is HL7 messages, PDFs, SRs and registry files.
"""

import argparse
import resource
import tempfile
from pathlib import Path

from cbir_node.logs import configure_logging
from testkit.file_mutations import file_mutation_run
from testkit.history_mutations import history_mutation_run

_RUNS = {"files": (file_mutation_run, 10_000, 4 * 10**9), "history": (history_mutation_run, 4000, 2 * 10**9)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("inputs", nargs="?", choices=_RUNS, default="files")
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    run, count, most_bytes = _RUNS[options.inputs]
    configure_logging("error")
    resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(sorted(run(Path(scratch), options.count or count, options.seed).items())))
