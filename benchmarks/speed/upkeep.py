"""The commands that work on a whole index, beside the release's on the same cases.

python -m benchmarks.speed.upkeep [--cases 100000] [--alone] [--keep FOLDER] [COMMAND...]

The release fills a site, and the node upgrades a copy of it. Meanwhile a second connection asks for the write
lock fifty times a second, as a worker with a finished report would.
"""

import argparse
import os
import resource
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.measuring import command, figure, heading, row, timed, with_release
from cbir_node.store.database import SQLITE_FILE
from testkit import release
from testkit.sites import Site

_CASES = 100_000
_LABELLED_ONE_IN = 10

_FILL = """
import sys
from pathlib import Path
from benchmarks.lookup.population import SHARES, add_copies, index_synthetic
from cbir_node.phantoms.demo_cohort import PRIORS
from tests.support.sites import Site

node = Site(Path(sys.argv[1])).node
if not (cases := int(sys.argv[2])):
    index_synthetic(node, PRIORS[::3])
for name, share in SHARES.items() if cases else ():
    add_copies(node, name, round(share * cases))
node.database.close()
"""
"""It runs in the release's code, and indexes a few studies, or adds so many copies of them."""
_ENTER_LABELS = """
INSERT INTO labels (study_id, center_mm, category)
SELECT study_id, iif(anchor IS NULL, '[]', json_extract(findings, '$[0].center_mm')), label
FROM cases WHERE label IS NOT NULL
"""
"""The copies carry their labels only in the rows of their cases, and the upgrade reads this table."""
_NODULES = """
SELECT accession FROM studies JOIN cases ON study_id = studies.id
WHERE cases.analysis = 'nodule' AND accession LIKE 'COPY%' ORDER BY accession
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    longest_wait_s: float


def upkeep(
    folder: Path,
    _repeats: int,
    cases: int = _CASES,
    *,
    is_alone: bool = False,
    filled: Path | None = None,
    only: Collection[str] = (),
) -> Iterator[str]:
    filled = filled or folder / "filled"
    if not filled.exists():
        _fill(filled, cases)
    with closing(sqlite3.connect(filled / "data" / SQLITE_FILE)) as connection:
        nodules = [accession for (accession,) in connection.execute(_NODULES)]
    labels = folder / "labels.csv"
    labels.write_text("accession,label\n" + "".join(f"{one},benign\n" for one in nodules[::_LABELLED_ONE_IN]))
    commands = {
        "upgrade": ["status"],
        "labels import": ["labels", "import", labels],
        "forget": ["forget", nodules[1], "--yes"],
        "forget --wipe": ["forget", "--wipe"],
        "train": ["train", "--analysis", "nodule"],
        "evaluate": ["evaluate", "--analysis", "nodule"],
        "backup": ["backup", "{folder}/backup"],
        "restore": ["restore", "{folder}/backup"],
    }
    commands = {name: one for name, one in commands.items() if name in (*(only or commands), "upgrade")}
    pairs = zip(with_release(folder), with_release(folder / "restored"), strict=True)
    sides = [_costs(filled, *pair, commands) for pair in pairs][: 1 if is_alone else 2]
    columns = ("s", "CPU s", "peak MB", "a writer's longest wait, s")
    peer = () if is_alone else (*(f"release: {one}" for one in columns), "share of its time", "of its CPU")
    yield heading(f"{cases:,} cases", *columns, *peer)
    for name, own, *other in zip(commands, *sides, strict=True):
        if name == "upgrade":
            yield row("the upgrade", *map(figure, own[:3]), *[""] * (1 + len(peer)))
        else:
            shares = [f"{own[place] / one[place]:.2f}" for one in other for place in (0, 1)]
            yield row(f"`{name}`", *(figure(value) for cost in (own, *other) for value in cost), *shares)


def _fill(folder: Path, cases: int) -> None:
    if not (originals := folder.with_name("originals")).exists():
        release.run_python(release.FORMAT_1, "-c", _FILL, originals, 0)
        for path in originals.glob("data/cases/*/*/*"):
            os.truncate(path, 1000)  # the copies link to these, and their backup would fill the disk
    shutil.copytree(originals, folder)
    release.run_python(release.FORMAT_1, "-c", _FILL, folder, cases)
    with closing(sqlite3.connect(folder / "data" / SQLITE_FILE)) as connection, connection:
        connection.execute(_ENTER_LABELS)


def _costs(filled: Path, site: Site, empty: Site, commands: dict[str, list]) -> Iterator[Cost]:
    data_dir = site.node.settings.data_dir
    shutil.copytree(filled / "data", data_dir, symlinks=True, dirs_exist_ok=True)
    for name, arguments in commands.items():
        given = (str(one).replace("{folder}", str(site.folder)) for one in arguments)
        os.sync()
        before_s = _children_cpu_s()
        with _writer(data_dir / SQLITE_FILE) as waits_s:
            wall_s, peak_mb = command(empty if name == "restore" else site, *given)
        yield Cost(wall_s, _children_cpu_s() - before_s, peak_mb, max(waits_s, default=0))


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def _writer(catalog: Path) -> Iterator[list[float]]:
    """Take the write lock again and again, and collect how long each turn took to come."""
    waits_s, done = list[float](), threading.Event()

    def take_turns() -> None:
        with closing(sqlite3.connect(catalog, timeout=3600, isolation_level=None)) as connection:
            while not done.wait(0.02):
                waits_s.append(timed(partial(connection.execute, "BEGIN IMMEDIATE")))
                connection.execute("COMMIT")

    thread = threading.Thread(target=take_turns)
    thread.start()
    try:
        yield waits_s
    finally:
        done.set()
        thread.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="COMMAND", help="Default: all.")
    parser.add_argument("--cases", type=int, default=_CASES)
    parser.add_argument("--alone", action="store_true", help="Leave out the release's commands.")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="Keep the filled site there, for a rerun."
    )
    options = parser.parse_args()
    kept = options.keep and options.keep.resolve() / str(options.cases)
    with tempfile.TemporaryDirectory() as scratch:
        for line in upkeep(
            Path(scratch), 1, options.cases, is_alone=options.alone, filled=kept, only=options.only
        ):
            print(line, flush=True)
