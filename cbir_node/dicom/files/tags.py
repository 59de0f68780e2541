"""Header values as plain Python. A value that is absent, empty or malformed reads as nothing."""

import math
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from functools import lru_cache

from pydicom import Dataset
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from cbir_node.dicom.files import character_sets
from cbir_node.dicom.files.headers import Header

Layer = Dataset | Header
Key = str | int
"""A keyword, or the number of a private tag."""

_TEXT_VRS = frozenset(b"AS CS DA DS DT IS LO PN SH TM UI".split())
_LONGEST_PLAIN_BYTES = 256
_UNPARSABLE = (
    *(BytesLengthException, EOFError, LookupError, NotImplementedError, OSError, RecursionError),
    *(AttributeError, TypeError, ValueError, struct.error),
)
_TIME = re.compile(r"(\d\d):?(\d\d):?(?:(\d\d)(\.\d*)?)?")
_DATE = re.compile(r"(\d{4})[.-]?(\d\d)[.-]?(\d\d)")
_ZONE = re.compile(r"([+-])([01]\d)([0-5]\d)$")


@dataclass(frozen=True, slots=True)
class Tags:
    """Datasets searched in order: one for a classic image, and several for a frame of an Enhanced one."""

    layers: tuple[Layer, ...]

    def texts(self, key: Key) -> tuple[str, ...]:
        tag, vr = _lookup(key)
        for layer in self.layers:
            raw = _raw(layer, tag)
            if raw and raw[1] != b"" and (texts := _plain(vr, *raw) or _converted(layer, tag)):
                return texts
        return ()

    def text(self, key: Key) -> str:
        return "\\".join(self.texts(key))

    def is_guess(self, key: Key) -> bool:
        """Tell whether the text's bytes fit no known character set, so that it may not read as meant."""
        decoded = (_decoded(layer, _lookup(key)[0]) for layer in self.layers)
        return any(character_sets.is_guess(text, dataset) for dataset, texts in decoded for text in texts)

    def numbers(self, key: Key) -> tuple[float, ...]:
        return _numbers(self.texts(key))

    def number(self, key: Key) -> float | None:
        values = self.numbers(key)
        return values[0] if len(values) == 1 else None

    def items(self, key: Key) -> list["Tags"]:
        tag, _ = _lookup(key)
        for layer in self.layers:
            if _raw(layer, tag) and (element := _element(layer, tag)) and element.VR == "SQ":
                return [Tags((item,)) for item in element.value]
        return []

    def item(self, *path: Key) -> "Tags":
        """Return the first item of a sequence, or of nested ones. It is empty where there is none."""
        tags = self
        for key in path:
            tags = next(iter(tags.items(key)), NO_TAGS)
        return tags

    def date(self, key: Key) -> date | None:
        return parse_date(self.text(key))

    def time(self, key: Key) -> time | None:
        return _parse_time(self.text(key))

    def datetime(self, key: Key, zone: timezone | None = None) -> datetime | None:
        """Read a DT value on the study's own clock, which runs in `zone` where the study states one."""
        text = self.text(key)
        day, clock, own_zone = parse_date(text[:8]), _parse_time(_ZONE.sub("", text[8:])), _parse_zone(text)
        if day is None or clock is None:
            return None
        moment = datetime.combine(day, clock)
        return moment + zone.utcoffset(None) - own_zone.utcoffset(None) if zone and own_zone else moment

    def zone(self) -> timezone | None:
        return _parse_zone(self.text("TimezoneOffsetFromUTC"))


NO_TAGS = Tags(())


def dataset_of(**values: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def decimal_strings(values: Iterable[float]) -> list[str]:
    """Write millimeters or cosines as values of the type DS, which have 16 characters at most."""
    return [format_number_as_ds(round(float(value), 8)) for value in values]


@lru_cache(maxsize=1024)
def _lookup(key: Key) -> tuple[int, bytes]:
    tag = Tag(key)
    return int(tag), dictionary_VR(tag).encode() if dictionary_has_tag(tag) else b""


def _raw(layer: Layer, tag: int) -> tuple[bytes | None, bytes | None] | None:
    """Return an element's stated VR, and its bytes if they are few and little endian."""
    if isinstance(layer, Header):
        return layer.raw(tag, _LONGEST_PLAIN_BYTES)
    element = layer.get_item(tag, keep_deferred=True)
    if (
        isinstance(element, RawDataElement)
        and element.is_little_endian
        and element.length <= _LONGEST_PLAIN_BYTES
    ):
        return element.VR.encode() if element.VR else None, element.value
    return None if element is None else (None, None)


@lru_cache(maxsize=256)
def _plain(vr: bytes, stated_vr: bytes | None, value: bytes | None) -> tuple[str, ...]:
    """Read a plain ASCII value straight from its bytes, which is ten times quicker than converting it."""
    if value is None or stated_vr not in (vr, None):
        return ()
    if vr == b"US" and len(value) == 2:
        return (str(int.from_bytes(value, "little")),)
    if vr not in _TEXT_VRS or not value.isascii() or b"\x1b" in value:
        return ()
    text = value.decode().replace("\0", "").strip()
    return tuple(map(str.strip, text.split("\\"))) if "\\" in text else (text,) * bool(text)


@lru_cache(maxsize=64)
def _numbers(texts: tuple[str, ...]) -> tuple[float, ...]:
    try:
        values = tuple(map(float, texts))
    except ValueError:
        return ()
    return values if all(map(math.isfinite, values)) else ()


def _converted(layer: Layer, tag: int) -> tuple[str, ...]:
    dataset, texts = _decoded(layer, tag)
    return tuple(character_sets.repaired(text, dataset).replace("\0", "").strip() for text in texts)


def _decoded(layer: Layer, tag: int) -> tuple[Dataset, list[str]]:
    """Return an element's values as pydicom decodes them, and the data set that names their character set."""
    element = _element(layer, tag)
    if element is None or element.VR == "SQ":
        return Dataset(), []
    value = element.value
    if isinstance(value, bytes):  # a private tag whose VR was lost in transit
        value = value.decode("latin-1").split("\\")
    values = value if isinstance(value, MultiValue | list) else [value]
    return _dataset(layer, tag), list(map(str, values))


def _dataset(layer: Layer, tag: int) -> Dataset:
    return layer.parsed(tag) if isinstance(layer, Header) else layer


def _element(layer: Layer, tag: int) -> DataElement | None:
    try:
        element = _dataset(layer, tag)[tag]
    except _UNPARSABLE:
        return None
    return None if element.is_empty else element


def parse_date(text: str) -> date | None:
    match = _DATE.fullmatch(text)
    try:
        return date(*map(int, match.groups())) if match and 1800 <= int(match[1]) <= 9000 else None
    except ValueError:
        return None


def _parse_time(text: str) -> time | None:
    match = _TIME.fullmatch(text)
    if not match or int(match[1]) > 23 or int(match[2]) > 59:
        return None
    microseconds = int(float("0" + (match[4] or "")) * 1e6)
    return time(int(match[1]), int(match[2]), min(int(match[3] or 0), 59), min(microseconds, 999_999))


def _parse_zone(text: str) -> timezone | None:
    match = _ZONE.search(text)
    if not match:
        return None
    offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
    return timezone(offset if match[1] == "+" else -offset)
