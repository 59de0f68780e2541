"""Every command, page, API route and DICOM service, on an index of 100 cases and of 100,000."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import httpx

from benchmarks.speed.measuring import command, figure, heading, row, timed
from benchmarks.speed.reports import between_pacs
from cbir_node.demo.cohort import PRIORS
from cbir_node.services.access import accounts
from cbir_node.services.access.audit import Actor
from cbir_node.services.admin.indexing import index_study
from testkit import programs
from testkit.large_index import SHARES, add_copies, index_synthetic
from testkit.sites import Site
from testkit.studies import images_of, pet_ct, write

_SIZES = (100, 100_000)
_PAGES = (
    *("/", "/?label=benign&order=oldest", "/lookup?accession=ACC01000", "/lookup?q=copy", "/mark/{id}"),
    *("/history/{key}", "/review", "/admin", "/session", "/health", "/ready", "/metrics"),
)
_ROUTES = (
    *("studies", "studies?accession=ACC01000", "studies/{id}/slices/9", "findings.csv?sent=true"),
    *("cases/{key}/voxels", "cases/{key}/pictures/0", "cases/{key}/history", "conflicts", "audit"),
)

Timings = Iterator[tuple[str, str]]


def interfaces(folder: Path, repeats: int) -> Iterator[str]:
    columns = []
    for size in _SIZES:
        site = Site(folder / str(size), listener__quiet_seconds=0)
        index_synthetic(site.node, PRIORS[::3])
        for name, share in SHARES.items():
            add_copies(site.node, name, round(share * size))
        index_study(
            site.node, sorted(write(site.folder / "ct", images_of(999, **PRIORS[8].draw())).iterdir())
        )
        timings = (_served(site, repeats), _commands(site, repeats))
        columns.append({name: cell for part in timings for name, cell in part})
    yield heading("ms, and a command's peak MB", *(f"{size:,} cases" for size in _SIZES))
    for name in columns[0]:
        yield row(name, *(column[name] for column in columns))


def _study(site: Site, number: int) -> Path:
    return write(site.folder / f"study-{number}", pet_ct(number))


def _median_ms(work: Callable[[], object], repeats: int) -> str:
    return figure(1000 * statistics.median(timed(work) for _ in range(repeats)))


def _served(site: Site, repeats: int) -> Timings:
    def start() -> None:
        with site.serving():
            programs.run("echoscu", "127.0.0.1", site.port)

    yield "`serve`, to its first C-ECHO", _median_ms(start, repeats)
    with between_pacs(site) as (_, report):
        studies = (sorted(_study(site, 1000 + number).iterdir()) for number in range(repeats + 1))
        first, *warm = (1000 * sum(report(paths)) for paths in studies)
        yield "C-STORE of a synthetic PET-CT, to its report", figure(statistics.median(warm))
        yield "the same, the first after a start", figure(first)
        yield from _dicom(site, repeats)
        yield from _web(site, repeats)
        yield "`check`", _commanded(site, repeats, lambda: ["check"])


def _dicom(site: Site, repeats: int) -> Timings:
    keys = ("-S", "-k", "QueryRetrieveLevel=STUDY", "-k")
    requests = {
        "C-ECHO": ("echoscu",),
        "C-FIND by accession": ("findscu", *keys, "AccessionNumber=ACC01000"),
        "C-FIND by a name's start": ("findscu", *keys, "PatientName=Synth*"),
        "C-GET": ("getscu", "-od", site.folder, *keys, "AccessionNumber=ACC01000"),
        "C-MOVE": ("movescu", "-aem", "PACS", *keys, "AccessionNumber=ACC01000"),
    }
    for name, request in requests.items():
        ask = partial(programs.run, *request, "-aet", "PACS", "-aec", "CBIR", "127.0.0.1", site.port)
        yield name, _median_ms(ask, repeats)


def _web(site: Site, repeats: int) -> Timings:
    accounts.add(site.node, actor := Actor("benchmark", ""), "program", None, is_administrator=True)
    headers = {"Authorization": f"Bearer {accounts.new_token(site.node, actor, 'program', 1)}"}
    client = httpx.Client(
        base_url=site.node.settings.web.address, headers=headers, timeout=300, trust_env=False
    )

    def ask(request: str, body: object = None) -> httpx.Response:
        method, _, address = request.rpartition(" ")
        return client.request(method or "GET", address, json=body).raise_for_status()

    (record,), (chest,) = (ask(f"/api/studies?accession={one}").json() for one in ("ACC01000", "ACC00999"))
    names = {
        "key": record["retrieval"][0]["key"],
        "match": record["similar"][0]["key"],
        "id": chest["log_id"],
    }
    requests: dict[str, object] = dict.fromkeys((*_PAGES, *(f"/api/{route}" for route in _ROUTES)))
    requests |= {
        "POST /api/studies/{id}/search": {"stroke_mm": [chest["findings"][0]["center_mm"]]},
        "PUT /api/cases/{key}/label": {"label": "benign"},
        "PUT /api/cases/{key}/feedback/{match}": {"similar": True},
        "POST /api/studies/{id}/corrections": {
            "kind": "dismiss",
            "center_mm": chest["findings"][0]["center_mm"],
        },
        "POST /api/studies/{id}/retry": None,
    }
    for request, body in requests.items():
        work = partial(ask, request.format(**names), body)
        yield f"`{request.partition('=')[0]}`", _median_ms(work, 1 if "POST" in request else 3 * repeats)
    site.wait_for(chest["study_uid"], "analyzed")


def _commanded(site: Site, repeats: int, arguments: Callable[[], list[object]]) -> str:
    seconds, megabytes = zip(*(command(site, *arguments()) for _ in range(repeats)), strict=True)
    return f"{figure(1000 * statistics.median(seconds))}; {max(megabytes):.0f} MB"


def _commands(site: Site, repeats: int) -> Timings:
    numbers, folder = count(2000), site.folder
    quick: dict[str, Callable[[], list[object]]] = {
        "`--help`": lambda: ["--help"],
        "`status`": lambda: ["status"],
        "`similar`": lambda: ["similar", "ACC01000"],
        "`index` of one study": lambda: ["index", _study(site, next(numbers))],
        "`export`": lambda: ["export", "ACC01000", folder / "export"],
        "`retry`": lambda: ["retry"],
        "`users list`": lambda: ["users", "list"],
        "`audit`": lambda: ["audit"],
    }
    for name, arguments in quick.items():
        yield name, _commanded(site, repeats, arguments)
    yield "`status --json`, of every study", _commanded(site, 1, lambda: ["status", "--json"])
