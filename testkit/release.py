"""The code of an earlier release, taken from the repository's history and run in a process of its own."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from testkit.data import CACHE
from testkit.programs import program

FORMAT_1 = "b91193c"
"""The commit that wrote stored format 1."""


def checkout(commit):
    """Unpack a commit into the cache, where its compiled kernels last too."""
    folder = CACHE / f"release-{commit}"
    if not folder.exists():
        command = [program("git"), "-C", Path(__file__).parents[1], "archive", commit]
        archive = subprocess.run(command, capture_output=True)
        if archive.returncode:
            pytest.skip(f"the repository's history does not have commit {commit}")
        CACHE.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=CACHE) as scratch,
            tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar,
        ):
            tar.extractall(Path(scratch, commit), filter="data")
            Path(scratch, commit).rename(folder)
    return folder


def environment(commit):
    """Give the environment in which that commit's packages take the place of today's."""
    return os.environ | {"PYTHONPATH": str(checkout(commit))}


def run_python(commit, *arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=checkout(commit), env=environment(commit)
    )
    assert done.returncode == 0, done.stdout + done.stderr


def run_command(commit, *arguments):
    run_python(commit, "-c", "from cbir_node.cli.main import run; run()", *arguments)
