"""Time and memory on the real studies, and receiving and loading beside their peers, in one run.

python -m benchmarks.speed [--repeats 5] [PART...]
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pydicom
import SimpleITK as sitk
from pydicom import uid
from threadpoolctl import threadpool_limits

from benchmarks.data import real_data
from cbir_node import broker
from cbir_node.dicom import client, folders
from cbir_node.dicom.instances import encoded
from cbir_node.dicom.inventory import Inventory
from cbir_node.services import analyze, intake
from cbir_node.services.indexing import index_study
from cbir_node.services.records import state_counts
from cbir_node.settings.peers import Peer
from cbir_node.store import studies
from cbir_node.store.spool import Source
from cbir_node.store.tables import StudyRow
from tests.support import programs
from tests.support.sites import COMMAND, Bench, Site, kill_tree
from tests.support.studies import altered, block, pet_ct, write

_TUNED_ORTHANC = {"MaximumPduLength": 131072, "StoreMD5ForAttachments": False, "SyncStorageArea": True}
_STUDIES = {
    "PET-CT": ("petct-thorax", "."),
    "chest CT": ("chest-ct", "LIDC-IDRI-0010/CT"),
    "brain MR": ("brain-mr-dicom", "dicom"),
}


def spread(values: Sequence[float], digits: int = 2) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def heading(*titles: str) -> str:
    return f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}"


def files_of(study: str) -> list[Path]:
    name, part = _STUDIES[study]
    return sorted((real_data(name) / part).rglob("*.dcm"))


def as_new_study(paths: Sequence[Path], folder: Path) -> tuple[str, list[Path]]:
    """The same files under new UIDs, since neither side stores a study twice."""
    study_uid = uid.generate_uid()
    folder = Path(tempfile.mkdtemp(dir=folder))
    for number, path in enumerate(paths):
        dataset = pydicom.dcmread(path)
        dataset.StudyInstanceUID = dataset.PatientID = study_uid
        dataset.save_as(folder / f"{number:04}.dcm")
    os.sync()
    return study_uid, sorted(folder.iterdir())


def send(port: int, paths: Sequence[Path], associations: int = 1, *, nodelay: bool = True) -> float:
    """Seconds until DCMTK has had every instance acknowledged."""
    command = [programs.program("storescu"), "-R", "-aec", "CBIR", "127.0.0.1", str(port)]
    if pydicom.dcmread(paths[0], stop_before_pixels=True).file_meta.TransferSyntaxUID == uid.JPEGLSLossless:
        command.append("-xt")
    environment = {**os.environ, "TCP_NODELAY": str(int(nodelay))}
    began = time.perf_counter()
    senders = [
        subprocess.Popen([*command, *paths[n::associations]], env=environment) for n in range(associations)
    ]
    assert [sender.wait() for sender in senders] == [0] * associations
    return time.perf_counter() - began


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def simpleitk_load(folder: Path) -> None:
    sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def receiving(folder: Path, repeats: int) -> Iterator[str]:
    """The node catalogs as it receives, like Orthanc. It has no workers here, as Orthanc has none."""
    site = Site(folder / "site")
    orthanc = programs.Orthanc(folder / "orthanc", site.port, **_TUNED_ORTHANC)
    yield heading("durable C-STORE of the PET-CT, instances/s", "cbir-node", "tuned Orthanc", "ratio")
    with site.serving("--no-workers", "--no-web", "--no-schedule"), orthanc.running():
        for name, associations, nodelay in (
            ("1 association", 1, True),
            ("4 associations", 4, True),
            ("no TCP_NODELAY", 1, False),
        ):
            ours, theirs = [], []
            for _ in range(repeats if nodelay else 2):
                study_uid, paths = as_new_study(files_of("PET-CT"), folder)
                ours.append(len(paths) / send(site.port, paths, associations, nodelay=nodelay))
                site.wait_for(study_uid, "queued")
                theirs.append(len(paths) / send(orthanc.port, paths, associations, nodelay=nodelay))
            ratio = statistics.median(ours) / statistics.median(theirs)
            yield f"| {name} | {spread(ours, 0)} | {spread(theirs, 0)} | {ratio:.1f} |"


def loading(_: Path, repeats: int) -> Iterator[str]:
    yield heading("a series' files to a volume, ms", "cbir-node", "SimpleITK", "ratio")
    for name, series in (
        ("CT of the PET-CT", "petct-thorax/CT_2_CT-IMAGES"),
        ("brain MR", "brain-mr-dicom/dicom"),
        ("JPEG-LS chest CT", "chest-ct/LIDC-IDRI-0010/CT"),
    ):
        folder = real_data(series.partition("/")[0]) / series.partition("/")[2]

        def load(folder: Path = folder) -> None:
            Inventory.of(folders.load(sorted(folder.iterdir())).instances).images.series[0].load()

        times = [
            (1000 * timed(load), 1000 * timed(lambda folder=folder: simpleitk_load(folder)))
            for _ in range(repeats)
        ]
        ours, theirs = zip(*times, strict=True)
        ratio = statistics.median(theirs) / statistics.median(ours)
        yield f"| {name} | {spread(ours, 0)} | {spread(theirs, 0)} | {ratio:.1f} |"


@contextmanager
def stopwatch(seconds: dict[str, list[float]], stages: dict[str, tuple[object, str]]) -> Iterator[None]:
    """Time the product's own functions where it calls them."""
    originals = {stage: getattr(owner, name) for stage, (owner, name) in stages.items()}

    def timing(stage: str) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            began = time.perf_counter()
            result = originals[stage](*arguments, **options)
            seconds[stage][-1] += time.perf_counter() - began
            return result

        return call

    for stage, (owner, name) in stages.items():
        seconds[stage].append(0)
        setattr(owner, name, timing(stage))
    try:
        yield
    finally:
        for stage, (owner, name) in stages.items():
            setattr(owner, name, originals[stage])


