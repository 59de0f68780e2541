"""Estimates how likely a case is to belong to each of a site's classes, by a kernel form of the CCA.

A case has a source and a target view. Each is widened by random Fourier features (Rahimi and Recht, 2007),
so that the linear CCA of all same-class pairs can follow curved borders between the classes. The model
keeps no case's own features.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from cbir_node.retrieval.model import Model
from cbir_node.retrieval.quality import patient_splits
from cbir_node.retrieval.scan import unit_spread
from cbir_node.retrieval.topics.cca import associate_classes

Matrix = NDArray[np.float32]
Views = tuple[Matrix, Matrix]
"""Cases as sources and as targets, each (cases, width), with the average pair about 1 apart."""

_WAVES = 512
_KERNEL = 1.5
"""The factor of the squared distance in the Gaussian kernel."""
_RIDGE = 0.1
_FOLDS = 3
_SHARPNESSES = np.array([0, *np.geomspace(0.25, 16, 19)])
_MOST_AXES = 12


def fit_classes(views: Views, classes: NDArray[np.str_], patients: NDArray[np.int64]) -> Model:
    """Fit arrays named `classes.*` to labelled cases of two or more classes.

    The probabilities are as sharp as predicts held-out patients best. So they are flat, and move no case,
    where the labels cannot be told from the images.
    """
    wide = _widened(views)
    members = (classes[:, None] == np.unique(classes)).astype(np.float32)
    held_out = np.zeros_like(members)
    for kept, held in patient_splits(patients, _FOLDS):
        held_out[held] = (wide[held] - wide[kept].mean(axis=0)) @ _axes(
            wide[kept], classes[kept], members[kept]
        )
    prior = np.log(members.mean(axis=0))
    fits = [(log_softmax(prior + factor * held_out, axis=1) * members).sum() for factor in _SHARPNESSES]
    sharpness = float(_SHARPNESSES[np.argmax(fits)])
    axes = _axes(wide, classes, members) * sharpness
    centered = members - members.mean(axis=0)
    directions = np.linalg.eigh(centered.T @ centered)[1][:, :0:-1][:, :_MOST_AXES]
    arrays = {
        "classes.axes": axes,
        "classes.offsets": prior - wide.mean(axis=0) @ axes,
        "classes.projection": directions * unit_spread(members @ directions),
    }
    facts = {"count": members.shape[1], "sharpness": round(sharpness, 2)}
    return Model({name: array.astype(np.float32) for name, array in arrays.items()}, {"classes": facts})


def class_coordinates(model: Model, views: Views) -> Matrix:
    """Place cases by their probabilities, so that the average pair of certain cases is 1 apart."""
    evidence = _widened(views) @ model.arrays["classes.axes"] + model.arrays["classes.offsets"]
    return np.asarray(softmax(evidence, axis=1) @ model.arrays["classes.projection"], np.float32)


def _axes(wide: Matrix, classes: NDArray[np.str_], members: Matrix) -> Matrix:
    """Fit the map from centered features, through the posterior mean of c, to each class's membership."""
    source, target = np.split(wide, 2, axis=1)
    projection = associate_classes(source, target, classes, _RIDGE).posterior_projection().astype(np.float32)
    means = (wide - wide.mean(axis=0)) @ projection
    return np.asarray(projection @ np.linalg.lstsq(means, members - members.mean(axis=0))[0], np.float32)


def _widened(views: Views) -> Matrix:
    parts = []
    for seed, view in enumerate(views):
        phases = view @ _frequencies(view.shape[1], seed)
        parts += [view, np.cos(phases) * _WAVES**-0.5, np.sin(phases) * _WAVES**-0.5]
    return np.hstack(parts)


@lru_cache(maxsize=8)
def _frequencies(width: int, seed: int) -> Matrix:
    # Stored models rest on these numbers, and only RandomState promises the same ones in every NumPy.
    return np.random.RandomState(seed).normal(0, (2 * _KERNEL) ** 0.5, (width, _WAVES)).astype(np.float32)
