"""A reader's way through a served node, in Chromium."""

import math
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from cbir_node.demo.phantoms.brain import Deficit, synthetic_head
from cbir_node.demo.phantoms.nodule_shapes import Design
from cbir_node.demo.phantoms.nodule_study import nodule_study
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.domain.patient import Patient
from cbir_node.services.access import accounts
from cbir_node.store.queries import verdicts
from testkit.programs import is_open, until
from testkit.sites import Site
from testkit.studies import images_of, pet_ct, write
from testkit.visits import visit
from tests.web.browser.people import OUTLINE_CENTER, cut_off, log_in, serious_faults
from tests.web.support import OPERATOR, PASSWORD

_PICTURES = "[...document.querySelectorAll('.screen canvas')].map((canvas) => canvas.toDataURL())"


@pytest.fixture(scope="module")
def site(stock, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    shutil.copytree(stock[0], folder / "data", symlinks=True)
    site = Site(folder, reports__send_to=None)
    accounts.add(site.node, OPERATOR, "ana", PASSWORD)
    with site.serving("--no-schedule"):
        until(lambda: is_open(site.node.settings.web.port), "the page", site.log.read_text)
        yield site
    assert not re.search("ERROR|Traceback|ACC0|SYN0", site.log.read_text())


@pytest.fixture
def page(site, new_page):
    page = new_page(site, width=1920, height=1080)
    yield page
    assert not page.refusals
    expect(page.locator("#toast.bad")).to_be_hidden(timeout=1)


def follow_link(page, site, images):
    """The link is followed before the study has come, so the page must update itself."""
    page.goto(f"/lookup?accession={images[0].AccessionNumber}")
    log_in(page)
    expect(page.locator("h1")).to_have_text("The node has no such study")
    site.storescu(write(site.folder / images[0].AccessionNumber, images))
    expect(page.locator(".patient .state")).to_have_text("analyzed")
    expect(page.locator(".screen .side.left")).to_have_text(["R"] * 6)


def changes_every_picture(page, act):
    before = page.evaluate(_PICTURES)
    act()
    until(lambda: all(old != new for old, new in zip(before, page.evaluate(_PICTURES), strict=True)))


def scroll_filter_and_judge(page, site, analysis):
    scales = page.locator(".scale").all()
    assert len({one.text_content() for one in scales}) == 1
    assert np.ptp([one.bounding_box()["width"] for one in scales]) < 0.5
    page.locator(".own .screen").hover()
    changes_every_picture(page, lambda: page.mouse.wheel(0, -100))
    expect(page.locator(".own .place")).to_have_text(re.compile(r"\+[\d.]+ mm"))
    changes_every_picture(page, lambda: page.keyboard.press("ArrowDown"))
    changes_every_picture(page, lambda: page.keyboard.press("p"))
    expect(page.locator(".screen .side.up")).to_have_text(["H"] * 6)

    page.get_by_label("Sex").select_option("F")
    expect(page.locator(".match .whose")).to_have_text([re.compile("^F ")] * 5)
    expect(page.locator("#plane-coronal")).to_have_attribute("aria-pressed", "true")
    page.get_by_role("link", name="More results").click()
    expect(page.locator(".match .whose")).to_have_text([re.compile("^F ")] * 10)

    first, second = page.locator(".match").nth(0), page.locator(".match").nth(1)
    first.get_by_role("button", name="Similar", exact=True).click()
    expect(first.locator("[aria-pressed=true]")).to_have_text("Similar")
    for key in ("ArrowRight", "ArrowRight", "n"):
        page.keyboard.press(key)
    expect(second.locator("[aria-pressed=true]")).to_have_text("Not similar")
    with site.node.database.reading() as session:
        stored = [(match.key, row.is_similar) for row, _, match in verdicts.newest(session, analysis, 9)]
    assert stored == [
        (second.locator(".key").text_content(), False),
        (first.locator(".key").text_content(), True),
    ]


def test_thorax(page, site):
    name = "<img src=x onerror=alert(1)>"
    follow_link(page, site, pet_ct(SyntheticStudy(Patient("P1", "", name), "T1"), seed=2))
    expect(page.locator("h1")).to_have_text(name)
    page.locator(".own .screen").hover()
    expect(page.locator(".own .readout")).to_have_text(re.compile(r"-?\d+ HU\s+[\d.]+ SUV"))
    for key in ("2", "f", "."):
        changes_every_picture(page, lambda key=key: page.keyboard.press(key))
    scroll_filter_and_judge(page, site, "thorax")
    page.locator(".own select").select_option("stage IV")
    expect(page.locator(".own select.is-set")).to_have_value("stage IV")
    page.locator(".own header").click()
    page.locator(".own select").focus()  # as after a click on it
    changes_every_picture(page, lambda: page.keyboard.press("ArrowDown"))
    expect(page.locator(".own select")).to_have_value("stage IV")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()


def test_from_a_sent_study_to_the_patients_own_prior(page, site):
    site.storescu(write(site.folder / "earlier", visit(0)))
    page.goto("/lookup?accession=V90")
    log_in(page)
    site.wait_for(visit(0)[0].StudyInstanceUID, "analyzed")
    site.storescu(write(site.folder / "later", visit(90)))
    page.locator(".findings a", has_text="grown").click()
    expect(page.locator("#prior .course")).to_contain_text("doubling in")
    expect(page.locator("#prior .screen .side.left")).to_have_text("R")
    assert not serious_faults(page) + cut_off(page)
    page.get_by_role("link", name="This patient, earlier").click()
    expect(page.locator(".patient")).to_contain_text("V0")


def test_brain(page, site):
    follow_link(page, site, images_of(11, PT=synthetic_head(5, Deficit("both", "parietal")).pet))
    for side, is_on_pictures_right in (("Left", True), ("Right", False)):
        changes_every_picture(
            page,
            lambda side=side: page.get_by_label("Further findings").select_option(label=f"{side} putamen"),
        )
        expect(page.locator(".card > h2")).to_have_text([f"{side} putamen"] * 6)
        until(lambda: not math.isnan(page.locator(".own .screen canvas").evaluate(OUTLINE_CENTER)[0]))
        assert (page.locator(".own .screen canvas").evaluate(OUTLINE_CENTER)[0] > 0.5) == is_on_pictures_right
    scroll_filter_and_judge(page, site, "brain")


def test_nodule(page, site):
    made = nodule_study(3, [Design(14, "well-circumscribed", "solid")], pixel_mm=1.4)
    follow_link(page, site, images := images_of(12, CT=made.ct))
    scroll_filter_and_judge(page, site, "nodule")
    planted_mm = np.array(made.nodules[0].center_mm)

    def at_the_nodule():
        findings = enumerate(site.record(images[0].StudyInstanceUID)["findings"])
        return {n: one["source"] for n, one in findings if np.linalg.norm(one["center_mm"] - planted_mm) < 4}

    def sources_at_the_nodule():
        expect(page.locator("#corrections")).to_be_visible()
        expect(page.locator(".patient .state")).to_have_text("analyzed")
        return list(at_the_nodule().values())

    # A click in the lungs is compared with nodules, and brings a dismissed one back.
    (index,) = at_the_nodule()
    page.goto(f"/lookup?accession={images[0].AccessionNumber}&finding={index}")
    page.get_by_role("button", name="Dismiss finding").click()
    assert sources_at_the_nodule() == []

    page.get_by_role("link", name="Mark a lesion").click()
    slice_number, row, column = made.ct.grid.to_index(planted_mm)
    page.get_by_role("slider", name="Slice").fill(str(round(slice_number)))
    screen = page.locator("#series-screen")
    expect(screen.locator(".place")).to_have_text(re.compile(f"^Slice {round(slice_number) + 1} of"))
    rows, columns = made.ct.values.shape[1:]
    pixel = screen.bounding_box()["width"] / columns
    screen.click(position={"x": (column + 0.5) * pixel, "y": (row + 0.5 + (columns - rows) / 2) * pixel})
    assert int(screen.locator(".readout").text_content().split()[0]) > -150
    expect(page.locator(".card > h2")).to_have_text([re.compile("nodule")] * 6)
    expect(page.locator("#keep")).to_be_enabled()
    page.keyboard.press("Enter")
    assert sources_at_the_nodule() == ["marked"]
    expect(page).to_have_url(re.compile(r"finding=f\d+"))
    expect(page.locator(".match")).to_have_count(5)