def stages(folder: Path, repeats: int) -> Iterator[str]:
    watched: dict[str, tuple[object, str]] = {
        "catalog": (intake, "catalog"),
        "verify": (analyze, "_damage"),
        "read headers": (analyze, "read_instance"),
        "load and analyze": (analyze, "examine"),
        "file cases": (analyze, "file_cases"),
        "search and write report": (analyze, "draft_report"),
    }
    yield heading("stage, s", *watched)
    bench = Bench(folder / "bench")
    for study in _STUDIES:
        seconds: dict[str, list[float]] = defaultdict(list)
        for _ in range(1 + repeats):
            writer = bench.node.spool.writer(Source.SENT)
            for path in as_new_study(files_of(study), folder)[1]:
                writer.append([path.read_bytes()], sync=False)
            writer.close()
            os.sync()
            with stopwatch(seconds, watched):
                intake.catalog(bench.node, writer.name)
                bench.wait(1000)
        yield (
            f"| {study} | "
            + " | ".join(f"{statistics.median(times[1:]):.2f}" for times in seconds.values())
            + " |"
        )


def reporting(folder: Path, repeats: int) -> Iterator[str]:
    """With no quiet time, so that each study counts as complete when its association closes."""
    yield heading(
        "study",
        "last image to report, s",
        "the first after a start",
        "first image to report, s",
        "worker's peak, MB",
    )
    for number, study in enumerate(_STUDIES):
        site = Site(folder / f"site-{number}", listener__quiet_seconds=0)
        for prior in range(5):
            index_study(
                site.node, sorted(write(folder / f"prior-{number}-{prior}", pet_ct(prior, prior)).iterdir())
            )
        pacs, after, whole = folder / f"pacs-{number}", [], []
        with programs.storescp(pacs, site.pacs_port), site.serving() as process:
            time.sleep(10)
            for done in range(1, repeats + 2):
                sending = send(site.port, as_new_study(files_of(study), folder)[1])
                after.append(
                    timed(
                        lambda done=done, pacs=pacs: programs.until(
                            lambda: len(list(pacs.iterdir())) == 2 * done
                        )
                    )
                )
                whole.append(sending + after[-1])
            peak_mb = max(map(peak_of, psutil.Process(process.pid).children(recursive=True)))
        yield f"| {study} | {spread(after[1:])} | {after[0]:.2f} | {spread(whole[1:])} | {peak_mb:.0f} |"


