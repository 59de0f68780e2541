"""Clocks, peak memory and Markdown tables."""

import ctypes
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

from testkit import release
from testkit.sites import COMMAND, Site

Work = Callable[[], object]

_WATCHER = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""
"""A child of this large process would inherit its peak memory, so a small one starts the command."""


def with_release(folder: Path, **settings: object) -> tuple[Site, Site]:
    """Make a site of today's node, and one with the same settings for version 0.1.0."""
    own, released = Site(folder / "node", **settings), Site(folder / "release", **settings)
    shutil.rmtree(released.node.settings.data_dir)
    released.environment = release.environment(release.FORMAT_1)
    return own, released


def heading(*titles: str) -> str:
    return f"{row(*titles)}\n|{'---|' * len(titles)}"


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def figure(value: float) -> str:
    """To three digits, or whole."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    return f"{figure(statistics.median(values))} ({figure(min(values))} to {figure(max(values))})"


def ratio(first: Sequence[float], second: Sequence[float], digits: int = 1) -> str:
    return f"{statistics.median(first) / statistics.median(second):.{digits}f}"


def timed(work: Work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@contextmanager
def repeating(work: Work, pause_s: float = 0) -> Iterator[list[float]]:
    """Do something again and again in a thread, and collect how long it took each time."""
    times_s, done = list[float](), threading.Event()

    def repeat() -> None:
        while not done.wait(pause_s):
            times_s.append(timed(work))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield times_s
        finally:
            done.set()
            running.result()


def versus(title: str, peer: str) -> str:
    return heading(f"{title}, ms", "cbir-node", peer, "times as fast", "added memory, MB")


def side_by_side(name: str, ours: Work, theirs: Work, repeats: int, per: int = 1) -> str:
    """A row under `versus`. Each side runs once untimed, and then they take turns."""
    added_mb = [_added_mb(work) for work in (ours, theirs)]
    own, other = zip(
        *([1000 * timed(work) / per for work in (ours, theirs)] for _ in range(repeats)), strict=True
    )
    return row(name, spread(own), spread(other), ratio(other, own), "{:.0f} and {:.0f}".format(*added_mb))


def command(site: Site, *arguments: object) -> tuple[float, float]:
    """Seconds, and the peak megabytes of its largest process."""
    line = [sys.executable, "-c", _WATCHER, COMMAND, "--config", site.config, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=site.environment)
    assert done.returncode == 0, done.stderr
    seconds, kilobytes = map(float, done.stdout.split())
    return seconds, kilobytes / 1000


def family(pid: int) -> list[psutil.Process]:
    return psutil.Process(pid).children(recursive=True)


def peaks_mb(processes: Sequence[psutil.Process], *, reset: bool = False) -> list[float]:
    """Read each process's peak memory. With `reset`, the next peak is counted from what it holds now."""
    peaks = [_status_mb(process.pid, "VmHWM") for process in processes]
    for process in processes if reset else ():
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return peaks


def _added_mb(work: Work) -> float:
    """How far the peak rises above what the process holds already, compiled code included."""
    work()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_mb(os.getpid(), "VmRSS")
    work()
    return max(0, _status_mb(os.getpid(), "VmHWM") - before)


def _status_mb(pid: int, name: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1000
