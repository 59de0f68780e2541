"""Every page can be read: at each size, by a screen reader, and with the keyboard alone."""

import pytest
from playwright.sync_api import expect

from cbir_node.demo.phantoms.chest_lesions import Pattern
from cbir_node.store.queries import counters
from testkit.stored_cases import searchable_cases
from testkit.studies import pet_ct
from tests.web.browser.people import cut_off, press, serious_faults, visit

STUDIES = [f"/lookup?accession=ACC0000{number}" for number in (1, 2, 3)]


def test_no_page_has_a_serious_fault_of_accessibility(page):
    page.goto("/login")
    found = serious_faults(page)
    visit(page, STUDIES[1])
    key = page.locator(".own .key").text_content()
    marking = page.get_by_role("link", name="Mark a lesion").get_attribute("href")
    others = "/", "/admin", "/review", "/lookup?q=unknown", "/lookup?q=synthetic", "/mark/0"
    for address in (*STUDIES, marking, f"/history/{key}", *others):
        page.goto(address, wait_until="networkidle")
        found += serious_faults(page)
    assert not found


@pytest.mark.parametrize(("width", "height"), [(1366, 768), (1200, 1920)])
def test_nothing_is_cut_off_and_the_figures_start_in_view(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    visit(page, "/")
    assert not cut_off(page)
    for address in STUDIES:
        page.goto(address)
        assert not cut_off(page)
        for card in (".own", ".match"):
            expect(page.locator(f"{card} .figures tr").first).to_be_in_viewport(ratio=1, timeout=1000)


def test_a_match_says_what_it_lacks_and_how_it_differs(page, ward):
    ward.analyze(pet_ct(7, seed=2, pattern=Pattern("right", "lung", "same side")))
    with ward.node.database.writing() as session:
        for row in searchable_cases(session, "thorax", ward.node.analyses["thorax"].feature_version):
            if row.study.accession.startswith("COPY"):
                row.findings = [
                    one | {"attributes": one["attributes"] | {"side": "midline"}} for one in row.findings
                ]
                row.changed = counters.advance(session, "clock")
    visit(page, "/lookup?accession=ACC00007&label=*")
    side = page.locator(".own .chip[title=side]").text_content()
    expect(page.locator(".match .chip[title=side]").first).to_have_text(f"midline (here: {side})")
    page.locator(".findings a", has_text="node").first.click()
    expect(page.locator(".match .screen").first).to_have_text("This case has no node.")
    expect(page.locator(".match .figures")).to_have_count(0)


def test_a_study_is_opened_read_and_judged_by_keyboard(page):
    visit(page, "/")
    press(page, "/", *"ACC00002", "Enter")
    expect(page.locator(".own .screen .side.left")).to_have_text("R")
    press(page, "ArrowUp", "ArrowRight", "s")
    expect(page.locator(".own .place")).to_contain_text("mm")
    expect(page.locator(".chosen [aria-pressed=true]")).to_have_text("Similar")
    reached = set()
    for _ in range(page.locator("a, button, select, input, [tabindex]").count() + 10):
        page.keyboard.press("Tab")
        reached.add(page.evaluate("document.activeElement.closest('.card, form, nav')?.id ?? ''"))
    assert {card.get_attribute("id") for card in page.locator(".card").all()} <= reached
