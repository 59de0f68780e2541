"""Times the way from a reader's drag to its matches, in Chromium, on a served node with many lesions.

python -m benchmarks.lookup.drawing [--cases 100000] [--drags 10] [--folder DIR]
"""

import argparse
import shutil
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright

from cbir_node.demo.cohort import DemoStudy
from cbir_node.demo.phantoms.marked_head import marked_head
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid
from cbir_node.services.access import accounts
from cbir_node.services.access.audit import Actor
from cbir_node.web.server import serve_web
from testkit.large_index import add_copies, index_synthetic
from testkit.programs import is_open, until
from testkit.sites import Bench
from testkit.studies import images_of

_QUERY, _PASSWORD = 900, "only a benchmark"
_SHAPE = 100, 512, 512
_TIMES = """() => new Promise((resolve) => addEventListener("pointerup", ({ timeStamp }) => {
    const [old, times] = [document.querySelector(".own"), []];
    const isNew = () => document.querySelector(".own") !== old;
    const arePainted = () => !document.querySelector(".match .side.left:empty");
    const watch = () => {
        if (isNew() && (!times.length || arePainted())) times.push(performance.now() - timeStamp);
        times.length === 2 ? resolve(times) : requestAnimationFrame(watch);
    };
    watch();
}, { once: true }))"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--drags", type=int, default=10)
    parser.add_argument("--folder", type=Path, help="Where the index is kept for later runs.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        is_filled = (folder / "data").exists()
        bench, head = Bench(folder, reports__send_to=None), marked_head(9, "glioma")
        low_mm, high_mm = head.mr.grid.bounds_mm
        *across_mm, height_mm = high_mm - low_mm
        grid = Grid.axial(_SHAPE, np.array([height_mm, max(across_mm), max(across_mm)]) / _SHAPE, low_mm)
        if not is_filled:
            _fill(bench, options.cases)
            bench.analyze(images_of(_QUERY, MR=resample(head.mr, grid)))
        if options.drags:
            _report(_drags(bench, (grid.to_index(head.caliper_mm) + 0.5) / _SHAPE, options.drags))


def _fill(bench: Bench, count: int) -> None:
    heads = [marked_head(seed, kind) for seed, kind in enumerate(("glioma", "meningioma", "metastasis") * 2)]
    marked = [DemoStudy(lambda h=h: {"MR": h.mr}, None, lambda h=h: [h.caliper_mm]) for h in heads]
    index_synthetic(bench.node, marked)
    add_copies(bench.node, "lesion", count)
    accounts.add(bench.node, Actor("benchmark", ""), "reader", _PASSWORD)


def _drags(bench: Bench, ends: np.ndarray, count: int) -> list[list[float]]:
    """Drag across the tumor, a little differently each time. `ends` are shares of the series' size."""
    stop, rng = threading.Event(), np.random.default_rng(0)
    threading.Thread(target=serve_web, args=(bench.node, stop), daemon=True).start()
    until(lambda: is_open(bench.node.settings.web.port))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(
            base_url=bench.node.settings.web.address, viewport={"width": 1920, "height": 1080}
        )
        page.set_default_timeout(0)
        page.goto(f"/lookup?accession=ACC{_QUERY:05}")
        page.get_by_label("User").fill("reader")
        page.get_by_label("Password").fill(_PASSWORD)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Mark a lesion").click()
        page.locator("#series-screen .side.left", has_text="R").wait_for()
        page.get_by_role("slider", name="Slice").fill(str(int(ends[0, 0] * _SHAPE[0])))
        page.locator(".place", has_text=f"Slice {int(ends[0, 0] * _SHAPE[0]) + 1} ").wait_for()
        times = [_drag(page, ends[:, :0:-1] + rng.normal(0, 0.008, (2, 2))) for _ in range(count + 1)]
        assert page.locator(".match").count(), "The drawing found no similar case."
        print(page.locator(".outcomes span").first.text_content())
    stop.set()
    return times


def _drag(page: Page, shares: np.ndarray) -> list[float]:
    """Give the milliseconds to the list and to its pictures, and the CPU times."""
    box = page.locator("#series-screen").bounding_box()
    start, end = shares * box["width"] + (box["x"], box["y"])
    page.evaluate(f"void (window.times = ({_TIMES})())")
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.evaluate("new Promise(requestAnimationFrame)")
    began = _cpu_ms()
    page.mouse.up()
    return [*page.evaluate("window.times"), *(_cpu_ms() - began)]


def _cpu_ms() -> np.ndarray:
    """Give the CPU time of the node, which runs in this process, and of the browser."""
    browser = (one for one in psutil.Process().children(recursive=True) if "chrom" in one.name())
    return 1000 * np.array([time.process_time(), sum(sum(one.cpu_times()[:2]) for one in browser)])


def _report(times: list[list[float]]) -> None:
    print(f"{'from the end of the drag (ms)':36}{'median':>9}{'most':>9}{'first, while the node starts':>30}")
    titles = "to the outline and the matches", "to their pictures", "CPU of the node", "CPU of the browser"
    for title, (first, *later) in zip(titles, np.transpose(times), strict=True):
        print(f"{title:36}{np.median(later):9.0f}{max(later):9.0f}{first:30.0f}")


if __name__ == "__main__":
    main()
