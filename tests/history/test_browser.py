"""A reader's way from a sent study to a match's pathology, and through the review, in Chromium."""

import pytest
from playwright.sync_api import expect

from cbir_node.services.access import accounts
from testkit.sites import listening
from testkit.studies import write
from testkit.written_reports import mllp, oru, text_sr
from tests.archive.holdings import identity, series
from tests.web.browser.people import cut_off, pages_of, serious_faults, visit
from tests.web.support import OPERATOR, PASSWORD

DIAGNOSIS = "Right upper lobe, wedge resection: invasive adenocarcinoma."
GROSS = "A wedge of 5 cm <script>alert(1)</script> with a firm gray nodule. " * 4


@pytest.fixture
def page(ward, new_page):
    accounts.add(ward.node, OPERATOR, "ana", PASSWORD)
    with pages_of(ward):
        yield (page := new_page(ward))
        page.context.close()


def test_from_a_sent_study_to_a_matchs_pathology_and_its_label(ward, page, tmp_path):
    prior, other, sent = map(identity, (1, 2, 3))
    ward.analyze([*series(prior), text_sr(prior, "A spiculated nodule.")])
    ward.scan(other)
    with ward.listening_for_hl7() as port, mllp(port) as send:
        for study in (prior, other):
            send(oru(study.patient, GROSS, "Diagnosis:", DIAGNOSIS, order=study.accession))
            ward.settle()
    with listening(ward):
        ward.storescu(write(tmp_path / "sent", series(sent)))
    ward.wait(1000)

    visit(page, f"/lookup?accession={sent.accession}")
    card = page.locator(f"#case-{ward.cases(prior)[0].key}")
    expect(card.locator(".entry-heading")).to_have_text(
        ["Its report 2024-01-15", "Pathology 2024-03-01 · 46 days later"]
    )
    expect(card.locator("summary")).to_have_text(DIAGNOSIS)
    card.locator("summary").click()
    expect(card.get_by_text("<script>alert(1)</script>")).to_be_visible()

    faults = serious_faults(page) + cut_off(page)
    card.get_by_role("link", name="Whole history").click()
    expect(page.locator(".timeline .entry")).to_have_count(2)
    faults += serious_faults(page) + cut_off(page)
    page.go_back()

    card.get_by_text("Proposed label: malignant").click()
    expect(page.locator("blockquote")).to_contain_text(DIAGNOSIS)
    assert ward.labels(prior) == [None]
    page.wait_for_load_state()  # the keys work once the script has run
    assert not faults + serious_faults(page) + cut_off(page)
    page.keyboard.press("a")
    expect(page.locator(".patient")).to_contain_text(other.accession)
    page.keyboard.press("r")
    expect(page.locator(".empty")).to_contain_text("No proposed label awaits review")
    assert (ward.labels(prior), ward.labels(other)) == (["malignant"], [None])
