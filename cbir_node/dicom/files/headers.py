"""Where a header's elements lie, so that pydicom has to parse only the few that are read.

A slice has hundreds of elements, and most of those that matter are the same throughout its series.
"""

import io
import mmap
import struct
from dataclasses import dataclass
from functools import lru_cache

from pydicom import Dataset
from pydicom.filereader import read_dataset
from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

UNDEFINED_LENGTH = 0xFFFFFFFF
MOST_NESTING = 64
"""Sequences within sequences. Scanners use fewer than ten."""

_SHORT_VRS, _LONG_VRS = (
    {vr.encode() for vr in vrs} for vrs in (EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32)
)
_VRS = _SHORT_VRS | _LONG_VRS
_DELIMITERS = (0xFFFEE00D, 0xFFFEE0DD)
_CHARACTER_SET, _PIXEL_REPRESENTATION = 0x00080005, 0x00280103
_LARGEST_SHARED_BYTES = 4096
_MOST_LAYOUTS, _MOST_HEADINGS = 32, 2000
_UNPACKERS = {
    order == "<": (struct.Struct(f"{order}HH2sH").unpack_from, struct.Struct(f"{order}I").unpack_from)
    for order in "<>"
}


class Damaged(Exception):
    """The elements overrun the bytes, or are nested past the limit."""


@dataclass(frozen=True, slots=True)
class Stop:
    """The first element that was not taken. Its position counts from the start of the buffer."""

    tag: int
    value_start: int
    length: int


@dataclass(frozen=True, slots=True, eq=False)
class Header:
    content: bytes
    is_implicit: bool
    is_little: bool
    places: dict[int, tuple[int, int, int]]
    """By tag: where each top-level element starts, where its value starts, and where it ends.

    Headers share it, so it must not be changed.
    """

    def raw(self, tag: int, most_bytes: int) -> tuple[bytes | None, bytes | None] | None:
        """Return the VR that an element states, and its value unless that is longer or big endian."""
        if (place := self.places.get(tag)) is None:
            return None
        start, value_start, end = place
        value = self.content[value_start:end] if self.is_little and end - value_start <= most_bytes else None
        return None if self.is_implicit else self.content[start + 4 : start + 6], value

    def value(self, tag: int) -> bytes:
        """Return the bytes of an element that is there."""
        _, value_start, end = self.places[tag]
        return self.content[value_start:end]

    def parsed(self, tag: int) -> Dataset:
        """Parse one element, with those on which its character set and its VR depend.

        The result must not be changed.
        """
        creator = tag & 0xFFFF0000 | tag >> 8 & 0xFF
        places = filter(None, map(self.places.get, (_CHARACTER_SET, _PIXEL_REPRESENTATION, creator, tag)))
        content = b"".join([self.content[start:end] for start, _, end in places])
        return (_shared if len(content) <= _LARGEST_SHARED_BYTES else _parse)(
            content, self.is_implicit, self.is_little
        )


class _Layout:
    """The tags, VRs and lengths of a header that was walked, and where they lie.

    Another header with the same bytes in those places has its elements in the same places, and needs no walk.
    """

    def __init__(self, content: bytes, headings: list[tuple[int, int]], header: Header, stop: Stop) -> None:
        ends = [0, *(end for _, end in headings)]
        fields = (
            f"{start - before}x{end - start}s" for before, (start, end) in zip(ends, headings, strict=False)
        )
        self._struct = struct.Struct("".join(fields))
        self._headings = self._struct.unpack(content)
        self._is_implicit, self._is_little, self._places = header.is_implicit, header.is_little, header.places
        self._length, self._stop = len(header.content), stop

    def found_in(self, buffer: bytes | mmap.mmap, first: int) -> tuple[Header, Stop] | None:
        middle, end = first + self._length, first + self._struct.size
        if (
            buffer[middle:end] != self._headings[-1]
            or self._struct.unpack_from(buffer, first) != self._headings
        ):
            return None
        header = Header(buffer[first:middle], self._is_implicit, self._is_little, self._places)
        return header, Stop(self._stop.tag, end, self._stop.length)


_recent_layouts: dict[tuple[int, bool], tuple[_Layout, ...]] = {}


def find_elements(
    buffer: bytes | mmap.mmap, first: int, last_tag: int, *, is_little: bool = True
) -> tuple[Header, Stop | None]:
    """Find the elements from a position up to a tag. Without a `Stop`, the buffer ended first."""
    recent = _recent_layouts.get((last_tag, is_little), ())
    for layout in recent:
        if found := layout.found_in(buffer, first):
            return found
    header, stop, headings = _walk(buffer, first, last_tag, is_little)
    if stop and len(headings) <= _MOST_HEADINGS:
        layout = _Layout(buffer[first : stop.value_start], headings, header, stop)
        _recent_layouts[last_tag, is_little] = (layout, *recent[: _MOST_LAYOUTS - 1])
    return header, stop


def _walk(
    buffer: bytes | mmap.mmap, first: int, last_tag: int, is_little: bool
) -> tuple[Header, Stop | None, list[tuple[int, int]]]:
    """Go from element to element. Also returns where the first headings start and end, at any depth."""
    places: dict[int, tuple[int, int, int]] = {}
    headings: list[tuple[int, int]] = []
    # Files state the wrong transfer syntax, and some explicit ones have implicit sequences.
    is_implicit = buffer[first + 4 : first + 6] not in _VRS
    short_vrs, long_vrs = ((), ()) if is_implicit else (_SHORT_VRS, _LONG_VRS)
    read_heading, read_length = _UNPACKERS[is_little]
    position, size, depth, stop = first, len(buffer), 0, None
    while position + 8 <= size:
        group, number, vr, length = read_heading(buffer, position)
        tag, value_start = group << 16 | number, position + 8
        if group == 0xFFFE or vr not in short_vrs:
            value_start += 4 if group != 0xFFFE and vr in long_vrs else 0
            if value_start > size:
                raise Damaged
            (length,) = read_length(buffer, value_start - 4)
        if len(headings) <= _MOST_HEADINGS:
            headings.append((position - first, value_start - first))
        if not depth:
            if tag > last_tag:
                stop = Stop(tag, value_start, length)
                break
            owner, start, own_value = tag, position - first, value_start - first
        if length == UNDEFINED_LENGTH:  # a sequence or an item, which ends at its delimiter
            depth, length = depth + 1, 0
            if depth > 2 * MOST_NESTING:
                raise Damaged
        elif depth and tag in _DELIMITERS:
            depth, length = depth - 1, 0
        position = value_start + length
        if not depth:
            places[owner] = start, own_value, position - first
    if depth or position > size:
        raise Damaged
    return Header(buffer[first:position], is_implicit, is_little, places), stop, headings


def _parse(content: bytes, is_implicit: bool, is_little: bool) -> Dataset:
    return read_dataset(io.BytesIO(content), is_implicit, is_little)


_shared = lru_cache(maxsize=1024)(_parse)
