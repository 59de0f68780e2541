"""From the PACS to the report: beside the release and a floor, under default settings, and stage by stage."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pydicom

from benchmarks.speed.measuring import (
    family,
    figure,
    heading,
    peaks_mb,
    ratio,
    row,
    spread,
    timed,
    with_release,
)
from benchmarks.speed.real_studies import STUDIES, copy_of, send, simpleitk_load, tuned_orthanc
from cbir_node.imaging.memory import keep_freed_memory
from cbir_node.services.intake import cataloging
from cbir_node.services.pipeline import analyze
from cbir_node.services.runtime import work
from cbir_node.store.files.spool import Source
from testkit import programs
from testkit.data import real_data
from testkit.sites import Bench, Site

Report = Callable[[Sequence[Path]], tuple[float, float]]
"""Sends a study, and gives the seconds that the sending took, and those from then until the report was in."""

_SETTLING_S = 8
"""Between the start of a node and the first study."""
_QUIET_S = 20
_WAITING = ("chest CT", "brain MR")
_STAGES = {
    "catalog": (cataloging, "catalog"),
    "read headers": (analyze, "read_instance"),
    "load and analyze": (analyze, "examine"),
    "file cases": (analyze, "file_results"),
    "search and write report": (analyze, "draft_report"),
}


@contextmanager
def between_pacs(site: Site, settling_s: float = _SETTLING_S) -> Iterator[tuple[int, Report]]:
    """Serve a node that reports to DCMTK. Yields its process id, and a way to time a study."""
    pacs = site.folder / "pacs"
    studies: dict[Path, str] = {}

    def reports_of(study_uid: str) -> list[Path]:
        for path in set(pacs.iterdir()) - studies.keys():
            if path.stat().st_mtime < time.time() - 0.3:  # so that it is whole
                studies[path] = _study_uid(path)
        return [path for path, own in list(studies.items()) if own == study_uid]

    def report(paths: Sequence[Path]) -> tuple[float, float]:
        study_uid = _study_uid(paths[0])
        sending, sent_at = send(site.port, paths), time.time()
        programs.until(lambda: len(reports_of(study_uid)) == 2, "the report", site.log.read_text)
        return sending, max(path.stat().st_mtime for path in reports_of(study_uid)) - sent_at

    with programs.storescp(pacs, site.pacs_port), site.serving() as process:
        time.sleep(settling_s)
        yield process.pid, report


def reporting(folder: Path, repeats: int) -> Iterator[str]:
    """Time each study without a quiet time. The first of each kind warms both nodes, and is not counted."""
    yield heading(
        *("first image to report, s", "cbir-node", "version 0.1.0", "ratio"),
        *("of it sending", "largest process, MB"),
    )
    own, released = with_release(folder, listener__quiet_seconds=0)
    series = [real_data("petct-thorax") / name for name in ("CT_2_CT-IMAGES", "PT_1_PET-AC")]
    floor = []
    with (
        between_pacs(released, 0) as theirs,
        between_pacs(own) as ours,
        tuned_orthanc(folder).running() as orthanc,
    ):
        for study in STUDIES:
            times = []
            for number in range(repeats + 1):
                paths = copy_of(study, number, folder).paths
                times.append([report(paths) for _, report in (ours, theirs)])
                if study == "PET-CT" and number:
                    floor.append(send(orthanc.port, paths) + timed(lambda: list(map(simpleitk_load, series))))
            now, before = ([sum(turn[side]) for turn in times[1:]] for side in (0, 1))
            sending = statistics.median(turn[0][0] for turn in times[1:])
            peaks = " and ".join(figure(max(peaks_mb(family(pid), reset=True))) for pid, _ in (ours, theirs))
            yield row(study, spread(now), spread(before), ratio(now, before, 2), figure(sending), peaks)
            if study == "PET-CT":
                above_floor = ratio(now, floor, 2)
    yield (
        "\nOrthanc receiving the PET-CT and SimpleITK loading it, with no analysis,\n"
        f"take {spread(floor)} s. The node takes {above_floor} times that."
    )


def waiting(folder: Path, _: int) -> Iterator[str]:
    """Time studies with the default quiet time. The archive holds only the last of each kind."""
    yield heading(
        *("default settings, s", "end of the quiet time to report", "the first after a start"),
        "last image to report, if the archive confirms",
    )
    orthanc = tuned_orthanc(folder)
    archive = {"peers__archive__port": orthanc.port, "peers__archive__ae_title": "PACS"}
    site = Site(folder / "site", listener__quiet_seconds=None, archive__peer="archive", **archive)
    site.configure(archive__since="2100-01-01")  # so that no crawl begins
    copies = {study: [copy_of(study, number, folder).paths for number in range(3)] for study in _WAITING}
    with orthanc.running(), between_pacs(site) as (_, report), ThreadPoolExecutor(4) as senders:
        late_s = defaultdict(list)
        for number, study in ((number, study) for number in range(2) for study in _WAITING):
            late_s[study].append(senders.submit(report, copies[study][number]))
            time.sleep(_QUIET_S / 2 + 2)  # one study's analysis falls between the others' reports
        senders.shutdown()
        for study in _WAITING:
            first, later = (figure(one.result()[1] - _QUIET_S) for one in late_s[study])
            send(orthanc.port, copies[study][2])
            yield row(study, later, first, figure(report(copies[study][2])[1]))


def stages(folder: Path, repeats: int) -> Iterator[str]:
    """Count the CPU time of each stage, with one core."""
    yield heading("CPU s", *_STAGES)
    keep_freed_memory()
    bench = Bench(folder / "bench")
    for study in STUDIES:
        runs = []
        for number in range(1 + repeats):
            writer = bench.node.spool.writer(Source.SENT)
            for path in copy_of(study, number, folder).paths:
                writer.append([path.read_bytes()], sync=False)
            writer.close()
            with _stopwatch() as seconds, mock.patch.object(work, "available_cores", lambda: 1):
                cataloging.catalog(bench.node, writer.name)
                bench.wait(1000)
            runs.append(seconds)
        yield row(study, *(f"{statistics.median(run[stage] for run in runs[1:]):.2f}" for stage in _STAGES))


def _study_uid(path: Path) -> str:
    return pydicom.dcmread(path, specific_tags=["StudyInstanceUID"], stop_before_pixels=True).StudyInstanceUID


@contextmanager
def _stopwatch() -> Iterator[dict[str, float]]:
    """Time the product's own functions where it calls them."""
    seconds: dict[str, float] = defaultdict(float)

    def timing(stage: str, original: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            began = time.process_time()
            result = original(*arguments, **options)
            seconds[stage] += time.process_time() - began
            return result

        return call

    with ExitStack() as stack:
        for stage, (owner, name) in _STAGES.items():
            stack.enter_context(mock.patch.object(owner, name, timing(stage, getattr(owner, name))))
        yield seconds
