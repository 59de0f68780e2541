"""Every finding of the eleven real chests, to look at: python -m benchmarks.nodules.gallery OUTPUT_DIR

It lists them with the CPU time of each analysis, and draws each in an axial and a coronal view.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.domain.finding import Finding
from cbir_node.domain.result import Result
from cbir_node.imaging import pictures
from cbir_node.imaging.volume import Volume
from testkit.chest_scans import PET_CT
from testkit.data import real_data
from testkit.marked_chests import Scan, read_scans
from testkit.study_folders import read_study

_TILE, _COLUMNS, _ROWS = 200, 4, 6


def tile(ct: Volume, finding: Finding, mask: Volume, title: str) -> Image.Image:
    views = [
        pictures.view(plane, finding.center_mm, 50 + 3 * finding.radius_mm) for plane in ("axial", "coronal")
    ]
    both = np.hstack([pictures.outlined(pictures.gray(ct, view, (-1200, 400)), mask, view) for view in views])
    image = Image.fromarray(both).resize((2 * _TILE, _TILE))
    ImageDraw.Draw(image).text((3, 2), title, "yellow", stroke_width=1, stroke_fill="black")
    return image


def main() -> None:
    tiles = []
    for scan in [*read_scans(), Scan(PET_CT, real_data(PET_CT), ())]:
        study, began = replace(read_study(scan.folder), load_marks=tuple), time.process_time()
        result = Nodule().analyze(study)
        assert isinstance(result, Result)
        print(f"{scan.patient}: {time.process_time() - began:.1f} CPU seconds. {result.searched}")
        ct = next(series for series in study.series if series.uid == result.used[0]).load()
        for index, finding in enumerate(result.findings):
            known = [one.kind for one in scan.known if one.holds(np.array(finding.center_mm))] or ["unmarked"]
            figures = {key: round(value, 1) for key, value in finding.measurements.items()}
            title = (
                f"{scan.patient} #{index + 1} [{known[0]}] {finding.name}{', doubtful' * finding.doubtful}"
            )
            print(f"  {title} at {np.round(finding.center_mm)}: {figures}")
            tiles.append(tile(ct, finding, result.outlines[index].mask, title))
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for page, start in enumerate(range(0, len(tiles), _COLUMNS * _ROWS), 1):
        sheet = Image.new("RGB", (2 * _TILE * _COLUMNS, _TILE * _ROWS))
        for place, image in enumerate(tiles[start : start + _COLUMNS * _ROWS]):
            sheet.paste(image, (place % _COLUMNS * 2 * _TILE, place // _COLUMNS * _TILE))
        sheet.save(folder / f"findings-{page}.png")


if __name__ == "__main__":
    main()
