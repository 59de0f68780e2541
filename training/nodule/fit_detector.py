"""Fits the shipped nodule detector: python -m training.nodule.fit_detector CACHE_DIR

There is one set of networks for each fold, fitted on the other folds. The node averages the sets, and the
benchmarks use the one that never saw the patient. CACHE_DIR keeps the samples (3 GB) for the next run.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from cbir_node.analyses.nodule.detector import FOLDER
from cbir_node.analyses.nodule.patches import GLANCE, LESION, SURROUNDINGS
from testkit.chest_scans import FOLDS
from training.export import export
from training.nodule.batch_last import export_batch_last
from training.nodule.classifying import Candidates, fit_judge, fit_screen
from training.nodule.detector_samples import fold_samples
from training.nodule.outlining import fit_outliner

_LATTICES = {"screen": GLANCE, "judge": SURROUNDINGS, "outliner": LESION}


def fit_without(fold: int, names: list[str], cache: Path) -> None:
    """Fit and write the networks that see nothing of this fold."""
    samples = [fold_samples(other, cache) for other in range(len(FOLDS)) if other != fold]
    rounds = [one for some, _ in samples for one in some]
    candidates = Candidates(rounds)
    for name in names:
        print(f"{name} without fold {fold}", flush=True)
        rng = np.random.default_rng(fold)
        torch.manual_seed(fold)
        if name == "screen":
            network = fit_screen(candidates, rng)
        elif name == "judge":
            network = fit_judge(candidates, candidates.screened(FOLDER / f"screen-{fold}.onnx"), rng)
        else:
            planted = [lesion for one in rounds for lesion in one.outlined]
            network = fit_outliner(planted, [crop for _, crops in samples for crop in crops], rng)
        path, shape = FOLDER / f"{name}-{fold}.onnx", _LATTICES[name].shape
        if name == "outliner":
            export(network, path, torch.zeros(2, 1, *shape), torch.zeros(2, 1))
        else:
            export_batch_last(network, path, shape)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.nodule.fit_detector")
    parser.add_argument("cache", type=Path)
    parser.add_argument("--folds", type=int, nargs="+", default=range(len(FOLDS)))
    parser.add_argument("--networks", nargs="+", choices=_LATTICES, default=list(_LATTICES))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for fold in arguments.folds:
        fit_without(fold, arguments.networks, arguments.cache)


if __name__ == "__main__":
    main()
