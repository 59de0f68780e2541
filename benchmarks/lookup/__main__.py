"""Times the lookup page and the API of a served node, over HTTP on loopback.

python -m benchmarks.lookup [--cases 100000] [--only nodule|thorax|brain] [--release] [--folder DIR]
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import psutil

from benchmarks.lookup.browsing import PASSWORD, Browser
from benchmarks.speed.measuring import repeating, timed
from cbir_node.demo.phantoms.chest_lesions import Pattern
from cbir_node.demo.phantoms.chest_study import chest_study
from cbir_node.dicom.files.synthesis import SyntheticStudy
from testkit import release
from testkit.large_index import SHARES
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
_OPENING = "ten readers: page and all its images"
_IMPORTS = {
    "node": """
from cbir_node.demo.cohort import PRIORS
from cbir_node.services.access import accounts, audit
from testkit.large_index import DESCRIBED, add_copies, index_synthetic
from testkit.sites import Site
""",
    "release": """
from benchmarks.lookup.population import DESCRIBED, add_copies, index_synthetic
from cbir_node.phantoms.demo_cohort import PRIORS
from cbir_node.services import accounts, audit
from tests.support.sites import Site
""",
}
_FILL = f"""
import json, pathlib, sys

folder = pathlib.Path(sys.argv[1])
node = Site(folder, reports__send_to=None).node
index_synthetic(node, PRIORS[::3])
for number in range({_READERS + 1}):
    accounts.add(node, audit.Actor("benchmark", ""), f"reader{{number}}", "{PASSWORD}")
queries = {{name: add_copies(node, name, n)[:DESCRIBED] for name, n in json.loads(sys.argv[2]).items()}}
(folder / "queries.json").write_text(json.dumps(queries))
"""
"""Each version fills its own index."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--only", choices=SHARES, help="All cases of one analysis, instead of a mix.")
    parser.add_argument(
        "--requests", type=int, default=40, help="Of one reader, for each route and analysis."
    )
    parser.add_argument("--seconds", type=float, default=45, help="Of the run with ten readers.")
    parser.add_argument("--release", action="store_true", help="Then time version 0.1.0, and give the ratio.")
    parser.add_argument(
        "--gzip", action="store_true", help="Take no Zstandard, as on plain HTTP off loopback."
    )
    parser.add_argument("--folder", type=Path, help="Where the indexes are kept for later runs.")
    options = parser.parse_args()
    shares = {options.only: 1.0} if options.only else SHARES
    counts = {name: round(share * options.cases) for name, share in shares.items()}
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).resolve()
        sites = [_filled(folder / name, counts) for name in ("node", "release")[: 1 + options.release]]
        own_ms, *others = [_time(site, options) for site in sites]
    for other_ms in others:
        print(f"\n{_OPENING}, p95: {own_ms:.0f} ms against {other_ms:.0f} ms, {own_ms / other_ms:.2f}.")


def _filled(folder: Path, counts: dict[str, int]) -> Site:
    is_release = folder.name == "release"
    if not (folder / "queries.json").exists():
        arguments = "-c", _IMPORTS[folder.name] + _FILL, str(folder), json.dumps(counts)
        if is_release:
            release.run_python(release.FORMAT_1, *arguments)
        else:
            subprocess.run([sys.executable, *arguments], check=True)
    site = Site(folder, reports__send_to=None, archive__train_from_cases=10**9)  # or the worker would train
    site.environment = release.environment(release.FORMAT_1) if is_release else None
    return site


