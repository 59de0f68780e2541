"""Estimates how likely a case is to belong to each of a site's classes, by a kernel form of the CCA.

A case's features are widened by its likeness to some landmarks (Nystrom's method), so that the linear CCA
of all same-class pairs can follow curved borders between the classes.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.special import log_softmax, softmax

from cbir_node.retrieval.model import Model
from cbir_node.retrieval.quality import at_most, patient_splits
from cbir_node.retrieval.scan import squared_distance_matrix, unit_spread
from cbir_node.retrieval.topics.cca import associate_classes
from cbir_node.retrieval.topics.words import PATIENTS_PER_WORD

Matrix = NDArray[np.float32]

_MOST_LANDMARKS = 700
_KERNEL = 1.5
"""The factor of the squared distance in the Gaussian kernel."""
_PENALTY = 0.1
_FOLDS = 4
_SHARPNESSES = np.array([0, *np.geomspace(0.25, 16, 19)])
_MOST_AXES = 12
_SHARE = 0.7
"""Of the distance, where every case's class is certain. Within a class, appearance alone ranks."""


def fit_classes(points: Matrix, classes: NDArray[np.str_], patients: NDArray[np.int64]) -> Model:
    """Fit arrays named `classes.*` to cases of two or more classes, whose average pair is about 1 apart.

    The probabilities are as sharp as predicts held-out patients best. So they are flat, and move no case,
    where the labels cannot be told from the images.
    """
    landmarks = _landmarks(points, patients)
    likeness = _widened(landmarks, landmarks)[:, points.shape[1] :].astype(float)
    whitening = np.eye(points.shape[1] + len(landmarks), dtype=np.float32)
    root = np.linalg.cholesky(likeness + 1e-3 * np.eye(len(landmarks)))
    whitening[points.shape[1] :, points.shape[1] :] = solve_triangular(root.T, np.eye(len(root)))
    wide = _widened(points, landmarks) @ whitening

    members = (classes[:, None] == np.unique(classes)).astype(np.float32)
    prior, held_out = np.log(members.mean(axis=0)), np.zeros_like(members)
    for kept, held in patient_splits(patients, _FOLDS):
        axes = _axes(wide[kept], classes[kept], members[kept])
        held_out[held] = (wide[held] - wide[kept].mean(axis=0)) @ axes
    fits = [(log_softmax(prior + factor * held_out, axis=1) * members).sum() for factor in _SHARPNESSES]
    sharpness = float(_SHARPNESSES[np.argmax(fits)])

    axes = _axes(wide, classes, members) * sharpness
    directions = np.linalg.eigh(np.cov(members.T))[1][:, :0:-1][:, :_MOST_AXES]
    projection = directions * unit_spread(members @ directions)
    spread = 2 * (softmax(prior + sharpness * held_out, axis=1) @ projection).var(axis=0).sum()
    arrays = {
        "classes.landmarks": landmarks,
        "classes.axes": whitening @ axes,
        "classes.offsets": prior - wide.mean(axis=0) @ axes,
        "classes.projection": projection,
    }
    facts = {"count": members.shape[1], "sharpness": round(sharpness, 2), "spread": round(float(spread), 3)}
    return Model({name: array.astype(np.float32) for name, array in arrays.items()}, {"classes": facts})


def with_classes(model: Model, points: Matrix, vectors: Matrix) -> Matrix:
    """Widen the vectors that are searched by the class probabilities of the same cases' points.

    If the average pair of vectors is 1 apart, so is that of the result.
    """
    wide = _widened(points, model.arrays["classes.landmarks"])
    probabilities = softmax(wide @ model.arrays["classes.axes"] + model.arrays["classes.offsets"], axis=1)
    classes = probabilities @ model.arrays["classes.projection"]
    total = 1 - _SHARE + _SHARE * model.manifest["classes"]["spread"]
    parts = vectors * ((1 - _SHARE) / total) ** 0.5, classes * (_SHARE / total) ** 0.5
    return np.hstack(parts, dtype=np.float32)


def _landmarks(points: Matrix, patients: NDArray[np.int64]) -> Matrix:
    """Average some cases with their nearest cases of other patients, so that no landmark is one patient's."""
    chosen = at_most(np.arange(len(points)), _MOST_LANDMARKS)
    distances, members = squared_distance_matrix(points[chosen], points), []
    for _ in range(PATIENTS_PER_WORD):
        members.append(nearest := distances.argmin(axis=1))
        distances[patients[nearest, None] == patients] = np.inf
    return np.asarray(points[np.array(members)].mean(axis=0))


def _widened(points: Matrix, landmarks: Matrix) -> Matrix:
    lengths = np.einsum("ij,ij->i", points, points)[:, None] + np.einsum("ij,ij->i", landmarks, landmarks)
    return np.hstack([points, np.exp(_KERNEL * (2 * points @ landmarks.T - lengths))])


def _axes(wide: Matrix, classes: NDArray[np.str_], members: Matrix) -> Matrix:
    """Fit the map from centered features, through their canonical variates, to each class's membership."""
    centered = wide - wide.mean(axis=0)
    ridge = _PENALTY / (len(wide) * float(wide.var(axis=0).mean()) + 1e-6)
    directions = associate_classes(wide, wide, classes, ridge).source_directions
    weights = np.linalg.lstsq(centered @ directions, members - members.mean(axis=0))[0]
    return np.asarray(directions @ weights, np.float32)
