"""Does in a browser what a person does, with real key events and at a person's speed."""

import threading
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from cbir_node.web.server import serve_web
from testkit.programs import is_open, until
from tests.web.support import PASSWORD

KEY_MS = 120
OUTLINE_CENTER = """(canvas) => {
    const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let [x, y, count] = [0, 0, 0];
    for (let n = 0; n < data.length / 4; n++)
        if (data[4 * n] === 0 && data[4 * n + 2] === 255)
            [x, y, count] = [x + (n % width), y + n / width, count + 1];
    return [x / count / width, y / count / width];
}"""
_CUT_OFF = """() => {
    const pen = document.createElement("canvas").getContext("2d");
    const isCut = (one) => {
        if (!one.matches("select")) return one.clientWidth && one.scrollWidth > one.clientWidth + 1;
        pen.font = getComputedStyle(one).font;
        return pen.measureText(one.selectedOptions[0]?.text ?? "").width > one.clientWidth - 24;
    };
    const shown = [...document.querySelectorAll("html, .card, .card > :not(.screen), select, th, td, .chip")];
    const cut = shown.filter((one) => one.checkVisibility() && isCut(one));
    return cut.map((one) => one.outerHTML.slice(0, 120));
}"""


@contextmanager
def pages_of(site):
    """Serve a site's pages from this process, so that a test can turn its clock and stop them."""
    stop = threading.Event()
    thread = threading.Thread(target=serve_web, args=(site.node, stop))
    thread.start()
    try:
        until(lambda: is_open(site.node.settings.web.port), "the pages")
        yield
    finally:
        stop.set()
        thread.join()


def log_in(page, name="ana"):
    page.get_by_label("User").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Log out")).to_be_visible()
    page.wait_for_load_state()


def visit(page, address):
    page.goto(address)
    log_in(page)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key, delay=KEY_MS)


def type_into(field, text):
    field.click(position={"x": 14, "y": 14})
    field.page.keyboard.type(text, delay=KEY_MS)


def search(page, text):
    press(page, "/")
    page.keyboard.type(text, delay=KEY_MS / 3)
    with page.expect_navigation():
        press(page, "Enter")


def serious_faults(page):
    """List what axe finds of serious or critical faults of accessibility."""
    serious = (
        one for one in Axe().run(page).response["violations"] if one["impact"] in ("serious", "critical")
    )
    return [(page.url, one["id"], one["nodes"][0]["html"]) for one in serious]


def cut_off(page):
    """List the elements whose text does not fit them."""
    return page.evaluate(_CUT_OFF)
