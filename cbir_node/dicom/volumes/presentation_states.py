"""The calipers, ellipses and outlines in a softcopy presentation state (PS3.3 C.10.4 to C.10.6)."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from cbir_node.dicom.files.tags import Tags
from cbir_node.dicom.volumes import graphics
from cbir_node.dicom.volumes.annotations import (
    ORGAN,
    Annotation,
    Content,
    Graphic,
    ImageReference,
    Points,
    measured_subject,
    references,
)
from cbir_node.dicom.volumes.graphics import Figure
from cbir_node.errors import NotEligible

_EVERY_IMAGE = "graphic on many images"
_DEGREES = re.compile(r"\d\s*(°|º|DEG)", re.IGNORECASE)
_MOST_IMAGES = 3
"""A graphic that is shown on more images than this is a frame or a ruler, and marks no one place."""
_MOST_GRAPHICS, _MOST_IN_FILE = 300, 2000
_LABEL_REACH = 40
"""In pixels, from a figure to its text."""


@dataclass(slots=True, eq=False)
class _Sheet:
    """All that is drawn on one image, in its columns and rows."""

    polylines: list[Points] = field(default_factory=list)
    texts: list[tuple[str, Points]] = field(default_factory=list)


@dataclass(frozen=True, slots=True, eq=False)
class _Display:
    """How one image is shown."""

    state: Tags
    image: ImageReference

    def pixels(self, points: Points, units: str) -> Points:
        """Convert points to the stored image's columns and rows.

        PIXEL units are those already. DISPLAY units are shares of the displayed area, after the image was
        turned clockwise and then flipped.
        """
        if units != "DISPLAY":
            return points
        low, high = self._area()
        x, y = points.T
        if self.state.text("ImageHorizontalFlip") == "Y":
            x = 1 - x
        for _ in range(self._quarter_turns):
            x, y = y, 1 - x
        return np.asarray(low + np.column_stack([x, y]) * (high - low))

    def turned(self, points: Points, units: str, degrees: float, pivot: Points) -> Points:
        """Turn points counterclockwise as they are seen, and convert them to columns and rows."""
        points, pivot = self.pixels(points, units), self.pixels(pivot, units)
        is_mirrored = units == "DISPLAY" and self.state.text("ImageHorizontalFlip") == "Y"
        angle = np.radians(-degrees if is_mirrored else degrees)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        return np.asarray(pivot + (points - pivot) @ turn)

    @property
    def _quarter_turns(self) -> int:
        return int(self.state.number("ImageRotation") or 0) // 90 % 4

    def _area(self) -> tuple[Points, Points]:
        """Find the displayed area's edges. Its corners are pixels of the stored image, counted from 1."""
        for area in self.state.items("DisplayedAreaSelectionSequence"):
            named = {
                one.text("ReferencedSOPInstanceUID"): one for one in area.items("ReferencedImageSequence")
            }
            frames = (
                named[self.image.uid].numbers("ReferencedFrameNumber") if self.image.uid in named else None
            )
            if not named or frames == () or self.image.frame + 1 in (frames or ()):
                keywords = "DisplayedAreaTopLeftHandCorner", "DisplayedAreaBottomRightHandCorner"
                corners = np.reshape([area.numbers(keyword) for keyword in keywords], (2, 2))
                return corners.min(axis=0) - 1, corners.max(axis=0)
        raise NotEligible("It has graphics in DISPLAY units, and no displayed area for their image.")


def read_presentation_state(state: Tags) -> Content:
    series = state.items("ReferencedSeriesSequence")
    every_image = references([image for one in series for image in one.items("ReferencedImageSequence")])
    layers = {
        layer.text("GraphicLayer"): layer.text("GraphicLayerDescription")
        for layer in state.items("GraphicLayerSequence")
    }
    content: Content = []
    sheets: dict[ImageReference, _Sheet] = defaultdict(_Sheet)
    for item in state.items("GraphicAnnotationSequence"):
        images = references(item.items("ReferencedImageSequence")) or every_image
        layer = f"{item.text('GraphicLayer')} {layers.get(item.text('GraphicLayer'), '')}".lower()
        # Some viewers name a layer after the tool that drew on it.
        tool = re.search(rf"(?<![a-z])({graphics.ARROW}|{graphics.ANGLE})", layer)
        if tool or len(images) > _MOST_IMAGES:
            is_drawn = item.items("GraphicObjectSequence") or item.items("CompoundGraphicSequence")
            content.append(tool[1] if tool else _EVERY_IMAGE if is_drawn else graphics.TEXT)
            continue
        for image in images:
            content += _add(item, _Display(state, image), sheets[image])
    if (count := sum(len(sheet.polylines) + len(sheet.texts) for sheet in sheets.values())) > _MOST_IN_FILE:
        raise NotEligible(f"It has {count:,} graphics and texts; the limit is {_MOST_IN_FILE:,}.")
    for image, sheet in sheets.items():
        content += _read(sheet, image)
    return content


