"""CPU time to train, describe and search, by size: python -m benchmarks.nodules.speed

Larger archives are the real patches over and over, with noise added and new patients.
"""

import time
from collections.abc import Callable

import numpy as np

from benchmarks.data import real_data
from benchmarks.nodules.patches import read_patches
from cbir_node.analyses.contract import Example
from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.analyses.nodule.descriptor import describe
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.gallery import Gallery, Rows


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def main() -> None:
    analysis, rng = Nodule(), np.random.default_rng(0)
    model, patches = analysis.shipped_model(), read_patches(real_data("nodule-patches"))
    image = Volume(patches[0].hu[None], np.eye(4)[[2, 1, 0, 3]])
    describing = seconds(lambda: analysis.embed(model, describe(image, np.array([35.0, 35, 0]))), 200)
    print(f"describing a nodule: {1000 * describing:.2f} ms")

    few = Gallery.of([analysis.embed(model, p.descriptors) for p in patches], [p.label for p in patches])
    drawn = rng.integers(len(few), size=1_000_000)
    blocks = {name: Rows(rows.values[drawn], np.arange(len(drawn) + 1)) for name, rows in few.blocks.items()}
    vectors = blocks["vector"].values
    vectors += 0.03 * rng.standard_normal(vectors.shape, np.float32)
    gallery, query = Gallery(blocks, few.labels[drawn]), analysis.embed(model, patches[0].descriptors)
    ours = seconds(lambda: analysis.scores(model, query, gallery), 15)
    bare = seconds(lambda: vectors @ query["vector"][0], 15)
    print(f"scoring a million nodules: {1000 * ours:.1f} ms; a bare matrix product: {1000 * bare:.1f} ms")

    for count in (1_000, 10_000, 100_000):
        examples = [
            Example(
                {"rays": p.descriptors["rays"] + 20 * rng.standard_normal((32, 28), np.float32)},
                i // 2,
                p.label,
            )
            for i, p in enumerate(patches[n] for n in rng.integers(len(patches), size=count))
        ]
        print(f"training on {count:,} nodules: {seconds(lambda cases=examples: analysis.fit(cases)):.0f} s")


if __name__ == "__main__":
    main()