def _time(site: Site, options: argparse.Namespace) -> float:
    """Print a site's table, and return the 95th percentile of an opening, in milliseconds."""
    queries, own = json.loads((site.folder / "queries.json").read_text()), site.node.settings.web
    print(f"\n{site.folder.name:44}{'n':>5}{'median':>9}{'p95':>9}{'CPU':>9}  (ms)")
    with site.serving() as process:
        until(lambda: is_open(own.port))
        web = next(one for one in psutil.Process(process.pid).children() if one.cmdline()[-1] == "web")
        encodings = "gzip" if options.gzip else "gzip, zstd"
        alone, *ten = (Browser(own.address, f"reader{number}", encodings) for number in range(_READERS + 1))
        for accessions in queries.values():  # the index is loaded once, when the node starts
            alone.open(ROUTES["page, filtered"].format(accessions[-1]))
        if options.requests:
            _one_reader(alone, web, queries, options.requests)
        with _analyzing(site) as analyzed:
            times = _ten_readers(ten, [one for some in queries.values() for one in some], options.seconds)
        for title, some in times.items():
            _report(title, some)
        print(f"Studies analyzed meanwhile: {len(analyzed)}.")
        print(f"Memory of the web process: {web.memory_info().rss / 1e6:.0f} MB.")
    return 1000 * np.percentile(times[_OPENING], 95)


def _one_reader(browser: Browser, web: psutil.Process, queries: dict[str, list[str]], requests: int) -> None:
    def run(title: str, ask: Callable[[str], object], addresses: list[str]) -> None:
        before = sum(web.cpu_times()[:2])
        times = [timed(partial(ask, address)) for address in addresses]
        _report(title, times, sum(web.cpu_times()[:2]) - before)

    run("study list", browser.get, ["/"] * requests)
    for name, accessions in queries.items():
        for number, (route, address) in enumerate(ROUTES.items()):
            run(
                f"{name}: {route}",
                browser.get,
                [address.format(one) for one in accessions[number::4][:requests]],
            )
        pages = [ROUTES["page"].format(one) for one in accessions[3::4][:requests]]
        run(f"{name}: page and all its images", browser.open, pages)
    if stamp := re.search(r'data-stamp="(.*?)"', browser.get(pages[0]).text):
        ask = partial(browser.client.get, headers={"X-Refresh": stamp[1]})
        run("an open page asks whether it has changed", ask, pages[:1] * requests)


def _ten_readers(browsers: list[Browser], accessions: list[str], seconds: float) -> dict[str, list[float]]:
    times: dict[str, list[float]] = defaultdict(list)
    end = time.monotonic() + seconds

    def open_at_once(number: int) -> float:
        address = ROUTES["page"].format(accessions[-number * 17 % len(accessions)])
        return timed(partial(browsers[number % _READERS].get, address))

    def read(number: int) -> None:
        rng, browser = np.random.default_rng(number), browsers[number]
        while (
            time.sleep(min(rng.uniform(0, 2 * _PAUSE_S), max(end - time.monotonic(), 0)))
            or time.monotonic() < end
        ):
            page_s, all_s = browser.open(ROUTES["page"].format(rng.choice(accessions)))
            times["ten readers: page"].append(page_s)
            times[_OPENING].append(all_s)
            times["ten readers: API"].append(
                timed(partial(browser.get, ROUTES["API"].format(rng.choice(accessions))))
            )

    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(read, range(_READERS)))
        times["ten readers: page, all ten without a pause"] = list(
            pool.map(open_at_once, range(5 * _READERS))
        )
    return times


@contextmanager
def _analyzing(site: Site) -> Iterator[list[float]]:
    """Keeps the worker busy with PET-CTs that come by C-STORE. The first one warms it."""
    made = chest_study(1, Pattern("right", "lung", "same side"))

    def logged(what: str) -> int:
        return len(re.findall(rf"Study \d+ is {what}", site.log.read_text()))

    numbers = count(1000 + logged("arriving"))

    def send() -> None:
        number, before = next(numbers), logged("analyzed")
        with tempfile.TemporaryDirectory() as folder:
            volumes = {"CT": made.ct, "PT": made.pet}
            site.storescu(write_study(Path(folder), SyntheticStudy.numbered(number), volumes))
        until(lambda: logged("analyzed") > before)

    send()
    with repeating(send) as times_s:
        yield times_s


def _report(title: str, times_s: list[float], cpu_s: float | None = None) -> None:
    median, high = 1000 * np.percentile(times_s, [50, 95])
    cpu = "" if cpu_s is None else f"{1000 * cpu_s / len(times_s):9.0f}"
    print(f"{title:44}{len(times_s):5}{median:9.0f}{high:9.0f}{cpu}", flush=True)


if __name__ == "__main__":
    main()
