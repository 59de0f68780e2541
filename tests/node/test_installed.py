"""The package as users get it: a wheel, installed outside the checkout."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from testkit.programs import free_port, run
from testkit.sites import kill_tree

ROOT = Path(__file__).parents[2]


@pytest.mark.long
def test_the_demo_runs_from_a_wheel_until_it_is_stopped(tmp_path):
    source, target, port = tmp_path / "source", tmp_path / "installed", free_port()
    for name in ("cbir_node", "workers"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        target,
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    shipped = {
        path.relative_to(source) for name in ("cbir_node", "workers") for path in (source / name).rglob("*")
    }
    assert not [path for path in shipped if not (target / path).exists()]

    environment = {
        **os.environ,
        "PYTHONPATH": str(target),
        "PYTHONUNBUFFERED": "1",
        "CBIR_NODE_LISTENER__PORT": str(port),
        "CBIR_NODE_WEB__PORT": str(free_port()),
        "CBIR_NODE_DATA_DIR": str(tmp_path / "real-index"),
    }
    demo = subprocess.Popen(
        [target / "bin" / "cbir-node", "demo"],
        stdout=subprocess.PIPE,
        text=True,
        cwd=tmp_path,
        env=environment,
    )
    try:
        shown = ""
        while "Ctrl-C" not in shown and (line := demo.stdout.readline()):
            shown += line
        assert shown.count(": reported") == 4 and "stage IIIA" in shown and "meningioma" in shown, shown
        assert shown.count("\n") <= 30, shown
        run("echoscu", "127.0.0.1", port)
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    finally:
        kill_tree(demo)
    assert list(target.rglob("*.nbi")), "the installed copy is the one that ran"
    assert not (tmp_path / "real-index").exists()
