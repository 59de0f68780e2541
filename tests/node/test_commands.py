"""The commands as people type them, and their messages for bad input."""

import json
import os
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest
from pydantic import BaseModel

from cbir_node.cli import caches
from cbir_node.errors import Refused
from cbir_node.settings import load_settings, with_analyses
from testkit.sites import COMMAND
from testkit.studies import altered, block, pet_ct, write

CONFIG = Path(__file__).parents[2] / "config"


def one_message(result, *words):
    assert len(result.stderr.strip().splitlines()) == 1 and all(word in result.stderr for word in words), (
        result.stderr
    )


def test_an_odd_study_gives_a_reason_or_only_its_readers_mark_and_nothing_is_stored(site, real_data):
    site.config.write_text('data_dir = "untouched"')
    records = site.json("analyze", real_data("odd-series"))
    assert sum(record["state"] == "not_eligible" and bool(record["reason"]) for record in records) == 4
    # The PET-CT of a limb has an RTSTRUCT that outlines its sarcoma.
    assert [one["name"] for record in records for one in record["findings"]] == ["marked lesion, limb"]
    assert not (site.folder / "untouched").exists()


def test_index_similar_status_and_export(site, tmp_path):
    site.configure(queue__workers=2)
    for number in (1, 2):
        write(tmp_path / "in" / str(number), pet_ct(number))
    write(
        tmp_path / "in" / "odd",
        altered(block("CT"), StudyInstanceUID="1.2", AccessionNumber=None, PatientID="[red]\x1b[2J"),
    )
    assert "3 studies" in site.cli("index", tmp_path / "in").stdout

    (record,) = site.json("similar", "acc00001")
    (match,) = (one for one in record["similar"] if one["analysis"] == "thorax")
    assert (
        record["state"] == "analyzed"
        and record["report"] is None
        and match["rank"] == 1
        and match["finding"] is None
    )
    shown = site.cli("similar", match["key"].lower().replace("-", " ")).stdout
    assert "patient SYN00002" in shown and "right lung" in shown
    table = site.cli("status").stdout
    assert "[red]?[2J" in table and "2 analyzed, 1 not_eligible" in table
    assert [one["study_uid"] for one in site.json("status", "--state", "not_eligible")] == ["1.2"]
    site.cli("export", "SYN00001", tmp_path / "out")
    assert sorted(path.read_bytes() for path in (tmp_path / "out").rglob("*.dcm")) == sorted(
        path.read_bytes() for path in (tmp_path / "in" / "1").iterdir()
    )
    one_message(site.cli("similar", "nobody", status=1), "No study")
    assert all(not path.stat().st_mode & 0o077 for path in (site.folder / "data" / "spool").iterdir())


def test_a_truncated_file_is_named_and_the_other_studies_are_still_indexed(site, tmp_path):
    write(tmp_path / "in" / "good", pet_ct(2))
    cut = write(tmp_path / "in" / "bad", block("CT")) / "0011"
    cut.write_bytes(cut.read_bytes()[:-100])
    result = site.cli("index", tmp_path / "in", "--json", status=1)
    one_message(result, str(cut), "truncated")
    bad, good = sorted(json.loads(result.stdout), key=lambda record: record["accession"])
    assert good["findings"] and bad["state"] == "not_eligible" and "cut short" in bad["reason"]


@pytest.mark.parametrize(
    ("name", "words"),
    [("notes.txt", "is not DICOM"), ("empty", "holds no DICOM"), ("absent", "does not exist")],
)
def test_a_path_without_dicom_gives_one_message(site, name, words):
    (site.folder / "notes.txt").write_text("Not an image.\n" * 50)
    (site.folder / "empty").mkdir()
    one_message(site.cli("convert", name, "out.nii.gz", status=1), name, words)


def test_a_port_in_use_gives_one_message(site):
    with socket.create_server(("127.0.0.1", site.port)):
        one_message(site.cli("serve", status=1), str(site.port), "in use")


