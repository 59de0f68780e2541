"""Classic images and the frames of Enhanced ones, as one kind of slice."""

from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from cbir_node.dicom.files.instances import Instance
from cbir_node.dicom.files.tags import Layer, Tags
from cbir_node.errors import NotEligible
from cbir_node.imaging.volume import Grid


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    instance: Instance
    index: int
    """Within the instance, from 0."""
    tags: Tags
    shape: tuple[int, int]
    position_mm: NDArray[np.float64]
    """The center of the first pixel."""
    steps_mm: NDArray[np.float64]
    """(2, 3): the way to the next row, and to the next column."""
    normal: NDArray[np.float64]

    def to_patient(self, pixels: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert (..., 2) rows and columns, from the first pixel's center, to (..., 3) millimeters."""
        return np.asarray(self.position_mm + pixels @ self.steps_mm)

    def grid(self, thickness_mm: float = 1.0) -> Grid:
        """Make the grid of this slice alone."""
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([self.normal * thickness_mm, *self.steps_mm, self.position_mm])
        return Grid((1, *self.shape), matrix)

    @property
    def acquired_s(self) -> float:
        """When the slice was acquired, on a scale that only serves to compare slices. 0 if unknown."""
        tags = self.tags
        moment = tags.datetime("FrameAcquisitionDateTime") or tags.datetime("AcquisitionDateTime")
        if moment is None and (clock := tags.time("AcquisitionTime")):
            moment = datetime.combine(tags.date("AcquisitionDate") or date.min, clock)
        return (moment - datetime.min).total_seconds() if moment else 0.0

    def is_parallel_to(self, other: "Frame") -> bool:
        """Tell whether both have the same pixels and direction, and so differ by a shift."""
        drift_mm = 0 if self.steps_mm is other.steps_mm else np.abs(self.steps_mm - other.steps_mm).max()
        return bool(self.shape == other.shape and drift_mm * max(self.shape) < 0.2)


def frames_of(instance: Instance) -> list[Frame]:
    shared = instance.tags.items("SharedFunctionalGroupsSequence")
    per_frame = instance.tags.items("PerFrameFunctionalGroupsSequence")
    if len(per_frame or [None]) != (instance.tags.number("NumberOfFrames") or 1):
        raise NotEligible(
            f"Image {instance.uid} has no PerFrameFunctionalGroupsSequence item for each frame."
        )
    if not per_frame:
        return [_frame(instance, 0, instance.tags)]
    shared_public, shared_private = _macros(shared[0]) if shared else ([], [])
    frames = []
    for index, group in enumerate(per_frame):
        public, private = _macros(group)
        layers = (*public, *shared_public, *instance.tags.layers, *private, *shared_private)
        frames.append(_frame(instance, index, Tags(layers)))
    return frames


def _macros(group: Tags) -> tuple[list[Layer], list[Layer]]:
    """Split functional groups into the public and the private ones.

    Vendors keep stale copies of public tags in theirs.
    """
    (dataset,) = group.layers
    assert isinstance(dataset, Dataset)
    public: list[Layer] = [dataset]
    private: list[Layer] = []
    for tag in dataset.keys():  # noqa: SIM118 - a Dataset iterates over elements
        (private if tag.is_private else public).extend(item.layers[0] for item in group.items(tag)[:1])
    return public, private


def _frame(instance: Instance, index: int, tags: Tags) -> Frame:
    position = _required(tags, "ImagePositionPatient", 3, instance)
    cosines = _required(tags, "ImageOrientationPatient", 6, instance)
    row_mm, column_mm = _required(tags, "PixelSpacing", 2, instance)
    if not (0.01 <= row_mm <= 50 and 0.01 <= column_mm <= 50):
        raise NotEligible(
            f"PixelSpacing is {row_mm:g} by {column_mm:g} mm; it must lie between 0.01 and 50 mm."
        )
    if (axes := _axes(cosines, row_mm, column_mm)) is None:
        raise NotEligible(
            f"ImageOrientationPatient of image {instance.uid} is not two perpendicular directions."
        )
    if max(map(abs, position)) > 10_000:
        raise NotEligible(
            f"ImagePositionPatient of image {instance.uid} lies more than 10 m from the scanner."
        )
    shape = int(tags.number("Rows") or 0), int(tags.number("Columns") or 0)
    return Frame(instance, index, tags, shape, np.array(position), *axes)


@lru_cache(maxsize=64)
def _axes(
    cosines: tuple[float, ...], row_mm: float, column_mm: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
    """Compute the steps and the normal, which the frames of a series share.

    Returns None unless the directions are at right angles.
    """
    along_row, along_column = directions = np.reshape(cosines, (2, 3))
    if not np.abs(directions @ directions.T - np.eye(2)).max() <= 0.01:
        return None
    normal = np.cross(along_row, along_column)
    return np.array([along_column * row_mm, along_row * column_mm]), normal / np.linalg.norm(normal)


def _required(tags: Tags, keyword: str, count: int, instance: Instance) -> tuple[float, ...]:
    values = tags.numbers(keyword)
    if len(values) != count:
        raise NotEligible(f"Image {instance.uid} has no valid {keyword}, so its place is unknown.")
    return values
