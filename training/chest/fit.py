"""Fits the three tissue networks that ship, each without one fold of the patients."""

import numpy as np
import torch

from cbir_node.analyses.chest.tissues import NETWORKS
from testkit.chest_scans import FOLDS, PATIENTS
from training.chest.hosts import drawn_host, real_host
from training.chest.learning import train
from training.chest.samples import make_sample
from training.chest.slicewise import export_slicewise

SAMPLES = 700
STEPS = 2000
_DRAWN_HOSTS, _DRAWN_EVERY = 4, 25


def main() -> None:
    torch.set_num_threads(1)
    real, drawn = [real_host(patient) for patient in PATIENTS], [drawn_host(n) for n in range(_DRAWN_HOSTS)]
    samples = []
    for seed in range(SAMPLES):
        rng = np.random.default_rng(seed)
        hosts = real if seed % _DRAWN_EVERY else drawn
        samples.append(make_sample(hosts[rng.integers(len(hosts))], rng))
    for fold, (left_out, path) in enumerate(zip(FOLDS, NETWORKS, strict=True)):
        network = train([sample for sample in samples if sample.patient not in left_out], STEPS, seed=fold)
        export_slicewise(network, path)


if __name__ == "__main__":
    main()