def test_a_misspelt_setting_stops_the_start_and_is_named(site):
    site.config.write_text("[listener]\nquiet_secnds = 3\n")
    one_message(site.cli("serve", status=1), "listener.quiet_secnds", "quiet_seconds")
    site.cli("similar", status=2)


def test_check_names_what_fails(site):
    result = site.cli("check", status=1)
    one_message(result, "peer pacs", "cannot be reached")
    assert result.stdout.count(" ok ") >= 4


def test_a_worker_on_another_host_refuses_sqlite(site):
    (site.folder / "data" / "host").write_text("elsewhere")
    one_message(site.cli("worker", status=1), "one host", "PostgreSQL")


def test_kernels_are_kept_with_the_data_where_the_installation_and_the_home_are_read_only(
    tmp_path, monkeypatch
):
    (nowhere := tmp_path / "a file").touch()
    monkeypatch.setattr(caches, "PACKAGE", nowhere / "package")
    for home, expected in ((tmp_path, tmp_path / "own"), (nowhere, tmp_path / "data" / "cache")):
        monkeypatch.setenv("XDG_CACHE_HOME", str(home / "own"))
        caches.choose_cache(lambda: tmp_path / "data")
        assert os.environ["XDG_CACHE_HOME"] == str(expected) and expected.is_dir()


def test_the_environment_overrides_the_file(site):
    environment = {**os.environ, "CBIR_NODE_CONFIG": str(site.config), "CBIR_NODE_LISTENER__PORT": "4567"}
    assert (
        "port 4567"
        in subprocess.run([COMMAND, "check"], env=environment, capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize(
    ("text", "variable", "words"),
    [
        ("[listner]\nport = 1", None, "Unknown setting listner. Did you mean listener"),
        ("peers.pacs.aetitle = 'X'", None, "peers.pacs.aetitle. Did you mean ae_title"),
        ("reports.send_to = 'pacs'", None, r"no \[peers.pacs\]"),
        ("listener.port = 70000", None, "listener.port"),
        ("listener.port 1", None, "not valid UTF-8 TOML"),
        ("", "CBIR_NODE_LISTENER__PROT", "listener.prot"),
        ("", "CBIR_NODE_DATADIR", "CBIR_NODE_DATADIR"),
    ],
)
def test_bad_settings_are_named(text, variable, words, tmp_path, monkeypatch):
    (tmp_path / "file").write_text(text)
    if variable:
        monkeypatch.setenv(variable, "1")
    with pytest.raises(Refused, match=words):
        load_settings(tmp_path / "file")


@pytest.mark.parametrize("path", sorted(CONFIG.glob("*.toml")), ids=lambda path: path.name)
def test_the_example_files_load(path):
    assert load_settings(path).data_dir.is_absolute()


def keys_of(model, prefix=""):
    for name, field in model.model_fields.items():
        inner = (
            next(iter(getattr(field.annotation, "__args__", ())[1:2]), None)
            if name == "peers"
            else field.annotation
        )
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            yield from keys_of(inner, f"{prefix}{name}{'.pacs' if name == 'peers' else ''}.")
        else:
            yield prefix + name


def flattened(values, prefix=""):
    for name, value in values.items():
        is_section = isinstance(value, dict) and name not in (
            "synonyms",
            "issuers",
        )  # their keys are the site's own
        yield from flattened(value, f"{prefix}{name}.") if is_section else [prefix + name]


def test_the_annotated_file_explains_every_setting():
    """Its optional settings are commented out as `#key = value`."""
    lines = (CONFIG / "cbir-node.toml").read_text().splitlines()
    everything = "\n".join(line[1:] if line[:1] == "#" and line[1:2].strip() else line for line in lines)
    assert sorted(flattened(tomllib.loads(everything))) == sorted(keys_of(with_analyses()))