def _add(item: Tags, display: _Display, sheet: _Sheet) -> Iterator[str]:
    """Put an annotation's graphics and texts on a sheet, and yield the names of those that mark nothing."""
    compounds = item.items("CompoundGraphicSequence")
    for compound in compounds:
        if lines := _compound(compound, display):
            sheet.polylines += lines
        else:
            yield compound.text("CompoundGraphicType").lower()
    # A compound graphic is stored a second time as plain ones, for viewers that do not know it.
    rendered = {compound.number("CompoundGraphicInstanceID") for compound in compounds} - {None}
    for plain in item.items("GraphicObjectSequence"):
        if plain.number("CompoundGraphicInstanceID") not in rendered:
            points = display.pixels(_points(plain, "GraphicData"), plain.text("GraphicAnnotationUnits"))
            sheet.polylines.append(graphics.traced(plain.text("GraphicType"), points))
    for text in item.items("TextObjectSequence"):
        box = _points(text, "BoundingBoxTopLeftHandCorner", "BoundingBoxBottomRightHandCorner")
        places = (
            display.pixels(box, text.text("BoundingBoxAnnotationUnits")),
            display.pixels(_points(text, "AnchorPoint"), text.text("AnchorPointAnnotationUnits")),
        )
        sheet.texts += [(text.text("UnformattedTextValue"), place) for place in places if len(place)]


def _compound(compound: Tags, display: _Display) -> list[Points]:
    kind, points = compound.text("CompoundGraphicType"), _points(compound, "GraphicData")
    lines: list[Points] = []
    if kind in ("RULER", "MULTILINE"):
        lines = list(points.reshape(-1, 2, 2))
    elif kind == "ELLIPSE":
        across, down = np.diag(points[1] - points[0]) / 2
        lines = [graphics.ellipse(points.mean(axis=0), across, down)]
    elif kind == "RECTANGLE":
        (left, top), (right, bottom) = points
        lines = [np.array([[left, top], [right, top], [right, bottom], [left, bottom], [left, top]])]
    pivot, units = _points(compound, "RotationPoint"), compound.text("CompoundGraphicUnits")
    degrees = compound.number("RotationAngle") or 0
    return [display.turned(line, units, degrees, pivot if len(pivot) else points[:1]) for line in lines]


def _read(sheet: _Sheet, image: ImageReference) -> Content:
    if len(sheet.polylines) > _MOST_GRAPHICS:
        raise NotEligible(
            f"It has {len(sheet.polylines)} graphics on one image; the limit is {_MOST_GRAPHICS}."
        )
    figures, others = graphics.figures(sheet.polylines, [place for _, place in sheet.texts])
    content: Content = [*others, *([graphics.TEXT] if sheet.texts and not figures else [])]
    for figure in figures:
        label = _label(figure, sheet)
        if _DEGREES.search(label) and not figure.is_closed:
            content.append(graphics.ANGLE)
        elif subject := measured_subject(label):
            parts = tuple(Graphic(part, figure.is_closed, image) for part in figure.parts)
            content.append(Annotation(subject, (image,), graphics=parts))
        else:
            content.append(ORGAN)
    return content


def _label(figure: Figure, sheet: _Sheet) -> str:
    """Find the text that stands nearest to a figure, if any is near."""
    line = figure.parts[0]
    gaps = [
        (min(graphics.distance(point, line) for point in (*place, place.mean(axis=0))), text)
        for text, place in sheet.texts
    ]
    gap, text = min(gaps, default=(0.0, ""))
    return text if gap <= _LABEL_REACH else ""


def _points(item: Tags, *keywords: str) -> Points:
    return np.reshape([number for keyword in keywords for number in item.numbers(keyword)], (-1, 2))
