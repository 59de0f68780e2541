"""Searching by a drawn lesion, and keeping it."""

import re
import shutil
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

from cbir_node.demo.cohort import DemoStudy
from cbir_node.demo.phantoms.marked_head import marked_head
from cbir_node.dicom.files.synthesis import SyntheticStudy, synthesize
from cbir_node.imaging.volume import Grid, Volume
from cbir_node.services.intake.retention import purge_expired
from cbir_node.services.reader import series
from cbir_node.services.reader.brush import Sweep, brushed
from cbir_node.store.tables.base import Row
from testkit.large_index import index_synthetic
from testkit.sites import Bench, Site
from testkit.studies import altered, images_of
from tests.web.support import audit_rows, client_of, listed_keys, record, text_of, unpacked

INDEXED = [marked_head(seed, "glioma") for seed in (1, 2, 3)]
HEAD = marked_head(9, "glioma")
DRAG = {"stroke_mm": HEAD.caliper_mm.tolist()}


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("heads"))
    index_synthetic(
        site.node, [DemoStudy(lambda h=h: {"MR": h.mr}, None, lambda h=h: [h.caliper_mm]) for h in INDEXED]
    )
    site.node.database.close()
    return site.node.settings.data_dir


@pytest.fixture
def bench(heads, tmp_path):
    """A bench with three marked heads. Study 4 is an unmarked one, which no analysis takes."""
    shutil.copytree(heads, tmp_path / "data")
    bench = Bench(tmp_path)
    assert bench.analyze(images_of(4, MR=HEAD.mr))["state"] == "not_eligible"
    return bench


@pytest.fixture
def client(bench):
    return client_of(bench.node, "ana")


def drawn(client, drawing, study=4):
    """Give the keys of a drawing's matches, and the centers of its voxels."""
    answer = client.post(f"/api/studies/{study}/search", json=drawing).raise_for_status().json()
    scene, volumes = unpacked(b64decode(answer["voxels"]))
    mask = volumes[scene["closeups"]["1"]["outline"]["volume"]]
    return re.findall(r'id="case-(.*?)"', answer["page"]), mask.grid.to_patient(np.argwhere(mask.values))


def stored(node):
    with node.database.reading() as session:
        tables = (table for table in Row.metadata.sorted_tables if table.name != "audit")
        rows = {table.name: session.scalar(select(func.count()).select_from(table)) for table in tables}
    return rows, {path for path in node.settings.data_dir.rglob("*") if "sqlite" not in path.name}


def test_a_drawing_is_audited_and_stores_nothing_until_it_is_kept(bench, client):
    assert "Mark a lesion" in text_of(client.get("/lookup?accession=ACC00004"))
    before = stored(bench.node)
    client.get("/mark/4").raise_for_status()
    keys, points_mm = drawn(client, DRAG)
    bench.wait(1000)
    assert len(keys) == 3 and stored(bench.node) == before
    assert np.linalg.norm(points_mm.mean(axis=0) - HEAD.caliper_mm.mean(axis=0)) < 6
    looks = audit_rows(bench.node, "action", "accession", actor="ana")
    assert {("searched by a drawing", "ACC00004"), ("saw it as a match", "ACC00002")} <= set(looks)

    kept = client.post("/api/studies/4/corrections", json={"kind": "outline", "drawing": DRAG})
    bench.wait()
    own, page = record(client, accession="ACC00004"), client.get("/lookup?accession=ACC00004")
    assert listed_keys(page) == keys and own["report"]["revision"] == 1
    assert "Outlined a lesion" in text_of(page) and "gave no finding" not in text_of(page)

    client.delete(f"/api/studies/4/corrections/{kept.json()['id']}").raise_for_status()
    bench.wait()
    assert not record(client, accession="ACC00004")["findings"]


def test_a_kept_lesion_takes_the_labels_of_its_part_of_the_body(bench, client):
    bench.analyze(altered(images_of(5, MR=HEAD.mr), BodyPartExamined="HEAD"))
    client.post("/api/studies/5/corrections", json={"kind": "outline", "drawing": DRAG}).raise_for_status()
    bench.wait()
    offered = text_of(client.get("/lookup?accession=ACC00005"))
    assert "meningioma" in offered and "fibroadenoma" not in offered
    address = f"/api/cases/{record(client, accession='ACC00005')['retrieval'][0]['key']}/label"
    assert [client.put(address, json={"label": one}).status_code for one in ("fibroadenoma", "glioma")] == [
        409,
        204,
    ]


