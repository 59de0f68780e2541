"""Like with like: the modality, the part of the body, and the contrast or weighting of a lesion's images."""

from dataclasses import dataclass

from cbir_node.analyses.lesion import headers
from cbir_node.domain.study import Series
from cbir_node.imaging.volume import Volume


@dataclass(frozen=True, slots=True)
class Group:
    """The kind of images on which a lesion was marked. Only lesions with the same `name` are compared."""

    modality: str
    part: str
    """Empty where it is unknown. So is the side."""
    side: str
    appearance: str
    basis: str
    """A sentence on what was judged from the pixels, or assumed. Empty where the headers said it all."""

    @property
    def name(self) -> str:
        part = f"the {self.part}" if self.part else "an unknown part of the body"
        return f"{self.modality} of {part}, {self.appearance}"


def modality_of(group_name: str) -> str:
    return group_name.split()[0]


def group_of(series: Series, image: Volume, mask: Volume) -> Group:
    parts = headers.stated_parts(series)
    appearance = "with contrast" if headers.stated_contrast(series) else "without contrast"
    if series.modality == "MR":
        weighting = headers.stated_weighting(series) or "weighting unknown"
        appearance = f"{weighting} {appearance}" if weighting == headers.T1 else weighting
    return Group(series.modality, parts[0] if len(parts) == 1 else "", "", appearance, "")
