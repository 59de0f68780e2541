"""What the release stored opens whole: its data_dir on both databases, and its backup."""

import json
import shutil
from pathlib import Path

import pydicom
import pytest

from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.services.admin import backup, forget
from cbir_node.services.admin.retrying import retry
from cbir_node.services.delivery.sending import deliver_due
from cbir_node.services.intake.do_not_fetch import is_forgotten
from cbir_node.services.learning.background_jobs import queue_redescribing
from cbir_node.services.search.records import status_records
from cbir_node.store.database import SQLITE_FILE
from cbir_node.store.queries import cases, corrections, models, verdicts
from testkit import release
from testkit.programs import storescp
from testkit.sites import Bench
from testkit.stored_cases import searchable_cases
from tests.web.support import client_of, listed_keys, log_in, record, text_of


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    release.run_python(release.FORMAT_1, Path(__file__).with_name("fill.py"), folder)
    return folder


@pytest.fixture(scope="module")
def held(filled):
    return json.loads((filled / "held.json").read_text())


def opened(filled, held, folder, source="data_dir", **settings):
    if source == "data_dir":
        shutil.copytree(filled / "site" / "data", folder / "data", symlinks=True)
    bench = Bench(folder, **settings)
    bench.time = held["time"]
    if source == "backup":
        backup.restore(bench.node, filled / "backup")
    elif settings.get("database__url"):
        release.run_command(release.FORMAT_1, "--config", bench.config, "move-to-postgresql")
    bench.client = client_of(bench.node)
    bench.client.headers["Authorization"] = f"Bearer {held['token']}"
    return bench


def holds(new, old):
    """Whether a JSON value has all that an older one had. More fields may have been added."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def labels_in(bench, number):
    return [one["label"] for one in bench.record(SyntheticStudy.numbered(number).uid)["findings"]]


@pytest.mark.parametrize("source", ["data_dir", "backup"])
def test_everything_is_there_under_the_same_keys(filled, held, tmp_path, database_url, source):
    bench = opened(filled, held, tmp_path, source, database__url=database_url)
    node, keys = bench.node, held["keys"]
    for new, old in zip(status_records(node), held["records"], strict=True):
        assert holds(new, old), old["accession"]

    with node.database.reading() as session:
        rows = {row.key: row for name in node.analyses for row in searchable_cases(session, name, 1)}
        judged = [one for name in node.analyses for one in verdicts.newest(session, name, 99)]
        logs = [[row.kind for row in corrections.log(session, number)] for number in (2, 3, 5)]
        assert {name: models.live(session, name, 1).version for name in held["models"]} == held["models"]
        assert is_forgotten(node, session, "1.2.3", SyntheticStudy.numbered(8).patient)
    # Two labels had slid: a nodule's onto a tumor, and a mass's onto a speck at its rim.
    slid = dict.fromkeys((*keys["4"], *keys["5"]))
    assert {key: row.label for key, row in rows.items()} == held["labels"] | slid
    assert (labels_in(bench, 1), labels_in(bench, 3)) == (["stage IIIA", None], ["malignant", "benign"])
    assert [(query.key, match.key, row.is_similar) for row, query, match in judged] == [
        (keys["1"][0], keys["2"][0], True),
        (keys["5"][0], keys["3"][1], False),
    ]
    assert logs == [["dismiss"], ["dismiss"], ["mark"]]
    assert keys["6"] == keys["7"] and rows[keys["6"][0]].label == "MCI"

    assert log_in(client_of(node), "maria").status_code == 303
    unplaced = text_of(bench.client.get("/admin")).partition("Unplaced labels and verdicts 2")[2]
    assert "ACC00005" in unplaced and "malignant" in unplaced and "reader: a match is not similar" in unplaced

    with storescp(tmp_path / "pacs", bench.pacs_port) as received:
        deliver_due(node)
        assert received()[0] == pydicom.dcmread(filled / "report.dcm")
    assert bench.record(SyntheticStudy.numbered(1).uid)["state"] == "reported"


def test_forgotten_patients_leave_no_byte_in_its_catalog(filled, held, tmp_path):
    def traces(number):
        study = SyntheticStudy.numbered(number)
        content = b"".join(path.read_bytes() for path in (tmp_path / "data").glob(f"{SQLITE_FILE}*"))
        words = study.patient.id, study.patient.name, study.accession, study.uid, *held["keys"][str(number)]
        return [word for word in words if word.encode() in content]

    node = opened(filled, held, tmp_path).node
    assert all(map(traces, range(1, 8)))
    for number in range(2, 7):  # the sixth patient has the seventh study too
        forget.forget(node, forget.find_target(node, SyntheticStudy.numbered(number).patient.id), "test")
    forget.wipe(node)
    assert [number for number in range(1, 8) if traces(number)] == [1]


def test_its_cases_are_shown_and_searched_and_new_studies_find_them(filled, held, tmp_path):
    bench = opened(filled, held, tmp_path, reports__send_to=None)  # so that `retry` analyzes
    queue_redescribing(bench.node)
    bench.wait()
    for number, keys in held["keys"].items():
        page = bench.client.get(f"/lookup?accession=ACC0000{number}")
        assert listed_keys(page), number
        assert len(bench.client.get(f"/api/cases/{keys[0]}/voxels").raise_for_status().content) > 1000

    retry(bench.node, "ACC00002")
    bench.wait()
    found = record(bench.client, accession="ACC00002", count=100)
    assert {"thorax", "nodule"} == {one["analysis"] for one in found["similar"]}
    assert {held["keys"]["1"][0], held["keys"]["3"][0]} <= {one["key"] for one in found["similar"]}
    assert "node" not in [one["kind"] for one in found["findings"]]  # it stays dismissed


def test_a_new_analysis_keeps_keys_and_labels_and_brings_a_retired_nodule_back(filled, held, tmp_path):
    bench = opened(filled, held, tmp_path, reports__send_to=None)  # so that `retry` analyzes
    for number in (1, 3, 4):
        retry(bench.node, f"ACC0000{number}")
    bench.wait()
    keys = {
        n: [one["key"] for one in record(bench.client, accession=f"ACC0000{n}")["retrieval"]] for n in "134"
    }
    assert (keys["1"][0], labels_in(bench, 1)[0]) == (held["keys"]["1"][0], "stage IIIA")
    assert (keys["3"], labels_in(bench, 3)) == (held["keys"]["3"], ["malignant", "benign"])
    assert held["nodule_key"] in keys["4"] and labels_in(bench, 4) == [None, None, "benign", None]

    bench.client.delete("/api/studies/3/corrections/2").raise_for_status()
    bench.wait()
    assert labels_in(bench, 3) == ["malignant", "benign", "indeterminate"]
    bench.client.delete("/api/unplaced/1").raise_for_status()
    assert "Unplaced labels and verdicts 1" in text_of(bench.client.get("/admin"))


def test_its_brains_are_searched_at_once_and_then_gain_their_z_scores(filled, held, tmp_path):
    bench = opened(filled, held, tmp_path)
    before = bench.client.get("/lookup?accession=ACC00006")
    queue_redescribing(bench.node)
    bench.wait()
    after = bench.client.get("/lookup?accession=ACC00006")
    assert listed_keys(before) and listed_keys(after)
    assert "z-score of uptake" not in before.text and "z-score of uptake" in after.text
    with bench.node.database.reading() as session:
        (row,) = cases.by_keys(session, held["keys"]["6"]).values()
        assert {"pet measures", "mr measures"} <= cases.descriptors(session, [row.id])[row.id].keys()
    assert row.label == "MCI" and bench.node.index.model("brain").version == held["models"]["brain"]
