"""Many studies: through `index`, through more workers, and over a long run."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.speed.measuring import command, family, figure, heading, row, with_release
from benchmarks.speed.real_studies import STUDIES, copy_of
from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.net import client
from cbir_node.services.intake import cataloging
from cbir_node.services.runtime import broker
from cbir_node.services.search.records import state_counts
from cbir_node.settings.peers import Peer
from cbir_node.store.queries import studies
from testkit import programs
from testkit.sites import COMMAND, Bench, Site, kill_tree
from testkit.studies import altered, block, pet_ct


def indexing(folder: Path, repeats: int) -> Iterator[str]:
    """Time the whole command, with its start and its look through the folders."""
    yield heading("`index`, studies an hour", "cbir-node", "version 0.1.0", "ratio", "largest process, MB")
    count = 4 * repeats
    for study in STUDIES:
        copies = [copy_of(study, number, folder).paths[0].parent for number in range(count)]
        sites = with_release(folder / study, queue__workers=2)
        runs = [command(site, "index", *copies) for site in sites]
        assert state_counts(sites[0].node) == {"analyzed": count}
        now, before = (3600 * count / seconds for seconds, _ in runs)
        peaks = " and ".join(figure(peak_mb) for _, peak_mb in runs)
        yield row(f"{study}, {count} copies", figure(now), figure(before), f"{now / before:.2f}", peaks)
        shutil.rmtree(folder / study)


def scaling(folder: Path, repeats: int) -> Iterator[str]:
    """The queue is filled first, and the clock runs from the second result, when every worker is warm."""
    yield heading("`worker` processes on Redis and PostgreSQL", "synthetic PET-CTs an hour")
    for processes in (1, 2):
        with (
            programs.redis(programs.free_port()) as redis,
            programs.postgresql() as url,
            ExitStack() as stack,
        ):
            bench = Bench(folder / f"site-{processes}", queue__broker_url=redis, database__url=url)
            bench.time = time.time()
            for number in range(2 * processes + 3 * repeats * processes):
                bench.receive(pet_ct(number, number % 4))
            cataloging.queue_settled(bench.node)
            for _ in range(processes):
                worker = subprocess.Popen(
                    [COMMAND, "--config", bench.config, "worker"], stderr=subprocess.DEVNULL
                )
                stack.callback(kill_tree, worker)
                broker.ring(broker.celery_app(bench.node.settings))
            while set(state_counts(bench.node)) != {"analyzed"}:
                time.sleep(1)
            with bench.node.database.reading() as session:
                ends = sorted(study.changed_at for page in studies.newest(session) for study in page)
        del ends[: 2 * processes - 1]
        yield row(processes, figure(3600 * (len(ends) - 1) / (ends[-1] - ends[0])))


def endurance(folder: Path, _: int) -> Iterator[str]:
    """A thousand small studies, one in fifty of them eligible, through every process of a served node."""
    site = Site(folder / "site", listener__quiet_seconds=0)
    yield heading("after studies", "memory of all processes, MB", "open files", "threads")
    small, peer = block("CT", 5), Peer(port=site.port)
    with programs.storescp(folder / "pacs", site.pacs_port), site.serving() as process:
        for number in range(1, 1001):
            images = altered(small, StudyInstanceUID=f"1.2.{number}") if number % 50 else pet_ct(number)
            assert not any(client.store("PACS", peer, list(map(encoded, images))))
            if number in (100, 500, 1000):
                programs.until(
                    lambda done=number: (
                        state_counts(site.node) == {"not_eligible": done - done // 50, "reported": done // 50}
                    )
                )
                totals = np.sum(
                    [
                        (one.memory_info().rss / 1e6, one.num_fds(), one.num_threads())
                        for one in family(process.pid)
                    ],
                    axis=0,
                )
                yield row(f"{number:,}", *map(figure, totals))
