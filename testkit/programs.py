"""Outside programs, started on loopback and stopped by their own process id."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pydicom
import pytest

PATIENCE_S = 240
"""Only a failing test waits this long. It allows for compiling on a busy machine."""


def program(name):
    """pynetdicom installs scripts under DCMTK's names, so a Python script never counts."""
    servers = [*sorted(Path("/usr/lib/postgresql").glob("*/bin")), "/usr/sbin"]
    for folder in [*os.get_exec_path(), *map(str, servers)]:
        found = shutil.which(name, path=folder)
        if found and Path(folder) != Path(sys.executable).parent and not _is_script(found):
            return found
    pytest.skip(f"{name} is not installed")


def _is_script(path):
    with Path(path).open("rb") as file:
        return file.read(2) == b"#!"


def run(name, *arguments, check=True):
    environment = {**os.environ, "TCP_NODELAY": "1"}
    command = [program(name), *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment, timeout=PATIENCE_S
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


_ports = iter(range(10_000 + os.getpid() % 40 * 500, 32_000))


def free_port():
    """Below the range from which outgoing connections take theirs, and apart for each test process."""
    for port in _ports:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise AssertionError("no free port")


def until(condition, what="the condition", explain=lambda: ""):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}.\n{explain()}"
        time.sleep(0.05)
    return result


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(command, port, **options):
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    try:
        until(lambda: process.poll() is not None or is_open(port), command[0])
        assert process.poll() is None, f"{command[0]} did not start"
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def storescp(folder, port, *options):
    """Every object gets a file of its own, so that one sent twice shows."""
    folder.mkdir(exist_ok=True)
    with server([program("storescp"), "-aet", "PACS", "+uf", "-od", folder, *options, port], port):
        yield lambda: [pydicom.dcmread(path) for path in sorted(folder.iterdir(), key=os.path.getmtime)]


@contextmanager
def redis(port):
    with server([program("redis-server"), "--port", port, "--bind", "127.0.0.1", "--save", ""], port):
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def postgresql_cluster():
    """Yields its URL, and a context in which it runs. That ends like a crash, and may be entered again."""
    user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    initdb, port = program("initdb"), free_port()

    @contextmanager
    def running():
        command = [program("postgres"), "-D", folder, "-p", port, "-h", "127.0.0.1", "-k", folder, "-F"]
        with server(command, port, cwd=folder, **user) as process:
            try:
                until(lambda: run("pg_isready", "-h", "127.0.0.1", "-p", port, check=False).returncode == 0)
                yield
            finally:
                process.send_signal(signal.SIGQUIT)
                process.wait()

    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)
        setup = [initdb, "-D", folder, "-U", "cbir", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, cwd=folder, **user)
        yield f"postgresql+psycopg://cbir@127.0.0.1:{port}/postgres", running


@contextmanager
def postgresql():
    with postgresql_cluster() as (url, running), running():
        yield url


class Orthanc:
    def __init__(self, folder, node_port, **options):
        self.port, self.http_port = free_port(), free_port()
        folder.mkdir(exist_ok=True)
        self._config = folder / "orthanc.json"
        config = {
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "SyncStorageArea": False,
            "DicomModalities": {"cbir": ["CBIR", "127.0.0.1", node_port]},
        }
        self._config.write_text(json.dumps(config | options))

    @contextmanager
    def running(self):
        with server(
            [program("Orthanc"), self._config], self.http_port, env={**os.environ, "TCP_NODELAY": "1"}
        ):
            until(lambda: is_open(self.port))
            yield self

    def call(self, path, body=None, method=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{self.http_port}{path}", data, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.read() if path.endswith("/file") else json.load(answer)


def assert_valid(path):
    """By dicom3tools and DCMTK, so that pydicom never marks its own work. Returns DCMTK's rendering."""
    verdict = run("dciodvfy", path, check=False)
    errors = [line for line in (verdict.stdout + verdict.stderr).splitlines() if "Error" in line]
    assert not errors, errors
    if pydicom.dcmread(path).Modality != "SR":
        return run("dcmdump", path).stdout
    dump = run("dsrdump", "+Pl", "+Pc", path)
    assert "E:" not in dump.stderr, dump.stderr
    return dump.stdout
