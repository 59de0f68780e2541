"""Backup, the move to PostgreSQL, metrics, logs and secrets."""

import errno
import json
import logging
import re
import threading
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from cbir_node.errors import Refused
from cbir_node.logs import configure_logging
from cbir_node.services.admin import backup
from cbir_node.services.admin.exporting import export
from cbir_node.services.intake.retention import purge_expired
from cbir_node.services.pipeline import analyze
from cbir_node.services.reader.lookup import similar_records
from cbir_node.settings import load_settings
from cbir_node.store.queries import cases, copying
from cbir_node.web.app import create_app
from testkit.programs import postgresql
from testkit.sites import Bench, QuickBench, listening
from testkit.studies import altered, block, pet_ct
from tests.archive.holdings import chest

DEPLOY = Path(__file__).parents[2] / "deploy"


def lists(site):
    return [similar_records(site.node, f"ACC0000{number}") for number in (1, 2, 3)]


def similar_studies(record):
    return sum(match["analysis"] == "thorax" for match in record["similar"])


def filled(bench):
    for number in (1, 2, 3):
        bench.analyze(pet_ct(number))
    assert all(similar_studies(record) == 2 for (record,) in lists(bench))
    return bench


def test_a_backup_under_load_restores_whole_and_moves_to_postgresql(bench, tmp_path):
    before, done = lists(filled(bench)), threading.Event()

    def churn():
        """Studies arrive, are found wanting and are purged, so files come and go under the backup."""
        for number in range(10**6):
            bench.analyze(altered(block("CT"), StudyInstanceUID=f"1.2.{number}", AccessionNumber=""))
            purge_expired(bench.node, before=bench.time)
            if done.is_set():
                return

    load = threading.Thread(target=churn)
    load.start()
    try:
        bench.cli("backup", tmp_path / "backup")
    finally:
        done.set()
        load.join()

    restored = Bench(tmp_path / "restored")
    restored.cli("restore", tmp_path / "backup")
    assert lists(restored) == before
    assert "not empty" in restored.cli("restore", tmp_path / "backup", status=1).stderr
    with restored.node.database.reading() as session:
        assert all(
            restored.node.working_sets.read(row.study_id, row.working_set)[1]
            for row in cases.involving(session, 1)
        )
    restored.node.database.close()
    with postgresql() as url:
        restored.configure(database__url=url)
        restored.cli("move-to-postgresql")
        assert lists(restored) == before and not list((restored.folder / "data").glob("*.sqlite*"))
        assert similar_studies(restored.analyze(pet_ct(4))) == 3
        assert backup.backup(restored.node, tmp_path / "again") > 0


def test_a_backup_that_was_cut_off_is_never_restored(bench, tmp_path):
    bench.receive(block("CT"))
    bench.node.spool.delete(bench.node.spool.names()[0])
    with pytest.raises(Refused, match="not whole"):
        backup.backup(bench.node, tmp_path / "backup")
    with pytest.raises(Refused, match="not a whole backup"):
        backup.restore(Bench(tmp_path / "restored").node, tmp_path / "backup")


def test_a_backup_whose_catalog_is_damaged_is_refused_and_the_node_stays_empty(quick, tmp_path):
    for number in (1, 2, 3):
        quick.analyze(chest(number))
    backup.backup(quick.node, tmp_path / "backup")
    catalog = tmp_path / "backup" / "catalog.sqlite"
    whole = catalog.read_bytes()
    page = whole.index(b"Both have a spot") // 4096 * 4096
    catalog.write_bytes(whole[:page] + bytes(4096) + whole[page + 4096 :])
    restored = QuickBench(tmp_path / "restored")
    with pytest.raises(Refused, match="damaged"):
        backup.restore(restored.node, tmp_path / "backup")
    catalog.write_bytes(whole)
    backup.restore(restored.node, tmp_path / "backup")
    assert lists(restored) == lists(quick)


def test_a_study_that_is_purged_while_the_catalog_is_copied_is_whole_in_the_backup(
    quick, tmp_path, monkeypatch
):
    write_catalog, copy_files = copying.write_catalog, backup._copy_files

    def arrive_after_the_files(*arguments):
        copy_files(*arguments)
        monkeypatch.setattr(backup, "_copy_files", copy_files)
        quick.analyze(chest(1))

    def purge_meanwhile(*arguments):
        assert purge_expired(quick.node, before=quick.time) == 1  # so the backup holds no lock
        write_catalog(*arguments)

    quick.configure(reports__send_to=None)
    with monkeypatch.context() as patch:
        monkeypatch.setattr(backup, "_copy_files", arrive_after_the_files)
        patch.setattr(copying, "write_catalog", purge_meanwhile)
        backup.backup(quick.node, tmp_path / "backup")
    restored = QuickBench(tmp_path / "restored")
    backup.restore(restored.node, tmp_path / "backup")
    assert not quick.node.spool.names() and export(restored.node, "ACC00001", tmp_path / "files") == 5


def test_metrics_and_readiness_name_no_patient_and_feed_the_example_alerts(bench):
    bench.analyze(pet_ct(1))
    bench.time += 60
    client = TestClient(create_app(bench.node))
    assert (client.get("/ready").status_code, client.get("/ready").json()["listener"]) == (503, False)
    with listening(bench):
        assert client.get("/ready").status_code == 200
    text = client.get("/metrics").text
    assert 'cbir_node_studies{state="analyzed"} 1' in text and "cbir_node_reports_oldest_seconds 60" in text
    assert not re.search("SYN0|ACC0|Phantom", text)
    assert all(
        f"\n{name}" in text for name in re.findall(r"cbir_node_\w+", (DEPLOY / "alerts.yaml").read_text())
    )


def test_json_logs_follow_a_study_by_its_log_id(bench, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    configure_logging("info", "json")
    record = bench.analyze(block("CT"))
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert [line["study"] for line in lines] == [record["log_id"]] * 2 and "SYN0" not in str(lines)


def test_a_secret_comes_from_its_file_and_is_never_printed(site, tmp_path, monkeypatch):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets" / "database.url").write_text(
        f"postgresql+psycopg://cbir:hunter2@127.0.0.1:{site.port}/x\n"
    )
    (tmp_path / "secrets" / "queue.broker_url").write_text(f"redis://:hunter2@127.0.0.1:{site.port}/0\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "secrets"))
    assert load_settings(DEPLOY / "compose.toml").database.url.get_secret_value().endswith("/x")
    result = site.cli("check", status=1)
    assert "database does not answer" in result.stderr and "broker does not answer" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


def test_a_full_disk_makes_a_study_wait_and_never_fails_it(bench, monkeypatch):
    def fill_up(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(analyze, "file_results", fill_up)
        record = bench.analyze(block("CT"))
        for _ in range(5):
            bench.wait(10)
    bench.wait(10)
    assert (record["state"], bench.record(record["study_uid"])["state"]) == ("queued", "not_eligible")


def test_a_study_past_the_limit_is_refused_quickly(bench, monkeypatch):
    monkeypatch.setattr(analyze, "MOST_INSTANCES", 10)
    assert "12 instances; the limit is 10" in bench.analyze(block("CT"))["reason"]
