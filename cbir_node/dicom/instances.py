"""One DICOM object: its header, whose it is, and where its pixels lie."""

import io
import mmap
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO, cast

from pydicom import Dataset, uid
from pydicom.filereader import read_partial
from pydicom.tag import BaseTag

from cbir_node.dicom.tags import Tags
from cbir_node.errors import Refused
from cbir_node.extents import Extent
from cbir_node.patients import Patient

IMAGE_CLASSES: dict[str, str] = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.PositronEmissionTomographyImageStorage: "PT",
    uid.EnhancedPETImageStorage: "PT",
    uid.LegacyConvertedEnhancedPETImageStorage: "PT",
    uid.MRImageStorage: "MR",
    uid.EnhancedMRImageStorage: "MR",
    uid.LegacyConvertedEnhancedMRImageStorage: "MR",
}
RAW_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
LAST_FILING_TAG = 0x0020000E
"""SeriesInstanceUID, which comes after the other UIDs."""
PREAMBLE = bytes(128) + b"DICM"
MANUFACTURER = "cbir-node"
"""Marks the node's own output, so that it is known when a PACS sends it back."""

_PIXEL_DATA = 0x7FE00010
_UNDEFINED_LENGTH = 0xFFFFFFFF
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"


class NotDicom(Refused):
    """The bytes are some other kind of file, or a DICOMDIR."""


@dataclass(frozen=True, eq=False)
class Instance:
    extent: Extent
    header: Dataset
    """Everything before the pixel data."""
    syntax: uid.UID
    pixels: Extent | None
    """The value of PixelData. None where it is absent or cut short, or the whole object is deflated."""

    @cached_property
    def tags(self) -> Tags:
        return Tags((self.header,))

    @cached_property
    def uid(self) -> str:
        return self.tags.text("SOPInstanceUID")

    @cached_property
    def sop_class(self) -> str:
        return self.tags.text("SOPClassUID")

    @cached_property
    def series_uid(self) -> str:
        return self.tags.text("SeriesInstanceUID")

    @cached_property
    def study_uid(self) -> str:
        return self.tags.text("StudyInstanceUID")

    @cached_property
    def patient(self) -> Patient:
        keywords = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
        return Patient(*map(self.tags.text, keywords))

    @property
    def modality(self) -> str:
        return IMAGE_CLASSES.get(self.sop_class) or self.tags.text("Modality")

    @property
    def is_own_output(self) -> bool:
        return self.tags.text("Manufacturer") == MANUFACTURER

    @property
    def is_cut_short(self) -> bool:
        lacks_pixels = self.pixels is None and self.syntax != uid.DeflatedExplicitVRLittleEndian
        return lacks_pixels and self.sop_class in IMAGE_CLASSES


def encoded(dataset: Dataset) -> bytes:
    """As a DICOM file."""
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def file_bytes(extent: Extent) -> bytes:
    """With the preamble that old files lack, because that is how a header is found inside a larger file."""
    content = extent.read()
    return content if content[128:132] == b"DICM" else PREAMBLE + content


def read_instance(extent: Extent, *, only_to_file: bool = False) -> Instance:
    """Parse the header, or only as far as its UIDs.

    Raises `NotDicom`, or `Refused` for DICOM that cannot be filed under a study.
    """
    if extent.length < 8:
        raise NotDicom("it is empty")
    with extent.open() as file:
        start = file.tell()
        starts_like_a_dataset = file[start : start + 2] in (b"\x02\0", b"\x08\0")
        if file[start + 128 : start + 132] != b"DICM" and not starts_like_a_dataset:
            raise NotDicom("it is not DICOM")
        try:
            instance = _parse(file, extent, LAST_FILING_TAG if only_to_file else _PIXEL_DATA)
            identifiers = instance.uid, instance.series_uid, instance.study_uid
            media_class = instance.header.file_meta.get("MediaStorageSOPClassUID")
        except Exception as error:  # pydicom has no one type for bytes that it cannot parse
            raise Refused("its header is cut short or damaged") from error
    if media_class == uid.MediaStorageDirectoryStorage:
        raise NotDicom("it is a DICOMDIR")
    for keyword, value in zip(("SOP", "Series", "Study"), identifiers, strict=True):
        if not value:
            raise Refused(f"it has no {keyword}InstanceUID, so it is cut short or damaged")
    return instance


def _parse(file: mmap.mmap, extent: Extent, last_tag: int) -> Instance:
    start = file.tell()
    found: list[tuple[int, int]] = []

    def at_pixels(tag: BaseTag, _vr: str | None, length: int) -> bool:
        if int(tag) == _PIXEL_DATA:
            found.append((file.tell(), length))
        return bool(found) or int(tag) > last_tag

    parsed = read_partial(cast(BinaryIO, file), at_pixels, force=True)
    parsed.buffer = None  # the file is about to close
    is_implicit, _ = parsed.original_encoding
    syntax = parsed.file_meta.get("TransferSyntaxUID") or RAW_SYNTAXES[bool(is_implicit)]
    pixels = None
    if found and syntax != uid.DeflatedExplicitVRLittleEndian:
        position, length = found[-1]
        if length == _UNDEFINED_LENGTH:
            length = file.rfind(_END_OF_FRAGMENTS, position) - position
        if 0 < length <= len(file) - position:
            pixels = Extent(extent.path, extent.offset + position - start, length)
    return Instance(extent, parsed, uid.UID(syntax), pixels)
