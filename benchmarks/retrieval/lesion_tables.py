"""Prints the tables of docs/validation/lesions.md.

python -m benchmarks.retrieval.lesion_tables lists DIR METHOD...
python -m benchmarks.retrieval.lesion_tables outlines DIR
python -m benchmarks.retrieval.lesion_tables speed DIR
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.retrieval import lesions
from benchmarks.retrieval.dinov2 import embed_crop, lesion_crop
from cbir_node.analyses.contract import Example
from cbir_node.analyses.lesion import outline, similarity, training
from cbir_node.analyses.lesion.description import describe
from cbir_node.analyses.lesion.section import widest_slice
from cbir_node.imaging.masks import voxels
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.quality import estimate
from cbir_node.retrieval.ranking import Candidates, Query, Ranker, one_name_each
from testkit.figures import average_precision
from testkit.folds import SHOWN, read_labels
from testkit.outlined_lesions import OUTLINE_FOLDS, Marked, calipers_mm, dice, read_marked

_UNWATCHED_FOLD = "3"
"""No constant was chosen by the figures of this fold's queries."""
_COMPARED = [
    ("default", "no-topics"),
    ("no-labels", "no-labels-no-topics"),
    ("calipers", "default"),
    ("calipers-among-outlines", "default"),
]
_TIMED, _REPEATS, _INDEXED = 32, 3, 100_000


def lists(folder: Path, methods: Sequence[str]) -> Iterator[str]:
    """Score methods on the brain tumors, and compare some of them query by query.

    The set names no patients. Runs of consecutive slices with one fold and one label stand in for them.
    """
    rows = read_labels(folder)
    labels, folds = {row["slice_key"]: row["label"] for row in rows}, np.array([row["fold"] for row in rows])
    lengths = [len(list(run)) for _, run in groupby(rows, key=lambda row: (row["fold"], row["label"]))]
    runs, by_look, found = np.repeat(np.arange(len(lengths)), lengths), lesions.rank(folder, "untrained"), {}

    def intervals(
        values: np.ndarray, among: np.ndarray | slice = slice(None), form: str = ".3f"
    ) -> list[str]:
        means = (estimate(column[among], runs[among]) for column in values.T)
        return [f"{mean.value:{form}} ({mean.low:{form}} to {mean.high:{form}})" for mean in means]

    yield _row("method", "P@5", "mAP", "distinct", "look", f"fold {_UNWATCHED_FOLD} alone")
    for method in methods:
        rankings = by_look if method == "untrained" else lesions.rank(folder, method)
        hits = ([labels[key] == own for key in rankings[query]] for query, own in labels.items())
        found[method] = values = np.array([(np.mean(hit[:SHOWN]), average_precision(hit)) for hit in hits])
        distinct = len({(fold, rankings[key][0]) for key, fold in zip(labels, folds, strict=True)}) / len(
            rows
        )
        look = np.mean(
            [by_look[q].index(key) / len(by_look[q]) for q in labels for key in rankings[q][:SHOWN]]
        )
        alone = "{:.3f}, {:.3f}".format(*values[folds == _UNWATCHED_FOLD].mean(axis=0))
        yield _row(f"`{method}`", *intervals(values), f"{distinct:.2f}", f"{look:.2f}", alone)
    for first, second in (pair for pair in _COMPARED if set(pair) <= set(found)):
        among = ~np.isin(folds, OUTLINE_FOLDS) if "calipers" in first else slice(None)
        yield _row(f"`{first}` less `{second}`", *intervals(found[first] - found[second], among, "+.3f"))


