"""What an analysis finds: a lesion or a region, with its measurements and outline."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbir_node.domain.kinds import REGION
from cbir_node.imaging.volume import Volume


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    name: str
    """As a reader would say it, with the side. Made from the analysis's own words, never from a header."""
    center_mm: tuple[float, float, float]
    """LPS, in the frame of reference of the CT or MR where there is one."""
    measurements: Mapping[str, float]
    """By the keys of the shared and the declared quantities. A lesion has `volume_ml` or `diameter_mm`."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    """Categories in the analysis's own words, such as `side` (`left`, `right`) and `lobe` (`right upper`)."""
    doubtful: bool = False
    """Whether it may well be normal. Everything that shows the finding shows this too."""
    deviates: bool | None = None
    """For a region: whether the report calls it abnormal. The attribute `deviation` then says how."""
    minor: bool = False
    """Whether only the record holds it. Reports and tables leave it out."""

    # The node fills in the rest. An analysis leaves them alone.
    analysis: str | None = None
    id: str | None = None
    other_ids: tuple[str, ...] = ()
    """The identities that the same lesion has in the study's other analyses."""
    series_number: int | None = None
    image_number: int | None = None
    """Both as the PACS shows them, for the slice through a lesion's center."""

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Finding":
        tuples = {"center_mm": tuple(values["center_mm"]), "other_ids": tuple(values.get("other_ids", ()))}
        return cls(**{**values, **tuples})

    def as_json(self) -> dict[str, Any]:
        """Give the finding as plain values. Fields at their defaults are left out."""
        values = asdict(self) | {
            "center_mm": [float(value) for value in self.center_mm],
            "measurements": {key: float(value) for key, value in self.measurements.items()},
            "doubtful": bool(self.doubtful) or None,
            "minor": self.minor or None,
            "deviates": None if self.deviates is None else bool(self.deviates),
            "other_ids": list(self.other_ids) or None,
        }
        return {name: value for name, value in values.items() if value is not None}

    @property
    def title(self) -> str:
        """The name as a reader is shown it, with any doubt."""
        return f"{self.name} (doubtful)" if self.doubtful else self.name

    @property
    def is_lesion(self) -> bool:
        return self.kind != REGION

    @property
    def ids(self) -> frozenset[str]:
        return frozenset(filter(None, (self.id, *self.other_ids)))

    @property
    def radius_mm(self) -> float:
        if "volume_ml" in self.measurements:
            return ball_radius_mm(self.measurements["volume_ml"])
        return self.measurements["diameter_mm"] / 2


@dataclass(frozen=True, slots=True, eq=False)
class Outline:
    """A lesion's voxels, in the same space as its center, and the series on which the report draws them."""

    series_uid: str
    mask: Volume
    to_series_mm: NDArray[np.float64] | None = None
    """4 x 4, where that series has another frame of reference."""
    space_uid: str = ""
    """The `Series.space_uid` of the mask. The node fills it in, unless `to_series_mm` is set."""

    @property
    def on_series(self) -> Volume:
        return self.mask if self.to_series_mm is None else self.mask.moved(self.to_series_mm)


def ball_radius_mm(volume_ml: float) -> float:
    return float(10 * np.cbrt(3 * volume_ml / (4 * np.pi)))
