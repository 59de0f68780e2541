"""Times the lookup page and the API of a served node, over HTTP on loopback.

python -m benchmarks.lookup [--cases 100000] [--only nodule|thorax|brain] [--release]
"""

import argparse
import html
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import httpx
import imagecodecs
import numpy as np
import psutil

from cbir_node.demo.cohort import PRIORS
from cbir_node.demo.phantoms.chest_lesions import Pattern
from cbir_node.demo.phantoms.chest_study import chest_study
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.services.access import accounts
from cbir_node.services.access.audit import Actor
from testkit import release
from testkit.large_index import DESCRIBED, SHARES, add_copies, index_synthetic
from testkit.programs import is_open, until
from testkit.sites import Site
from testkit.study_folders import write_study

ROUTES = {
    "page": "/lookup?accession={}",
    "page, filtered": "/lookup?accession={}&sex=F&min_age=60&max_age=62&since=2020-01-01&label=*",
    "API": "/api/studies?accession={}",
}
_READERS, _PAUSE_S = 10, 5.0
"""Each of the ten opens a study every five seconds, far more often than anyone reads."""
_ZSTD_START = bytes.fromhex("28b52ffd")
_OPENING = "ten readers: page and all its images"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--only", choices=SHARES, help="All cases of one analysis, instead of a mix.")
    parser.add_argument("--requests", type=int, default=40, help="For each route and analysis.")
    parser.add_argument("--seconds", type=float, default=30, help="Of the run with ten readers.")
    parser.add_argument("--release", action="store_true", help="Then time version 0.1.0, and give the ratio.")
    options = parser.parse_args()
    own_ms = _time_node(options)
    if options.release:
        released_ms = _time_release([one for one in sys.argv[1:] if one != "--release"])
        print(f"\n{_OPENING}, p95: {own_ms:.0f} ms against {released_ms:.0f} ms, {own_ms / released_ms:.2f}.")


def _time_release(arguments: list[str]) -> float:
    """Run the copy of this benchmark that version 0.1.0 has, and read its figure for an opening."""
    print("\nVersion 0.1.0", flush=True)
    printed = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.lookup", *arguments],
        cwd=release.checkout(release.FORMAT_1),
        env=release.environment(release.FORMAT_1),
        text=True,
    )
    print(printed, end="")
    return float(re.search(rf"^{_OPENING} .* (\d+)$", printed, re.MULTILINE)[1])


def _time_node(options: argparse.Namespace) -> float:
    """Print the table, and return the 95th percentile of an opening, in milliseconds."""
    shares = {options.only: 1.0} if options.only else SHARES
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), reports__send_to=None)
        index_synthetic(site.node, PRIORS[::3])
        queries = {
            name: add_copies(site.node, name, round(share * options.cases))[:DESCRIBED]
            for name, share in shares.items()
        }
        print(
            "Cases:", ", ".join(f"{round(share * options.cases):,} {name}" for name, share in shares.items())
        )
        with site.serving() as process:
            until(lambda: is_open(site.node.settings.web.port))
            web = next(one for one in psutil.Process(process.pid).children() if one.cmdline()[-1] == "web")
            print(f"{'':44}{'n':>5}{'median':>9}{'p95':>9}{'CPU':>9}  (ms)")
            _one_reader(site, web, queries, options.requests)
            with _analyzing(site, Path(folder) / "study") as analyzed:
                times = _ten_readers(site, [one for own in queries.values() for one in own], options.seconds)
            for title, own in times.items():
                _report(title, own, None)
            print(f"Studies analyzed meanwhile: {len(analyzed)}.")
            print(f"Memory of the web process: {web.memory_info().rss / 1e6:.0f} MB.")
    return 1000 * np.percentile(times[_OPENING], 95)


