"""A reader draws on a real, unmarked slice of a brain tumor, with the mouse or with the keyboard."""

import re
import shutil
from itertools import islice

import numpy as np
import pytest
from playwright.sync_api import expect

from cbir_node.demo.cohort import DemoStudy
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.services.access import accounts
from testkit.large_index import index_synthetic
from testkit.outlined_lesions import calipers_mm, read_tumors
from testkit.sites import Bench, Site
from testkit.studies import images_of
from tests.web.browser.people import OUTLINE_CENTER, cut_off, press, serious_faults, visit
from tests.web.support import OPERATOR, PASSWORD

SAGITTAL = np.array([[0, 0, -1, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
"""Turns an axial slice into a sagittal one that a viewer shows the same way up."""


@pytest.fixture(scope="module")
def tumors(real_data, tmp_path_factory):
    """A data folder with six marked slices, and a seventh slice that is not in it."""
    query, *others = islice(read_tumors(real_data("brain-tumors")), 0, 70, 10)
    site = Site(tmp_path_factory.mktemp("tumors"))
    index_synthetic(
        site.node,
        [
            DemoStudy(lambda t=t: {"MR": t.image}, None, lambda t=t: [calipers_mm(t.image, t.mask)])
            for t in others
        ],
    )
    site.node.database.close()
    return site.node.settings.data_dir, query


@pytest.fixture
def ward(tumors, tmp_path):
    shutil.copytree(tumors[0], tmp_path / "data")
    ward = Bench(tmp_path)
    accounts.add(ward.node, OPERATOR, "ana", PASSWORD)
    return ward


@pytest.fixture
def ends(tumors):
    """The ends of the tumor's longest diameter, as shares of the picture's width and height."""
    image, mask = tumors[1].image, tumors[1].mask
    return (image.grid.to_index(calipers_mm(image, mask))[:, :0:-1] + 0.5) / image.values.shape[-1]


def open_for_drawing(page, ward, image):
    assert ward.analyze(images_of(7, MR=image))["state"] == "not_eligible"
    visit(page, "/lookup?accession=ACC00007")
    page.get_by_role("link", name="Mark a lesion").click()
    expect(page.locator("#series-screen .place")).to_have_text("Slice 1 of 1")


def drag(page, shares):
    box = page.locator("#series-screen").bounding_box()
    start, end = np.asarray(shares) * box["width"] + (box["x"], box["y"])
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()


def outline_center(page):
    return np.array(page.locator("#series-screen canvas").first.evaluate(OUTLINE_CENTER))


def area_after(page, act):
    with page.expect_response(re.compile("/search$")):
        act()
    expect(page.locator("#keep")).to_be_enabled()
    return area(page)


def area(page):
    return float(
        page.locator(".own .figures tr", has_text="area").locator("td").first.text_content().split()[0]
    )


def test_a_drawn_lesion_gets_matches_is_corrected_and_is_kept(page, ward, tumors, ends):
    open_for_drawing(page, ward, tumors[1].image)
    proposed = area_after(page, lambda: drag(page, ends))
    assert np.linalg.norm(outline_center(page) - ends.mean(axis=0)) < 0.04
    expect(page.locator(".match .side.left").first).to_have_text("R")
    assert not serious_faults(page) and not cut_off(page)

    page.get_by_role("button", name="Erase").click()
    assert area_after(page, lambda: drag(page, ends)) < proposed
    assert area_after(page, page.get_by_role("button", name="Undo").click) == proposed
    page.get_by_role("button", name="Add").click()
    corrected = area_after(page, lambda: drag(page, [ends[0], 1.3 * ends[0] - 0.3 * ends[1]]))
    assert corrected > proposed
    keys = page.locator(".match .key").all_text_contents()
    assert ward.record(SyntheticStudy.numbered(7).uid)["state"] == "not_eligible"

    page.get_by_role("button", name="Keep the lesion").click()
    expect(page.locator("#corrected")).to_contain_text("Outlined a lesion")
    ward.wait()
    expect(page.locator(".match .key")).to_have_text(keys)
    assert area(page) == corrected
    page.locator(".own select").select_option("meningioma")
    expect(page.locator(".own select.is-set")).to_have_value("meningioma")
    page.locator(".match").first.get_by_role("button", name="Similar", exact=True).click()
    expect(page.locator(".match [aria-pressed=true]")).to_have_text("Similar")
    assert not page.refusals and not serious_faults(page)


def test_a_lesion_on_a_sagittal_slice_is_drawn_and_kept_by_keyboard(page, ward, tumors, ends):
    def move(shares):
        for count, back, forth in zip(np.rint(shares * 200), ("Left", "Up"), ("Right", "Down"), strict=True):
            for _ in range(abs(int(count))):
                page.keyboard.press(f"Shift+Arrow{forth if count > 0 else back}")

    open_for_drawing(page, ward, tumors[1].image.moved(SAGITTAL))
    expect(page.locator("#series-screen .side")).to_have_text(["A", "P", "H", "F"])
    move(ends[0] - 0.5)
    press(page, "d")
    move(ends[1] - ends[0])
    proposed = area_after(page, lambda: press(page, "Space"))
    assert np.linalg.norm(outline_center(page) - ends.mean(axis=0)) < 0.04
    corrected = area_after(page, lambda: press(page, "a", "]", "Space"))
    assert corrected > proposed
    press(page, "Enter")
    expect(page.locator("#corrected")).to_be_visible()
    ward.wait()
    expect(page.locator(".own .screen .side")).to_have_text(["A", "P", "H", "F"])
    expect(page.locator(".own .key-images .side")).to_have_text(["A", "P"] * 2)
    expect(page.locator(".own .message")).to_be_empty()
    assert area(page) == corrected
