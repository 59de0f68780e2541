"""One DICOM object: its header, whose it is, and where its pixels lie."""

import io
import mmap
from dataclasses import dataclass
from functools import cached_property

from pydicom import Dataset, uid

from cbir_node.dicom.files.encodings import DEFLATED_SYNTAXES, Inflated, inflates_to, read_header
from cbir_node.dicom.files.headers import UNDEFINED_LENGTH, Header, find_elements
from cbir_node.dicom.files.tags import Tags
from cbir_node.domain.patient import Patient
from cbir_node.errors import Refused
from cbir_node.extents import Extent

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
PATIENT_KEYWORDS = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
"""In the order of the fields of `Patient`."""
RAW_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
LAST_FILING_TAG = 0x0020000E
"""SeriesInstanceUID, which comes after the other UIDs."""
PREAMBLE = bytes(128) + b"DICM"
MANUFACTURER = "cbir-node"
"""Marks the node's own output, so that it is known when a PACS sends it back."""
PRIVATE_SCHEME = "99CBIRNODE"

_LAST_META_TAG, _PIXEL_DATA = 0x0002FFFF, 0x7FE00010
JPEG_XL_LOSSLESS, JPEG_XL = uid.UID("1.2.840.10008.1.2.4.110"), uid.UID("1.2.840.10008.1.2.4.112")
_LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, JPEG_XL)
_START_OF_CODESTREAM, _CODING_STYLE, _WAVELET_OFFSET = b"\xff\x4f\xff\x51", b"\xff\x52\0", 13
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"


class NotDicom(Refused):
    """The bytes are some other kind of file, or a DICOMDIR."""


@dataclass(frozen=True, eq=False)
class Instance:
    extent: Extent
    tags: Tags
    """Everything before the pixel data."""
    syntax: uid.UID
    pixels: Extent | Inflated | None
    """The value of PixelData. None where it is absent or cut short."""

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
        return Patient(*map(self.tags.text, PATIENT_KEYWORDS))

    @property
    def modality(self) -> str:
        return IMAGE_CLASSES.get(self.sop_class) or self.tags.text("Modality")

    @property
    def is_own_output(self) -> bool:
        return self.tags.text("Manufacturer") == MANUFACTURER

    @cached_property
    def is_lossy(self) -> bool:
        """Whether the pixels were ever compressed with loss. Not every encoder says so in the header."""
        if self.tags.text("LossyImageCompression") == "01" or self.syntax in _LOSSY_SYNTAXES:
            return True
        if self.syntax not in (uid.JPEG2000, uid.HTJ2K) or self.pixels is None:
            return False
        content = self.pixels.read()
        style = content.find(_CODING_STYLE, content.find(_START_OF_CODESTREAM))
        return style >= 0 and content[style + _WAVELET_OFFSET :][:1] == b"\0"  # the irreversible wavelet

    @property
    def is_cut_short(self) -> bool:
        return self.pixels is None and self.sop_class in IMAGE_CLASSES


def encoded(dataset: Dataset) -> bytes:
    """Encode a data set as a DICOM file."""
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def own_header(file: bytes) -> Header:
    """Read everything before the pixels of a file that the node wrote, which is in explicit little endian."""
    return find_elements(file, len(PREAMBLE), _PIXEL_DATA - 1)[0]


def file_bytes(extent: Extent) -> bytes:
    """Read a DICOM file, and add the preamble if it is an old file that lacks one.

    The preamble is how a header is found inside a larger file.
    """
    content = extent.read()
    return content if content[128:132] == b"DICM" else PREAMBLE + content


def starts_as_dicom(start: bytes) -> bool:
    """Tell whether a file's first 132 bytes are a preamble, or start an old file that has none."""
    return start[128:132] == b"DICM" or start[:2] in (b"\x02\0", b"\x08\0")


def read_instance(extent: Extent, *, only_to_file: bool = False) -> Instance:
    """Parse the header, or only as far as its UIDs.

    Raises `NotDicom`, or `Refused` for DICOM that cannot be filed under a study.
    """
    if extent.length < 8:
        raise NotDicom("it is empty")
    with extent.open() as file:
        start = file.tell()
        has_preamble = file[start + 128 : start + 132] == b"DICM"
        if not starts_as_dicom(file[start : start + 132]):
            raise NotDicom("it is not DICOM")
        last_tag = LAST_FILING_TAG if only_to_file else _PIXEL_DATA - 1
        try:
            instance, meta = _parse(file, extent, start + len(PREAMBLE) * has_preamble, last_tag)
        except Exception as error:  # pydicom has no one type for bytes that it cannot parse
            raise Refused("its header is cut short or damaged") from error
    if meta.text("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
        raise NotDicom("it is a DICOMDIR")
    identifiers = instance.uid, instance.series_uid, instance.study_uid
    for keyword, value in zip(("SOP", "Series", "Study"), identifiers, strict=True):
        if not value:
            raise Refused(f"it has no {keyword}InstanceUID, so it is cut short or damaged")
    return instance


def _parse(file: mmap.mmap, extent: Extent, first: int, last_tag: int) -> tuple[Instance, Tags]:
    """Parse an instance, and return it with its file meta information."""
    start = file.tell()
    heading, _ = find_elements(file, first, _LAST_META_TAG)
    meta = Tags((heading,))
    stated = meta.text("TransferSyntaxUID")
    first += len(heading.content)
    header, stop = read_header(file, first, last_tag, stated)
    pixels: Extent | Inflated | None = None
    if stop and stop.tag == _PIXEL_DATA:
        position, length = stop.value_start, stop.length
        if stated in DEFLATED_SYNTAXES:
            data_set = Extent(extent.path, extent.offset + first - start, len(file) - first)
            pixels = (
                Inflated(data_set, position, length) if inflates_to(file, first, position + length) else None
            )
        else:
            if length == UNDEFINED_LENGTH:
                length = file.rfind(_END_OF_FRAGMENTS, position) - position
            if 0 < length <= len(file) - position:
                pixels = Extent(extent.path, extent.offset + position - start, length)
    return Instance(
        extent, Tags((header,)), uid.UID(stated or RAW_SYNTAXES[header.is_implicit]), pixels
    ), meta
