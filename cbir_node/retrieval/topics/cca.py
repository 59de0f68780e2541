"""Probabilistic CCA between source and target topic mixtures (Zhang et al., Eqs. 4 and 5)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

Matrix = NDArray[np.floating]

_WEAKEST_CORRELATION = 1e-6


@dataclass(frozen=True, slots=True, eq=False)
class Association:
    source_directions: Matrix
    """U of Eq. 4, (width, d). It applies to mixtures less their mean."""
    target_directions: Matrix
    correlations: Matrix
    """(d,), strongest first."""

    def posterior_projection(self) -> Matrix:
        """Return the matrix that takes a case's two centered mixtures to the posterior mean of c.

        The mixtures go in side by side, and the mean is that given both.
        """
        directions = np.concatenate([self.source_directions, self.target_directions])
        return np.asarray(directions * np.sqrt(self.correlations) / (1 + self.correlations))


def associate_classes(source: Matrix, target: Matrix, classes: NDArray[np.str_], ridge: float) -> Association:
    """Fit the CCA from all pairs of one class, where row i of both holds case i.

    The mean cross-covariance over those pairs depends on the class means alone, so no pair is formed,
    and d is at most one less than the number of classes.
    """
    source, target = source - source.mean(axis=0), target - target.mean(axis=0)
    names, counts = np.unique(classes, return_counts=True)
    averaging = (classes == names[:, None]) / counts[:, None]
    cross = (averaging @ source).T * (counts / len(classes)), (averaging @ target).T
    return solve_cca(source, target, cross, ridge)


def regularized_covariance(centered: Matrix, ridge: float) -> Matrix:
    """Compute a covariance with a ridge on its diagonal.

    Mixtures sum to 1, so their covariance is singular. `ridge` is a share of the mean variance.
    """
    precise = centered.astype(float)
    covariance = precise.T @ precise / len(centered)
    return np.asarray(covariance + (ridge * covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance)))


def solve_cca(source: Matrix, target: Matrix, cross: tuple[Matrix, Matrix], ridge: float) -> Association:
    """Solve the CCA. The cross-covariance comes as factors, A and B of A B', so that a low rank is cheap."""
    directions, cores = [], []
    for view, factor in zip((source, target), cross, strict=True):
        root = np.linalg.cholesky(regularized_covariance(view, ridge))
        basis, core = np.linalg.qr(solve_triangular(root, factor, lower=True))
        directions.append(solve_triangular(root.T, basis))
        cores.append(core)
    left, correlations, right = np.linalg.svd(cores[0] @ cores[1].T, full_matrices=False)
    kept = correlations > _WEAKEST_CORRELATION
    return Association(directions[0] @ left[:, kept], directions[1] @ right[kept].T, correlations[kept])