def test_neither_the_patients_other_study_nor_a_copy_of_the_scan_is_a_match(bench, client):
    first, second, third = (record(client, accession=f"ACC0000{n}")["retrieval"][0]["key"] for n in (1, 2, 3))
    bench.analyze(
        images_of(
            replace(SyntheticStudy.numbered(1), accession="LATER"),
            MR=HEAD.mr.with_values(HEAD.mr.values + 50),
        )
    )
    assert set(drawn(client, DRAG, study=5)[0]) == {second, third}
    bench.analyze(list(synthesize(SyntheticStudy.numbered(6), "MR", INDEXED[1].mr)))
    assert set(drawn(client, {"stroke_mm": INDEXED[1].caliper_mm.tolist()}, study=6)[0]) == {first, third}


def test_of_a_long_series_only_the_part_around_the_stroke_is_decoded(bench, client, monkeypatch):
    slices, rows, columns = HEAD.mr.values.shape
    flat = DRAG | {"flat": True}
    whole_mm = drawn(client, flat)[1]
    monkeypatch.setattr("cbir_node.domain.study._MOST_SLAB_VOXELS", 4 * rows * columns)
    opened = series.open_series(bench.node, 4)
    for index in range(slices):
        part = opened.image_around(index)
        assert len(part.values) == 4 < slices and part.grid.holds(
            opened.series.grid.to_patient((index, 0, 0))
        )
    assert np.allclose(drawn(client, flat)[1], whole_mm)


def test_a_bad_drawing_is_refused_with_its_cause(bench, client):
    def refusal(**changes):
        answer = client.post("/api/studies/4/search", json=DRAG | changes)
        return answer.status_code, answer.json()["detail"]

    middle_mm = HEAD.caliper_mm.mean(axis=0).tolist()
    everything = {"path_mm": [middle_mm], "radius_mm": 50, "erases": True}
    assert refusal(stroke_mm=[[0, 0, 1e9]]) == (409, "The mark lies outside the images.")
    assert refusal(sweeps=[everything | {"path_mm": [[1e300, 0, 0]]}])[0] == 409
    assert refusal(flat=True, sweeps=[everything]) == (409, "Nothing would be left of the outline.")
    assert refusal(series_uid="1.2.3") == (404, "The study has no such CT or MR series.")
    assert refusal(stroke_mm=[])[0] == 422
    assert client.post("/api/studies/4/corrections", json={"kind": "outline"}).status_code == 422
    assert client.post("/api/studies/4/search", json=DRAG, headers={"X-CSRF-Token": ""}).status_code == 403
    purge_expired(bench.node, before=bench.time + 1e9)
    assert "no longer retained" in refusal()[1]


_INDEX = st.tuples(st.integers(0, 5), st.integers(0, 19), st.integers(0, 29))


@given(st.lists(st.tuples(_INDEX, st.sampled_from([0.5, 2.2, 4.3]), st.booleans()), min_size=1, max_size=5))
def test_the_brush_changes_the_voxels_within_its_radius_on_its_slice(dabs):
    grid = Grid.axial((6, 20, 30), (5, 1.3, 0.7), (-3, 8, 100))
    image = Volume(np.zeros(grid.shape, bool), grid.index_to_patient_mm[[2, 0, 1, 3]])
    wanted = np.zeros(grid.shape, bool)
    wanted[box := np.s_[2:5, 5:12, 8:20]] = True
    mask = image.with_values(wanted.copy()).cropped(box)
    points_mm = image.grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
    for index, radius_mm, erases in dabs:
        near = np.linalg.norm(points_mm[index[0]] - points_mm[index], axis=-1) <= radius_mm
        wanted[index[0]][near] = not erases
    made = brushed(image, mask, [Sweep([points_mm[index]], *rest) for index, *rest in dabs])
    assert np.allclose(made.grid.to_patient(np.argwhere(made.values)), points_mm[wanted])
