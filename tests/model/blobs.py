"""A quick analysis of bright blobs, from which the tests of the model make their own analyses."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cbir_node.analyses.contract import Declined
from cbir_node.domain.case import Case, KeyImage
from cbir_node.domain.finding import Finding, Outline
from cbir_node.domain.result import Result
from cbir_node.imaging.volume import Grid, Volume
from cbir_node.retrieval.model import Model


def with_balls(balls, *, slices=20, shift_mm=0.0, background=0.0):
    """A volume 80 mm wide. Each ball is its center, its radius and its value."""
    grid = Grid.axial((slices, 40, 40), 2, (shift_mm, 0, 0))
    points_mm = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
    values = np.full(grid.shape, background, np.float32)
    for center_mm, radius_mm, value in balls:
        values[np.linalg.norm(points_mm - center_mm, axis=-1) <= radius_mm] = value
    return Volume(values, grid.index_to_patient_mm)


@dataclass
class Blobs:
    """Reads the longest series of a modality. It finds bright blobs, and dim ones where a reader points."""

    name: str
    modality: str
    kind: str
    dim: float
    bright: float
    is_whole_study: bool = False
    feature_version = 1

    def takes(self, series):
        return True

    def measure(self, mask):
        return {"volume_ml": mask.values.sum() * mask.grid.voxel_ml}

    def analyze(self, study):
        usable = [series for series in study.of(self.modality) if self.takes(series)]
        if not usable:
            return Declined({})
        series = max(usable, key=lambda one: one.grid.shape[0])
        image = series.load().canonical()
        blobs, count = ndimage.label(image.values > self.dim)
        points = np.rint(image.grid.to_index(np.reshape([m.center_mm for m in study.load_marks()], (-1, 3))))
        marked = blobs[tuple(points.astype(int).T)] if self.modality == "CT" else ()
        masks = [
            image.with_values(blobs == number)
            for number in range(1, count + 1)
            if image.values[blobs == number].max() > self.bright or number in marked
        ]
        masks = sorted(
            (one for one in masks if not study.is_dismissed(one, series)), key=lambda one: -one.values.sum()
        )
        findings = tuple(self._finding(mask) for mask in masks)
        picture = KeyImage("blobs", np.zeros((8, 8, 3), np.uint8))
        groups = (
            [(findings, None)] if self.is_whole_study else [((one,), i) for i, one in enumerate(findings)]
        )
        cases = tuple(
            Case("", own, {"size": np.float32([[own[0].radius_mm]])}, anchor, (picture,))
            for own, anchor in groups
            if own
        )
        outlines = {index: Outline(series.uid, mask) for index, mask in enumerate(masks)}
        searched = f"The {self.modality} was searched for each {self.kind}."
        return Result(findings, cases, (series.uid,), {}, outlines, searched=searched, pictures=(picture,))

    def _finding(self, mask):
        center_mm = tuple(mask.grid.to_patient(np.argwhere(mask.values).mean(axis=0)).tolist())
        return Finding(self.kind, f"{self.kind} at x {center_mm[0]:.0f}", center_mm, self.measure(mask))

    def shipped_model(self):
        return Model({}, {})

    def fit(self, examples):
        return Model({}, {})

    def embed(self, model, descriptors):
        return dict(descriptors)

    def scores(self, model, query, gallery):
        return (1 / (1 + np.abs(gallery.blocks["size"].values[:, 0] - query["size"][0, 0]))).astype(
            np.float32
        )

    def explain(self, model, query, match):
        return f"Both have a {self.kind}."