def _one_reader(site: Site, web: psutil.Process, queries: dict[str, list[str]], requests: int) -> None:
    client = _logged_in(site, "alone")
    for accessions in queries.values():  # the index is loaded once, when the node starts
        _timed(client, ROUTES["page, filtered"].format(accessions[-1]))
    runs = {"study list": ["/"] * requests}
    for name, accessions in queries.items():
        for number, (route, address) in enumerate(ROUTES.items()):
            runs[f"{name}: {route}"] = [address.format(one) for one in accessions[number::3][:requests]]
    for title, addresses in runs.items():
        before = sum(web.cpu_times()[:2])
        times = [_timed(client, address)[0] for address in addresses]
        _report(title, times, sum(web.cpu_times()[:2]) - before)
    address = runs[f"{name}: page"][0]
    stamp = {"X-Refresh": re.search(r'data-stamp="(.*?)"', client.get(address).text)[1]}
    before = sum(web.cpu_times()[:2])
    times = [client.get(address, headers=stamp).elapsed.total_seconds() for _ in range(requests)]
    _report("an open page asks whether it has changed", times, sum(web.cpu_times()[:2]) - before)


def _ten_readers(site: Site, accessions: list[str], seconds: float) -> dict[str, list[float]]:
    """Time ten readers at once. Each loads every image that the page names, one after the other."""
    clients = [_logged_in(site, f"reader{number}") for number in range(_READERS)]
    times: dict[str, list[float]] = defaultdict(list)
    end = time.monotonic() + seconds

    def open_at_once(number: int) -> float:
        return _timed(
            clients[number % _READERS], ROUTES["page"].format(accessions[-number * 17 % len(accessions)])
        )[0]

    def read(number: int) -> None:
        rng = np.random.default_rng(number)
        while time.sleep(rng.uniform(0, 2 * _PAUSE_S)) or time.monotonic() < end:
            took, page = _timed(clients[number], ROUTES["page"].format(rng.choice(accessions)))
            images = [
                _timed(clients[number], html.unescape(one))[0]
                for one in re.findall(r'"(/api/cases/\S+version=\S+)"', page.text)
            ]
            times["ten readers: page"].append(took)
            times[_OPENING].append(took + sum(images))
            times["ten readers: API"].append(
                _timed(clients[number], ROUTES["API"].format(rng.choice(accessions)))[0]
            )

    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(read, range(_READERS)))
        times["ten readers: page, all ten without a pause"] = list(
            pool.map(open_at_once, range(10 * _READERS))
        )
    return times


@contextmanager
def _analyzing(site: Site, folder: Path) -> Iterator[list[str]]:
    """Keeps the worker busy with PET-CTs that come by C-STORE. The first one warms it."""
    made, stop, done = chest_study(1, Pattern("right", "lung", "same side")), threading.Event(), []

    def send(number: int) -> str:
        study = SyntheticStudy.numbered(number)
        site.storescu(write_study(folder / str(number), study, {"CT": made.ct, "PT": made.pet}))
        return site.wait_for(study.uid, "analyzed")["study_uid"]

    def keep_sending() -> None:
        numbers = count(1001)
        while not stop.is_set():
            done.append(send(next(numbers)))

    send(1000)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(keep_sending)
        try:
            yield done
        finally:
            stop.set()
        sending.result()


def _logged_in(site: Site, name: str) -> httpx.Client:
    accounts.add(site.node, Actor("benchmark", ""), name, "only a benchmark")
    client = httpx.Client(base_url=site.node.settings.web.address, timeout=300, trust_env=False)
    client.headers["Accept-Encoding"] = "gzip, zstd"  # as a browser does
    token = re.search(r'"csrf_token" value="(.*?)"', client.get("/login").text)[1]
    client.post("/login", data={"username": name, "password": "only a benchmark", "csrf_token": token})
    return client


def _timed(client: httpx.Client, address: str) -> tuple[float, httpx.Response]:
    start = time.perf_counter()
    answer = client.get(address).raise_for_status()
    if answer.headers.get("Content-Encoding") == "zstd" and answer.content.startswith(_ZSTD_START):
        imagecodecs.zstd_decode(answer.content)  # httpx does that only with a further package
    took = time.perf_counter() - start
    if "accession=" in address and "sex=" not in address:
        assert "explanation" in answer.text, "A lookup found no similar case."
    return took, answer


def _report(title: str, times_s: list[float], cpu_s: float | None) -> None:
    median, high = 1000 * np.percentile(times_s, [50, 95])
    cpu = "" if cpu_s is None else f"{1000 * cpu_s / len(times_s):9.0f}"
    print(f"{title:44}{len(times_s):5}{median:9.0f}{high:9.0f}{cpu}", flush=True)


if __name__ == "__main__":
    main()