def outlines(folder: Path) -> Iterator[str]:
    """Compare proposed outlines with the readers', on the folds that the network never saw."""
    random, dices = np.random.default_rng(0), defaultdict(list)
    for lesion in (one for one in read_marked(folder) if one.fold not in OUTLINE_FOLDS):
        image, inside = lesion.image, widest_slice(lesion.image, lesion.mask)[1]
        ends_mm, points_mm = calipers_mm(image, inside), inside.grid.to_patient(voxels(inside.values))
        off_center = np.linalg.norm(points_mm - points_mm.mean(axis=0), axis=1)
        click_mm = random.choice(points_mm[off_center <= np.quantile(off_center, 0.25)])
        along = (ends_mm[1] - ends_mm[0]) * [1, 1, 0]
        shaken_mm = ends_mm + random.normal(0, 0.05 * np.linalg.norm(along), (2, 3)) * [1, 1, 0]
        proposed = {
            "calipers": outline.from_calipers(image, ends_mm, lesion.modality),
            "calipers, ends off by 5%": outline.from_calipers(image, shaken_mm, lesion.modality),
            "a click": outline.from_click(image, click_mm, lesion.modality),
        }
        for name, mask in proposed.items():
            dices[name].append(dice(image, mask, inside))
        if len(image.values) > 1:
            whole = outline.grown(image, proposed["calipers"], lesion.modality)
            dices["calipers, grown to 3D"].append(dice(image, whole, lesion.mask))
    yield _row("from", "lesions", "median Dice", "quartiles", "under 0.5")
    for name, values in dices.items():
        low, median, high = np.percentile(values, [25, 50, 75])
        poor = np.mean(np.array(values) < 0.5)
        yield _row(name, str(len(values)), f"{median:.2f}", f"{low:.2f} to {high:.2f}", f"{poor:.0%}")


def speed(folder: Path) -> Iterator[str]:
    """Time each step in CPU milliseconds, under a trained model. DINOv2 gets a batch of ready crops."""
    marked = list(islice(read_marked(folder), 0, None, 3))
    cases = [describe(one.image, one.mask, one.modality, "") for one in marked]
    model = training.fit([Example(cases[i], i, one.label) for i, one in enumerate(marked)])
    ranker, timed = Ranker(similarity, model), marked[:: len(marked) // _TIMED][:_TIMED]
    gallery = Gallery.of(([ranker.embed(case) for case in cases] * (_INDEXED // len(cases) + 1))[:_INDEXED])
    candidates, crops = (
        Candidates(gallery, one_name_each(range(_INDEXED))),
        np.stack([*map(lesion_crop, timed)]),
    )
    ends_mm = {one.key: calipers_mm(one.image, one.mask) for one in timed}

    def each(work: Callable[[Marked], object]) -> Callable[[], object]:
        return lambda: [work(one) for one in timed]

    steps = {
        "describe and embed": each(lambda m: ranker.embed(describe(m.image, m.mask, m.modality, ""))),
        "DINOv2-small": partial(embed_crop, crops),
        "outline from calipers": each(lambda m: outline.from_calipers(m.image, ends_mm[m.key], m.modality)),
        "outline from a click": each(
            lambda m: outline.from_click(m.image, ends_mm[m.key].mean(0), m.modality)
        ),
        f"rank {_INDEXED:,} lesions": each(lambda _: ranker.rank(Query(cases[0]), candidates, 10)),
    }
    times = [[_milliseconds(step) / len(timed) for step in steps.values()] for _ in range(_REPEATS + 1)]
    for name, value in zip(steps, np.median(times[1:], axis=0), strict=True):
        yield _row(name, f"{value:.1f} ms")
    yield _row("descriptors", f"{sum(block.nbytes for block in cases[0].values())} bytes")
    yield _row(
        "embedding", f"{sum(rows.values.nbytes for rows in gallery.blocks.values()) // _INDEXED} bytes"
    )


def _milliseconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return 1000 * (time.process_time() - start)


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["lists", "outlines", "speed"])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("methods", nargs="*", metavar="METHOD", help=", ".join(lesions.METHODS))
    options = parser.parse_args()
    tables = {"lists": partial(lists, methods=options.methods), "outlines": outlines, "speed": speed}
    with threadpool_limits(1):
        for line in tables[options.table](options.folder):
            print(line, flush=True)


if __name__ == "__main__":
    main()
