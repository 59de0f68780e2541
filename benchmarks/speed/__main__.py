"""Prints the tables of docs/validation/performance.md, or the named parts. Nothing else should run meanwhile.

python -m benchmarks.speed [--repeats 3] [--scratch DIR] [PART...]
"""

import argparse
import compileall
import sys
import tempfile
import time
from pathlib import Path

import SimpleITK as sitk
from threadpoolctl import threadpool_limits

from benchmarks.speed import (
    archives,
    growth,
    hl7_results,
    kernels,
    reports,
    searches,
    sizes,
    throughput,
    transfer,
    upkeep,
)
from cbir_node.cli.caches import PACKAGE
from testkit import release

QUOTED = (reports.reporting, reports.waiting, throughput.indexing, sizes.memory, transfer.receiving)
OTHERS = (
    *(reports.stages, transfer.loading, kernels.shifting, kernels.sampling, kernels.describing),
    *(searches.searching, archives.interfaces, sizes.findings, throughput.scaling, throughput.endurance),
    *(upkeep.upkeep, hl7_results.results, growth.growth),
)

if __name__ == "__main__":
    parts = {part.__name__: part for part in (*QUOTED, *OTHERS)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--scratch", type=Path, help="a folder in which the studies' copies last for later runs"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part named {min(unknown)}")
    for package in (PACKAGE, release.checkout(release.FORMAT_1) / PACKAGE.name):
        compileall.compile_dir(package, quiet=1)  # as pip does for any but an editable installation
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    sitk.ProcessObject.GlobalWarningDisplayOff()
    with tempfile.TemporaryDirectory() as temporary, threadpool_limits(1):
        (scratch := options.scratch or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for name in options.parts or [part.__name__ for part in QUOTED]:
            began = time.monotonic()
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                for line in parts[name](Path(folder), options.repeats):
                    print(line, flush=True)
            print(f"({name} took {time.monotonic() - began:.0f} s)", file=sys.stderr)
            print()
