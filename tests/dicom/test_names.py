"""The PACS gets back the name that it sent, whatever its character set, and also if it names none."""

import struct
from datetime import datetime

import pydicom
import pytest

from cbir_node.deflating import inflate
from cbir_node.dicom.net import client
from cbir_node.dicom.report.content import ReportContent
from cbir_node.dicom.report.objects import reissued_objects, report_objects
from cbir_node.dicom.volumes.arrival import stated_identity
from cbir_node.settings.peers import Peer
from testkit.programs import Orthanc, free_port, run, storescp
from testkit.sites import listening
from testkit.studies import altered, block, entries, pet_ct, write

GB_2312 = b"Wang^Wei=\x1b$)A" + "王".encode("gb2312") + b"^\x1b$)A" + "伟".encode("gb2312")
NOW = datetime(2025, 1, 1)
CYRILLIC = "Хохлова^Яна"


def element(tag, vr, value):
    value += b" " * (len(value) % 2)
    return struct.pack("<HH2sH", *tag, vr, len(value)) + value


def named(folder, character_set, name, images=None):
    """As bytes, so that pydicom's encoder has no part in it."""
    for path in write(folder, altered(images or block("CT", 5), PatientName="XX")).iterdir():
        declared = element((8, 5), b"CS", character_set) if character_set else b""
        content = path.read_bytes().replace(element((8, 5), b"CS", b"ISO_IR 192"), declared, 1)
        path.write_bytes(content.replace(element((16, 16), b"PN", b"XX"), element((16, 16), b"PN", name), 1))
    return folder


def identity_of(folder):
    return stated_identity(entries(folder)[0].instances[0])


def report_of(folder, **content):
    sources = entries(folder)
    made = report_objects(ReportContent(1, **content), identity_of(folder), sources, now=NOW)
    return [inflate(one.deflated) for one in made]


@pytest.mark.parametrize(
    ("character_set", "sent", "name"),
    [
        (b"\\ISO 2022 IR 58", GB_2312, "Wang^Wei=王^伟"),
        (b"ISO 2022 IR 58", GB_2312, "Wang^Wei=王^伟"),
        (b"ISO_IR 58", "王^伟".encode("gb2312"), "王^伟"),
        (b"\\ISO 2022 IR 149", "홍^길동".encode("euc_kr"), "홍^길동"),
        (b"GB18030", "王^伟".encode("gb18030"), "王^伟"),
        (None, "Voilà^Их".encode(), "Voilà^Их"),
        (b"WINDOWS-1251", CYRILLIC.encode("cp1251"), CYRILLIC),
        (b"ISO_IR 6", CYRILLIC.encode(), CYRILLIC),
    ],
)
def test_a_name_that_can_be_decoded_reads_rightly_and_goes_back_in_utf_8(character_set, sent, name, tmp_path):
    folder = named(tmp_path / "in", character_set, sent)
    assert entries(folder)[0].instances[0].patient.name == name
    for content in report_of(folder):
        (tmp_path / "made").write_bytes(content)
        assert f"[{name}]" in run("dcmdump", "+U8", "+P", "PatientName", tmp_path / "made").stdout


@pytest.mark.filterwarnings("ignore:.*(decode|encoding)")
@pytest.mark.parametrize("option", ["+xe", "+xi"])
@pytest.mark.parametrize(
    ("character_set", "sent"),
    [
        (None, CYRILLIC.encode("cp1251")),
        (None, "Müller^Jürgen".encode("latin-1")),
        (None, "山田^太郎".encode("shift_jis")),
        (b"RUSSIAN", CYRILLIC.encode("cp1251")),
        (b"ISO_IR 192", CYRILLIC.encode("cp1251")),
    ],
)
def test_any_other_goes_back_as_it_came_and_the_reports_text_stays_whole(
    character_set, sent, option, tmp_path
):
    files = report_of(named(tmp_path / "in", character_set, sent), notes=("Größe 大小",))
    with storescp(tmp_path / "pacs", port := free_port(), option) as received:
        assert list(client.store("CBIR", Peer(port=port), files)) == [None, None]
        (report,) = (one for one in received() if one.Modality == "SR")
    assert [sent in path.read_bytes() for path in (tmp_path / "pacs").iterdir()] == [True, True]
    assert report.get("SpecificCharacterSet", "").encode() == (character_set or b"")
    assert "Größe 大小" in [one.value for one in report.iterall()]


@pytest.mark.parametrize("is_copy", [True, False])
def test_a_revision_that_is_made_without_the_images_keeps_the_bytes_too(is_copy, tmp_path):
    folder = named(tmp_path, None, sent := CYRILLIC.encode("cp1251"))
    earlier = report_of(folder, notes=("大小",))
    made = reissued_objects(ReportContent(2), identity_of(folder), earlier, is_copy=is_copy, now=NOW)
    files = [inflate(one.deflated) for one in made]
    assert all(sent in file for file in files) and ("大小".encode() in files[0]) == is_copy


def test_orthanc_and_a_query_get_the_cyrillic_name_that_was_not_declared(bench, tmp_path):
    sent = CYRILLIC.encode("cp1251")
    folder = named(tmp_path / "in", None, sent, pet_ct(1))
    with listening(bench):
        bench.storescu(folder)
    bench.wait(1000)
    (files,) = bench.reports(pydicom.dcmread(folder / "0000").StudyInstanceUID)
    with Orthanc(tmp_path / "orthanc", bench.port, DefaultEncoding="Windows1251").running() as pacs:
        for content in ((folder / "0000").read_bytes(), *files):
            stored = pacs.call("/instances", content)["ID"]
            assert pacs.call(f"/instances/{stored}/simplified-tags")["PatientName"] == CYRILLIC
    with listening(bench):
        keys = ("-k", "QueryRetrieveLevel=STUDY", "-k", "PatientName")
        run("findscu", "-S", "-aet", "PACS", "-X", "-od", tmp_path, *keys, "127.0.0.1", bench.port)
    assert sent in (tmp_path / "rsp0001.dcm").read_bytes()
