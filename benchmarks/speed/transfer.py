"""Receiving beside Orthanc, and loading beside SimpleITK."""

import itertools
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import psutil

from benchmarks.speed.measuring import family, heading, peaks_mb, ratio, row, side_by_side, spread, versus
from benchmarks.speed.real_studies import copy_of, send, simpleitk_load, tuned_orthanc
from cbir_node.dicom.files.instances import read_instance
from cbir_node.dicom.volumes.inventory import Inventory
from cbir_node.imaging.volume import Volume
from cbir_node.store.files.spool import Record, Source
from testkit.data import real_data
from testkit.sites import Site

_SENDERS = {"1 association": 1, "4 associations": 4}
_SETTLING_S = 3
_SERIES = {
    "CT, 135 slices": ("petct-thorax", "CT_2_CT-IMAGES"),
    "PET to SUV, 135 slices": ("petct-thorax", "PT_1_PET-AC"),
    "MR, 384 slices": ("brain-mr-dicom", "dicom"),
    "CT in JPEG-LS, 277 slices": ("chest-ct", "LIDC-IDRI-0010/CT"),
}


def receiving(folder: Path, repeats: int) -> Iterator[str]:
    """The node catalogs as it receives, like Orthanc. It has no workers here, as Orthanc has none."""
    site, orthanc = Site(folder / "site"), tuned_orthanc(folder)
    yield heading("durable C-STORE, instances/s", "cbir-node", "Orthanc", "times as fast", "peak memory, MB")
    with site.serving("--no-workers", "--no-web", "--no-schedule") as node, orthanc.running():
        time.sleep(_SETTLING_S)
        peer = [child for child in psutil.Process().children() if child.name() == "Orthanc"]
        numbers = itertools.count()
        for name, associations in _SENDERS.items():
            ours, theirs = [], []
            for _ in range(repeats):
                study_uid, paths = copy_of("PET-CT", next(numbers), folder)
                ours.append(len(paths) / send(site.port, paths, associations))
                site.wait_for(study_uid, "queued")
                theirs.append(len(paths) / send(orthanc.port, paths, associations))
            memory = f"{sum(peaks_mb(family(node.pid))):.0f} and {sum(peaks_mb(peer)):.0f}"
            yield row(name, spread(ours), spread(theirs), ratio(ours, theirs), memory)


def loading(folder: Path, repeats: int) -> Iterator[str]:
    """From the spool's records, as a worker does it, and from the same files in a folder."""
    spool = Site(folder).node.spool
    yield versus("a received series to a volume", "SimpleITK")
    for name, (data, part) in _SERIES.items():
        source, writer = real_data(data) / part, spool.writer(Source.SENT)
        for path in sorted(source.iterdir()):
            writer.append([path.read_bytes()], sync=False)
        writer.close()
        records = spool.read(writer.name, 0, 10_000).records
        yield side_by_side(name, partial(_load, records), partial(simpleitk_load, source), repeats)


def _load(records: Sequence[Record]) -> Volume:
    (series,) = Inventory.of(read_instance(record.extent) for record in records).images.series
    return series.load()
