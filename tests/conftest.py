import os
import shutil

import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import create_engine, text

from testkit import data
from testkit.programs import PATIENCE_S, postgresql
from testkit.sites import Bench, QuickBench, Site

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

_OFFLINE = (
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
_SLOW_FOLDERS = ("upgrade", "node", "browser", "web", "archive", "model")


def pytest_collection_modifyitems(items):
    """Run the slow folders first, so that no process is left alone with a long file at the end."""
    order = {name: place for place, name in enumerate(_SLOW_FOLDERS)}
    items.sort(key=lambda item: order.get(item.path.parent.name, len(order)))


@pytest.fixture(scope="session")
def real_data():
    """`real_data("petct-thorax")` is that data set's folder. The test skips where it is absent."""

    def folder(name):
        try:
            return data.real_data(name)
        except FileNotFoundError as error:
            pytest.skip(str(error))

    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip fails in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def cluster():
    with postgresql() as url:
        yield url


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def database_url(request):
    """Of an empty database of each kind."""
    if request.param == "SQLite":
        return None
    engine = create_engine(url := request.getfixturevalue("cluster"))
    with engine.begin() as connection:
        others = "FROM pg_stat_activity WHERE usename = 'cbir' AND pid <> pg_backend_pid()"
        connection.execute(text(f"SELECT pg_terminate_backend(pid) {others}"))
        connection.execute(text("DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
    engine.dispose()
    return url


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "bench", listener__quiet_seconds=20)


@pytest.fixture
def quick(tmp_path):
    return QuickBench(tmp_path / "quick", listener__quiet_seconds=20)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *_OFFLINE])


@pytest.fixture
def new_page(browser):
    """Opens a window on a site. A script's error, or a request to anywhere else, fails the test."""
    contexts, errors = [], []

    def new(site, width=1366, height=768):
        address, size = site.node.settings.web.address, {"width": width, "height": height}
        contexts.append(context := browser.new_context(base_url=address, viewport=size, locale="en-US"))
        context.set_default_timeout(1000 * PATIENCE_S)
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("request", lambda one: one.url.startswith((address, "data:")) or errors.append(one.url))
        context.on(
            "dialog", lambda one: one.accept() if one.type == "confirm" else errors.append(one.message)
        )
        page = context.new_page()
        page.refusals = []
        page.on("console", lambda message: message.type == "error" and page.refusals.append(message.text))
        return page

    yield new
    for context in contexts:
        context.close()
    assert not errors
