"""Headers read by their elements' places give what a whole parse gives."""

import io
import struct

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from cbir_node.dicom.files.headers import MOST_NESTING, Damaged, _walk, find_elements
from cbir_node.dicom.files.instances import RAW_SYNTAXES, encoded, read_instance
from cbir_node.dicom.files.tags import Tags, dataset_of
from cbir_node.extents import Extent
from testkit.studies import altered, block

SLICE = encoded(block("PT")[0])


def told(tags, dataset):
    """Everything that `tags` says of the elements that a dataset has."""
    return {
        tag: (
            tags.texts(tag),
            [told(item, item.layers[0]) for item in tags.items(tag)],
        )
        for tag in dataset.keys()  # noqa: SIM118 - a Dataset iterates over elements
    }


def assert_read_as_a_whole_parse(path):
    whole = pydicom.dcmread(path, stop_before_pixels=True)
    instance = read_instance(Extent.whole(path))
    assert list(instance.tags.layers[0].places) == list(whole.keys())
    assert told(instance.tags, whole) == told(Tags((whole,)), whole)
    assert instance.patient.name == str(whole.PatientName)
    return instance


@pytest.mark.parametrize("name", ["petct-thorax", "suv-reference", "odd-series", "brain-mr-dicom"])
def test_one_file_of_each_real_series(real_data, name):
    files = {path.parent: path for path in real_data(name).rglob("*.dcm")}
    assert files
    for path in files.values():
        assert_read_as_a_whole_parse(path)


@given(
    syntax=st.sampled_from(RAW_SYNTAXES),
    name=st.sampled_from(
        [("ISO_IR 100", "Müller"), ("ISO_IR 144", "Иванов"), ("\\ISO 2022 IR 87", "A=山田")]
    ),
    open_ends=st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 2)), max_size=4),
)
def test_any_nesting_of_stated_and_open_lengths(tmp_path_factory, syntax, name, open_ends):
    image = altered(block("CT", 5), SpecificCharacterSet=name[0], PatientName=name[1])[4]
    image.add_new("PixelPaddingValue", "SS", -2000)
    image.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(0x0E, "FL", 0.5)
    owner = image
    for is_sequence_open, is_item_open, siblings in open_ends:
        items = [dataset_of(CodeMeaning=name[1], PatientID="inner") for _ in range(siblings + 1)]
        owner.AnatomicRegionSequence = items
        owner["AnatomicRegionSequence"].is_undefined_length = is_sequence_open
        owner = items[0]
        owner.is_undefined_length_sequence_item = is_item_open
    image.file_meta.TransferSyntaxUID = syntax
    (path := tmp_path_factory.mktemp("header") / "image").write_bytes(encoded(image))
    instance = assert_read_as_a_whole_parse(path)
    assert (instance.patient.id, instance.patient.name) == (image.PatientID, name[1])
    assert (instance.tags.number("PixelPaddingValue"), instance.tags.number(0x2005100E)) == (-2000, 0.5)
    assert instance.pixels.read() == image.PixelData


def test_a_file_that_states_the_wrong_syntax(tmp_path):
    image = block("CT")[4]
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.preamble = bytes(128)
    image.save_as(file := io.BytesIO(), implicit_vr=True, little_endian=True, force_encoding=True)
    (tmp_path / "image").write_bytes(file.getvalue())
    assert read_instance(Extent.whole(tmp_path / "image")).pixels.read() == image.PixelData


def test_nesting_past_the_limit_is_damage():
    opening = struct.pack("<HH2sxxIHHI", 0x0040, 0xA730, b"SQ", 2**32 - 1, 0xFFFE, 0xE000, 2**32 - 1)
    closing = struct.pack("<HHIHHI", 0xFFFE, 0xE00D, 0, 0xFFFE, 0xE0DD, 0)
    assert list(find_elements(MOST_NESTING * opening + MOST_NESTING * closing, 0, 2**32)[0].places) == [
        0x0040A730
    ]
    with pytest.raises(Damaged):
        find_elements((MOST_NESTING + 1) * opening + (MOST_NESTING + 1) * closing, 0, 2**32)


@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), max_size=3))
def test_a_remembered_layout_gives_what_a_walk_does(changes):
    def outcome(find):
        try:
            header, stop, *_ = find(bytes(content), 132, 0x7FE0000F, is_little=True)
        except Damaged:
            return None
        return header.content, header.is_implicit, header.places, stop

    content = bytearray(SLICE)
    known, _ = find_elements(SLICE, 132, 0x7FE0000F)
    for place, value in changes:
        content[132 + place % (len(known.content) + 12)] = value
    assert outcome(find_elements) == outcome(_walk)
