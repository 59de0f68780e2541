"""The commands that work on a whole index, beside the release's on the same cases.

python -m benchmarks.speed.upkeep [--cases 100000] [--alone] [--keep FOLDER] [COMMAND...]

The release fills a site, the node upgrades a copy of it, and they take turns at each command. Meanwhile two
threads each do ten times a second what a running node would: commit a row to the catalog, as for a report,
and append an instance to a spool on the same disk, as for a C-STORE. The table has their longest times.
"""

import argparse
import os
import resource
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.measuring import Work, command, figure, heading, repeating, row, with_release
from cbir_node.store.database import SQLITE_FILE, Database, begin_writing
from cbir_node.store.files.data_dir import DataDir
from cbir_node.store.files.spool import Source, Spool
from testkit import release
from testkit.sites import Site

_CASES = 100_000
_LABELLED_ONE_IN = 10
_WITH_THE_NODE_STOPPED = ("upgrade", "restore")
_INSTANCE = bytes(130_000)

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
_ENTER_FINDINGS = """
UPDATE studies SET findings = (SELECT findings FROM cases WHERE study_id = studies.id)
WHERE accession LIKE 'COPY%'
"""
"""The release keeps an analyzed study's findings in its row too, and its copies leave that out."""
_NODULES = """
SELECT accession FROM studies JOIN cases ON study_id = studies.id
WHERE cases.analysis = 'nodule' AND accession LIKE 'COPY%' ORDER BY accession
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    waits_s: list[float]
    """The longest commit and the longest append. Empty where the node must be stopped."""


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
    if unknown := set(only) - set(commands):
        raise SystemExit(f"Choose from {', '.join(commands)}, not {', '.join(unknown)}.")
    commands = {name: one for name, one in commands.items() if name in (only or commands)}
    sources = filled if "upgrade" in commands else _upgraded(filled), filled
    pairs = zip(sources, with_release(folder), with_release(folder / "restored"), strict=True)
    sides = [_costs(*pair, commands) for pair in pairs][: 1 if is_alone else 2]
    share = () if is_alone else ("version 0.1.0, s", "ratio")
    columns = ("CPU s", "peak MB", "a report's longest wait, s", "a C-STORE's, s")
    yield heading(f"{cases:,} cases", "cbir-node, s", *share, *columns)
    for name, *costs in zip(commands, *sides, strict=True):
        yield _row(name, costs[:1] if name == "upgrade" else costs, len(share))


def _row(name: str, costs: list[Cost], peer_columns: int) -> str:
    """Give the times side by side, and each further figure as "the node's and the release's"."""
    own, *other = costs
    share = [cell for one in other for cell in (figure(one.wall_s), f"{own.wall_s / one.wall_s:.2f}")]
    figures = zip(*([one.cpu_s, one.peak_mb, *one.waits_s] for one in costs), strict=True)
    both = [" and ".join(map(figure, pair)) for pair in figures]
    stopped = [] if own.waits_s else ["the node is stopped", ""]
    return row(f"`{name}`", figure(own.wall_s), *(share or [""] * peer_columns), *both, *stopped)


def _fill(folder: Path, cases: int) -> None:
    if not (originals := folder.with_name("originals")).exists():
        release.run_python(release.FORMAT_1, "-c", _FILL, originals, 0)
        for path in originals.glob("data/cases/*/*/*"):
            os.truncate(path, 1000)  # the copies link to these, and their backup would fill the disk
    shutil.copytree(originals, folder)
    release.run_python(release.FORMAT_1, "-c", _FILL, folder, cases)
    with closing(sqlite3.connect(folder / "data" / SQLITE_FILE)) as connection, connection:
        connection.execute(_ENTER_LABELS)
        connection.execute(_ENTER_FINDINGS)


def _upgraded(filled: Path) -> Path:
    if not (folder := filled.with_name(f"{filled.name}-upgraded")).exists():
        _copy_data(filled, folder)
    Database(None, folder / "data").close()
    return folder


def _copy_data(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    subprocess.run(["cp", "-a", source / "data", target], check=True)


def _costs(filled: Path, site: Site, empty: Site, commands: dict[str, list]) -> Iterator[Cost]:
    _copy_data(filled, site.folder)
    for name, arguments in commands.items():
        given = (str(one).replace("{folder}", str(site.folder)) for one in arguments)
        os.sync()
        before_s = _children_cpu_s()
        with ExitStack() as stack:
            chores = () if name in _WITH_THE_NODE_STOPPED else stack.enter_context(_chores(site.folder))
            times_s = [stack.enter_context(repeating(one, 0.1)) for one in chores]
            wall_s, peak_mb = command(empty if name == "restore" else site, *given)
        yield Cost(wall_s, _children_cpu_s() - before_s, peak_mb, [max(own) for own in times_s])


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def _chores(folder: Path) -> Iterator[tuple[Work, Work]]:
    """Give a durable write to a site's catalog, and one to a spool beside its data_dir."""
    connection = sqlite3.connect(folder / "data" / SQLITE_FILE, isolation_level=None, check_same_thread=False)
    writer = Spool(DataDir.open(folder / "beside")).writer(Source.SENT)

    def commit() -> None:
        begin_writing(connection, 3600)
        connection.execute("REPLACE INTO counters VALUES ('benchmark', random())")
        connection.execute("COMMIT")

    with closing(connection), closing(writer):
        yield commit, partial(writer.append, [_INSTANCE])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "only", nargs="*", metavar="COMMAND", help="Such as upgrade or 'labels import'. Default: all."
    )
    parser.add_argument("--cases", type=int, default=_CASES)
    parser.add_argument("--alone", action="store_true", help="Leave out the release's commands.")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="Keep the filled sites there, for a rerun."
    )
    options = parser.parse_args()
    kept = options.keep and options.keep.resolve() / str(options.cases)
    with tempfile.TemporaryDirectory() as scratch:
        for line in upkeep(
            Path(scratch), 1, options.cases, is_alone=options.alone, filled=kept, only=options.only
        ):
            print(line, flush=True)
