"""Studies with very many slices, and with very many findings."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.measuring import command, family, figure, heading, peaks_mb, row
from benchmarks.speed.real_studies import STUDIES
from benchmarks.speed.reports import between_pacs
from cbir_node.demo.phantoms.nodule_shapes import Design
from cbir_node.demo.phantoms.nodule_study import nodule_study
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.imaging.volume import Volume
from testkit.chests import with_lesions
from testkit.data import real_data
from testkit.sites import Site
from testkit.study_folders import read_study, write_study

_WHOLE_BODY_MM, _SLICES = 1800, 3000


def memory(folder: Path, _: int) -> Iterator[str]:
    """Send each large study to a node that has just started, and read its worker's peak."""
    yield heading("large study", "findings", "last image to report, s", "a worker's peak, MB")
    made = {"whole-body PET-CT, 3,000 CT slices": _whole_body, "chest CT, 3,000 slices": _fine_chest}
    for number, (name, draw) in enumerate(made.items()):
        study, path = SyntheticStudy.numbered(number), folder.parent / "copies" / name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            write_study(folder / name, study, draw()).rename(path)
        site = Site(folder / "site", listener__quiet_seconds=0)
        with between_pacs(site, 0) as (pid, report):
            _, seconds = report(sorted(path.glob("*/*")))
            peak_mb = max(peaks_mb(family(pid)))
        yield row(name, len(site.record(study.uid)["findings"]), figure(seconds), figure(peak_mb))
        shutil.rmtree(site.folder)


def findings(folder: Path, _: int) -> Iterator[str]:
    """Time studies with one planted lesion and with fifty, each from a cold start."""
    made = {
        **{f"PET-CT, {count} planted": partial(_lesions, count) for count in (1, 50)},
        **{f"chest CT, {count} planted": partial(_nodules, count) for count in (1, 50)},
    }
    yield heading("s, and peak MB", "findings", "`analyze`", "`index`", "C-STORE to report")
    site = Site(folder / "site", listener__quiet_seconds=0)
    for number, (name, draw) in enumerate(made.items()):
        study = SyntheticStudy.numbered(number)
        path = write_study(folder / str(number), study, draw())
        runs = [command(site, "analyze", path), command(site, "index", path)]
        served = Site(folder / f"served-{number}", listener__quiet_seconds=0)
        with between_pacs(served) as (pid, report):
            runs.append((sum(report(sorted(path.glob("*/*")))), max(peaks_mb(family(pid)))))
        count = len(site.record(study.uid)["findings"])
        yield row(name, count, *(f"{figure(seconds)}; {figure(peak)}" for seconds, peak in runs))


def _whole_body() -> dict[str, Volume]:
    """Continue the real PET-CT downward, with its lowest slices over and over."""
    ct, pet = (_real("petct-thorax", name) for name in ("CT_2_CT-IMAGES", "PT_1_PET-AC"))
    return {"CT": _restacked(ct, _SLICES, _WHOLE_BODY_MM), "PT": _restacked(pet, 551, _WHOLE_BODY_MM)}


def _fine_chest() -> dict[str, Volume]:
    ct = _real(*STUDIES["chest CT"])
    return {"CT": _restacked(ct, _SLICES, np.ptp(ct.grid.bounds_mm[:, 2]))}


def _real(data: str, part: str) -> Volume:
    return read_study(real_data(data) / part).series[0].load().canonical()


def _restacked(volume: Volume, slices: int, length_mm: float) -> Volume:
    step = length_mm / (slices - 1) / volume.grid.spacing_mm[0]
    places = len(volume.values) - 1 - step * np.arange(slices)[::-1]
    to_old = np.diag([step, 1, 1, 1])
    to_old[0, 3] = places[0]
    sources = np.where(places < -0.5, 4 + places % 12, places).round().astype(int)
    return Volume(volume.values[sources], volume.index_to_patient_mm @ to_old)


def _lesions(count: int) -> dict[str, Volume]:
    return dict(zip(("CT", "PT"), with_lesions(count), strict=True))


def _nodules(count: int) -> dict[str, Volume]:
    """The middle of the lungs has room for only some."""
    types = ["juxta-pleural" if number % 4 else "well-circumscribed" for number in range(count)]
    return {"CT": nodule_study(1, [Design(8.0, kind, "solid", 0.1) for kind in types]).ct}
