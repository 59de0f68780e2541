"""Mean shift beside OpenCV, Gibbs sampling beside tomotopy, and a nodule's description beside DINOv2.

The peers come with the `bench` extra, and each gets one thread.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.speed.measuring import side_by_side, versus
from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.analyses.nodule.description import describe, local_features
from cbir_node.imaging.mean_shift import mean_shift
from cbir_node.imaging.volume import Grid, Volume
from cbir_node.retrieval.topics.lda import BETA, Chain
from cbir_node.retrieval.topics.words import fit_vocabulary
from testkit.data import real_data
from testkit.nodule_patches import read_patches
from testkit.study_folders import read_study

_HU_PER_GRAY, _BANDWIDTH_HU = 8, 200
_WORDS, _ALPHA, _PEER_SWEEPS = 200, 0.1, 200
_NODULES, _DINO_PIXELS, _DINO_MM = 32, 112, 36


def shifting(_: Path, repeats: int) -> Iterator[str]:
    """OpenCV takes only three channels of 8 bits. Both sides stop after five steps."""
    import cv2

    cv2.setNumThreads(1)
    (series,) = read_study(real_data("petct-thorax") / "CT_2_CT-IMAGES").series
    hu = np.ascontiguousarray(series.load().values[30:120:6, 130:380, 96:416])
    gray = np.clip((hu + 1024) / _HU_PER_GRAY, 0, 255).astype(np.uint8)
    colored, everywhere = np.repeat(gray[..., None], 3, axis=3), np.ones(hu.shape, bool)

    def theirs(radius: int) -> None:
        for image in colored:
            cv2.pyrMeanShiftFiltering(image, radius, 3**0.5 * _BANDWIDTH_HU / _HU_PER_GRAY, maxLevel=1)

    yield versus("mean shift of a real 250 x 320 slice", "OpenCV")
    for radius in (2, 5):
        ours = partial(mean_shift, hu, everywhere, radius, _BANDWIDTH_HU)
        yield side_by_side(f"radius {radius}", ours, partial(theirs, radius), repeats, per=len(hu))


def sampling(_: Path, repeats: int) -> Iterator[str]:
    """The real nodules' ray words. The node sweeps until it has the likelihood of tomotopy's 200 sweeps."""
    patches = read_patches(real_data("nodule-patches"))
    bags = [local_features(patch.descriptors["rays"]) for patch in patches]
    vocabulary = fit_vocabulary(bags, np.arange(len(bags)), _WORDS)
    documents = [vocabulary.words(bag) for bag in bags]
    yield versus("Gibbs sampling to one likelihood", "tomotopy")
    for topics in (20, 100):
        yield _sampling_row(documents, len(vocabulary.centroids), topics, repeats)


def _sampling_row(documents: Sequence[NDArray[np.intp]], size: int, topics: int, repeats: int) -> str:
    """Chains end in different optima, so the likelihood is the mean of several. Finding it is not timed."""
    import tomotopy

    texts, seeds = [list(map(str, words)) for words in documents], range(4)

    def untrained(seed: int) -> "tomotopy.LDAModel":
        model = tomotopy.LDAModel(k=topics, alpha=_ALPHA, eta=BETA, seed=seed + 1)
        model.optim_interval = 0
        for text in texts:
            model.add_doc(text)
        return model

    waiting = [untrained(seed) for _ in range(repeats + 3) for seed in seeds]

    def theirs() -> list[float]:
        models = [waiting.pop() for _ in seeds]
        for model in models:
            model.train(_PEER_SWEEPS, workers=1, parallel=tomotopy.ParallelScheme.NONE)
        return [model.ll_per_word for model in models]

    def ours() -> None:
        for seed in seeds:
            chain = Chain(documents, size, topics, _ALPHA, seed)
            for _ in range(sweeps):
                chain.sweep()

    goal, sweeps = np.mean(theirs()), 0
    chains = [Chain(documents, size, topics, _ALPHA, seed) for seed in seeds]
    while np.mean([chain.log_likelihood() for chain in chains]) < goal:
        sweeps += 1
        assert sweeps < 10 * _PEER_SWEEPS, f"The likelihood never reached {goal}."
        for chain in chains:
            chain.sweep()
    return side_by_side(f"{topics} topics, {sweeps} sweeps", ours, theirs, repeats, per=len(seeds))


def describing(_: Path, repeats: int) -> Iterator[str]:
    """From a real patch to the vector that is searched. DINOv2 gets a batch, and the node one at a time."""
    import torch
    from transformers import AutoModel

    torch.set_num_threads(1)
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    analysis, patches = Nodule(), read_patches(real_data("nodule-patches"))[:_NODULES]
    grids = [Grid.axial((1, *patch.hu.shape), patch.pixel_mm, (0, 0, 0)) for patch in patches]

    def ours() -> None:
        for patch, grid in zip(patches, grids, strict=True):
            image = Volume(patch.hu[None], grid.index_to_patient_mm)
            analysis.embed(analysis.shipped_model(), describe(image, grid.bounds_mm.mean(axis=0)))

    def crop(hu: NDArray[np.float32], pixel_mm: float) -> "torch.Tensor":
        margin = max(0, round((len(hu) - _DINO_MM / pixel_mm) / 2))
        gray = (torch.tensor(hu[margin : len(hu) - margin, margin : len(hu) - margin]) + 1000) / 1400
        return torch.nn.functional.interpolate(gray.clip(0, 1)[None, None], _DINO_PIXELS, mode="bilinear")

    def theirs() -> None:
        with torch.inference_mode():
            network(torch.cat([crop(patch.hu, patch.pixel_mm) for patch in patches]).expand(-1, 3, -1, -1))

    yield versus("describing a nodule", "DINOv2-small")
    yield side_by_side("a real patch", ours, theirs, repeats, per=_NODULES)
