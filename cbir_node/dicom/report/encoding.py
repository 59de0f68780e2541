"""Encodes an SR in explicit little endian, to the same bytes as pydicom does and several times as fast.

An SR has thousands of small items, most of whose values repeat. pydicom still encodes each distinct value.
"""

import struct
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.charset import default_encoding
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element, write_file_meta_info

from cbir_node.dicom.files.instances import PREAMBLE

_SEQUENCE, _ITEM = struct.Struct("<HH2sxxI"), struct.Struct("<HHI")
_CHARACTER_SET = 0x00080005


def encoded_sr(report: Dataset) -> bytes:
    file = _file()
    write_file_meta_info(file, report.file_meta)
    return PREAMBLE + file.getvalue() + _elements(report, default_encoding, {})


def _elements(dataset: Dataset, character_set: Any, known: dict[object, bytes]) -> bytes:
    if _CHARACTER_SET in dataset.keys():  # noqa: SIM118 - a Dataset would convert the key first
        character_set = dataset.SpecificCharacterSet
    parts = []
    for element in sorted(dataset.values(), key=lambda one: int(one.tag)):
        if not isinstance(element, DataElement):
            element = dataset[element.tag]
        value, tag = element.value, int(element.tag)
        if element.VR == "SQ":
            items = (_elements(item, character_set, known) for item in value)
            content = b"".join([_ITEM.pack(0xFFFE, 0xE000, len(item)) + item for item in items])
            parts += [_SEQUENCE.pack(tag >> 16, tag & 0xFFFF, b"SQ", len(content)), content]
        else:
            key = (
                tag,
                value if isinstance(value, str) and value.isascii() else id(element),
                str(character_set),
            )
            if key not in known:
                write_data_element(file := _file(), element, character_set)
                known[key] = file.getvalue()
            parts.append(known[key])
    return b"".join(parts)


def _file() -> DicomBytesIO:
    file = DicomBytesIO()
    file.is_implicit_VR, file.is_little_endian = False, True
    return file
