"""What an analysis hands to the lookup page, so that a reader can scroll through a stored finding."""

from collections.abc import Mapping
from dataclasses import dataclass

from cbir_node.imaging.volume import Volume

Window = tuple[float, float]
"""The values that are shown darkest and brightest."""

CT_WINDOWS: Mapping[str, Window] = {
    "Lung": (-1350, 150),
    "Mediastinum": (-160, 240),
    "Wide": (-1000, 400),
    "Bone": (-450, 1050),
}
ANY_CT_WINDOWS = {"Soft tissue": CT_WINDOWS["Mediastinum"], "Brain": (-10, 90)} | {
    name: CT_WINDOWS[name] for name in ("Lung", "Wide", "Bone")
}
"""For any part of the body."""


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    name: str
    """Layers of one name share their window across the page."""
    volume: Volume
    unit: str
    windows: Mapping[str, Window]
    """The first is the default."""
    scale: float = 1.0
    """What a value of 1 in the volume stands for, in `unit`."""


@dataclass(frozen=True, slots=True, eq=False)
class Closeup:
    """The images and the outline around one finding, all in one space, whose axes are the patient's: LPS."""

    center_mm: tuple[float, float, float]
    """The first slice that is shown goes through it."""
    width_mm: float
    anatomy: Layer | None
    uptake: Layer | None = None
    outline: tuple[Volume, int] | None = None
    """A mask or a label map, and the finding's value in it."""
    middle_mm: tuple[float, float, float] | None = None
    """Of the picture, where that is not the finding."""
    plane: str = "axial"
    """The one to show first: `axial`, `coronal` or `sagittal`. The images may be a single slice in it."""


def mr_windows(low: float, span: float) -> dict[str, Window]:
    """Make the windows of an MR whose tissue spans so much above its lowest value."""
    factors = {"Default": 1.0, "Brighter": 0.6, "Darker": 1.5}
    return {name: (low, low + span * factor) for name, factor in factors.items()}
