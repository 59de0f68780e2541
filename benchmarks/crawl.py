"""Studies per hour, use of the cores and disk per case, when a served node crawls Orthanc by C-MOVE.

    python -m benchmarks.crawl [--studies N] [--retrieve move|get] [thorax nodule brain]

The archive holds copies of real studies under new UIDs. Orthanc runs on the same cores, and its share of them
is given apart. One study for each worker is crawled first, untimed, so that the workers are warm.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import psutil
import pydicom
import xxhash

from cbir_node.services.archive import starting
from cbir_node.store import wiping
from cbir_node.store.queries import cases
from testkit.data import real_data
from testkit.programs import Orthanc
from testkit.sites import Site

_SOURCES = {
    "thorax": ("petct-thorax", "."),
    "nodule": ("chest-ct", "LIDC*"),
    "brain": ("brain-mr-dicom", "."),
}
_COUNTS = {"thorax": 12, "nodule": 10, "brain": 8}
_WORKERS = 2
_STAMP = "7" * 9


@dataclass(frozen=True, slots=True)
class Moment:
    wall_s: float
    node_s: float
    archive_s: float
    remaining: int
    has_finished_one: bool


@cache
def _templates(folder: Path) -> list[bytes]:
    """A study's files with a stamp in each identifier, so that a copy costs one replacement."""
    files = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and path.name != "LICENSE"):
        image = pydicom.dcmread(path)
        if image.Modality in ("CT", "PT", "MR"):
            for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
                digits = xxhash.xxh3_64_intdigest(image.get(keyword).encode())
                setattr(image, keyword, f"2.25.1{_STAMP}.1{digits}")
            image.PatientID, image.PatientName, image.StudyDate = _STAMP, _STAMP, "77777777"
            image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
            image.save_as(file := io.BytesIO())
            files.append(file.getvalue())
    return files


def _copies(analysis: str, numbers: range, day: date) -> Iterator[bytes]:
    name, pattern = _SOURCES[analysis]
    folders = [real_data(name)] if pattern == "." else sorted(real_data(name).glob(pattern))
    for number in numbers:
        stamp = f"{list(_SOURCES).index(analysis)}{number:08}".encode()
        for content in _templates(folders[number % len(folders)]):
            head = content[:20_000].replace(_STAMP.encode(), stamp)
            yield head.replace(b"77777777", f"{day:%Y%m%d}".encode(), 1) + content[20_000:]


def _cpu_s(process: psutil.Process) -> float:
    return sum(sum(member.cpu_times()[:2]) for member in (process, *process.children(recursive=True)))


def _crawl(site: Site, day: date, node: psutil.Process, archive: psutil.Process) -> list[Moment]:
    moments = []
    for step in starting.follow(site.node, starting.start_now(site.node, day, day)):
        moments.append(Moment(time.monotonic(), _cpu_s(node), _cpu_s(archive), step.remaining, step.done > 0))
    if step.crawl.problem or step.crawl.not_eligible or step.crawl.counts.get("failed"):
        raise SystemExit(f"Not every study was indexed: {step.crawl.problem} {step.crawl.not_eligible}")
    return moments


def _kept_bytes(site: Site) -> int:
    wiping.wipe(site.node.database)
    data_dir = site.node.settings.data_dir
    return sum(path.stat().st_size for path in (data_dir / "catalog.sqlite", *data_dir.glob("cases/*/*/*")))


def _busy(first: Moment, last: Moment) -> str:
    core_s = _WORKERS * max(last.wall_s - first.wall_s, 1e-9)
    node, archive = (last.node_s - first.node_s) / core_s, (last.archive_s - first.archive_s) / core_s
    return f"{node + archive:.0%} (Orthanc {archive:.0%})"


def _measure(site: Site, orthanc: Orthanc, node: psutil.Process, analysis: str, count: int) -> str:
    archive = next(child for child in psutil.Process().children() if child.name() == "Orthanc")
    day = date(2020, 1, 1) + timedelta(10 * list(_SOURCES).index(analysis))
    for numbers, its_day in ((range(_WORKERS), day), (range(_WORKERS, _WORKERS + count), day + timedelta(1))):
        for content in _copies(analysis, numbers, its_day):
            orthanc.call("/instances", content)
    _crawl(site, day, node, archive)
    bytes_before, cases_before = _kept_bytes(site), _cases(site, analysis)
    moments = _crawl(site, day + timedelta(1), node, archive)
    # A night is thousands of studies, so the first fetch and the last analysis do not count there.
    steady = [one for one in moments if one.has_finished_one and one.remaining >= _WORKERS] or moments
    per_hour = 3600 * count / (moments[-1].wall_s - moments[0].wall_s)
    each_kb = (_kept_bytes(site) - bytes_before) / (_cases(site, analysis) - cases_before) / 1000
    cpu_s = (moments[-1].node_s - moments[0].node_s) / count
    busy = f"{_busy(moments[0], moments[-1])} | {_busy(steady[0], steady[-1])}"
    return f"| {analysis} | {count} | {per_hour:,.0f} | {cpu_s:.1f} | {busy} | {each_kb:,.0f} |"


def _cases(site: Site, analysis: str) -> int:
    with site.node.database.reading() as session:
        return cases.count_searchable(session).get(analysis, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("analyses", nargs="*", default=list(_SOURCES))
    parser.add_argument("--studies", type=int, help="for each analysis")
    parser.add_argument("--retrieve", choices=("move", "get"), default="move")
    options = parser.parse_args()
    print("| analysis | studies | an hour | node CPU s each | cores busy | once under way | kB a case |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder, "site"), queue__workers=_WORKERS, archive__peer="pacs")
        orthanc = Orthanc(Path(folder, "orthanc"), site.port, StoreMD5ForAttachments=False)
        site.configure(peers__pacs__port=orthanc.port, peers__pacs__retrieve=options.retrieve)
        with orthanc.running(), site.serving("--no-web", "--no-schedule") as process:
            for analysis in options.analyses:
                count = options.studies or _COUNTS[analysis]
                print(_measure(site, orthanc, psutil.Process(process.pid), analysis, count), flush=True)


if __name__ == "__main__":
    main()