def floor(folder: Path, repeats: int) -> Iterator[str]:
    series = [real_data("petct-thorax") / name for name in ("CT_2_CT-IMAGES", "PT_1_PET-AC")]
    with programs.Orthanc(folder / "orthanc", programs.free_port(), **_TUNED_ORTHANC).running() as orthanc:
        times = [
            send(orthanc.port, as_new_study(files_of("PET-CT"), folder)[1])
            + timed(lambda: list(map(simpleitk_load, series)))
            for _ in range(repeats)
        ]
    yield f"Orthanc receiving the PET-CT and SimpleITK loading it, with no analysis: {spread(times)} s."


def scaling(folder: Path, repeats: int) -> Iterator[str]:
    """The queue is filled first, and the clock runs from the second result, when every worker is warm."""
    yield heading("`worker` processes on Redis and PostgreSQL", "synthetic PET-CTs an hour")
    for processes in (1, 2):
        with (
            programs.redis(programs.free_port()) as redis,
            programs.postgresql() as url,
            ExitStack() as stack,
        ):
            bench = Bench(folder / f"site-{processes}", queue__broker_url=redis, database__url=url)
            bench.time = time.time()
            for number in range(2 * processes + 3 * repeats * processes):
                bench.receive(pet_ct(number, number % 4))
            intake.queue_settled(bench.node)
            for _ in range(processes):
                worker = subprocess.Popen(
                    [COMMAND, "--config", bench.config, "worker"], stderr=subprocess.DEVNULL
                )
                stack.callback(kill_tree, worker)
                broker.ring(broker.celery_app(bench.node.settings))
            while set(state_counts(bench.node)) != {"analyzed"}:
                time.sleep(1)
            ends = sorted(study.changed_at for study in all_studies(bench))[2 * processes - 1 :]
        yield f"| {processes} | {3600 * (len(ends) - 1) / (ends[-1] - ends[0]):.0f} |"


def all_studies(site: Site) -> list[StudyRow]:
    with site.node.database.reading() as session:
        return [study for page in studies.newest(session) for study in page]


def endurance(folder: Path, _: int) -> Iterator[str]:
    """A thousand small studies, one in fifty of them eligible, through every process of a served node."""
    site = Site(folder / "site", listener__quiet_seconds=0)
    yield heading("after studies", "memory of all processes, MB", "open files", "threads")
    small, peer = block("CT", 5), Peer(port=site.port)
    with programs.storescp(folder / "pacs", site.pacs_port), site.serving() as process:
        for number in range(1, 1001):
            images = altered(small, StudyInstanceUID=f"1.2.{number}") if number % 50 else pet_ct(number)
            assert not any(client.store("PACS", peer, list(map(encoded, images))))
            if number in (100, 500, 1000):
                programs.until(
                    lambda done=number: (
                        state_counts(site.node) == {"not_eligible": done - done // 50, "reported": done // 50}
                    )
                )
                family = psutil.Process(process.pid).children(recursive=True)
                totals = np.sum(
                    [(one.memory_info().rss / 1e6, one.num_fds(), one.num_threads()) for one in family],
                    axis=0,
                )
                yield f"| {number} | " + " | ".join(f"{total:.0f}" for total in totals) + " |"


def peak_of(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1000


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (receiving, loading, stages, reporting, floor, scaling, endurance)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    sitk.ProcessObject.GlobalWarningDisplayOff()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
            for line in parts[name](Path(scratch), options.repeats):
                print(line, flush=True)
        print()
