"""A page shows a patient only while its session lasts, and says when it is out of date."""

from playwright.sync_api import expect

from cbir_node.services.access import accounts
from cbir_node.store.queries import studies
from tests.web.browser.people import log_in, pages_of, visit
from tests.web.support import OPERATOR, PASSWORD, audit_rows

STUDY = "/lookup?accession=ACC00002"


def is_locked(page):
    expect(page.get_by_label("Password")).to_be_visible()
    return "SYN00002" not in page.content()


def second_tab(page, address):
    tab = page.context.new_page()
    tab.goto(address)
    return tab


def test_a_logout_in_another_tab_locks_the_page(page):
    visit(page, STUDY)
    second_tab(page, "/").get_by_role("button", name="Log out").click()
    assert is_locked(page)
    log_in(page)
    expect(page.locator(".patient")).to_contain_text("SYN00002")


def test_a_lapsed_session_locks_every_kind_of_page(page, ward):
    visit(page, STUDY)
    marking = second_tab(page, page.get_by_role("link", name="Mark a lesion").get_attribute("href"))
    ward.time += 60 * ward.node.settings.web.idle_minutes
    assert is_locked(page) and is_locked(marking)


def test_after_logins_in_two_tabs_the_first_still_saves_and_logs_out(page, ward):
    page.goto(STUDY)
    second = second_tab(page, "/")
    log_in(page)
    log_in(second)
    page.locator(".own select").select_option("benign")
    expect(page.locator(".own select.is-set")).to_have_value("benign")
    page.get_by_role("button", name="Log out").click()
    assert is_locked(page) and is_locked(second)
    actions = [action for (action,) in audit_rows(ward.node, "action")]
    assert actions.count("logged in") == actions.count("logged out") == 2


def test_a_change_is_not_made_under_another_users_login_and_says_so(page, ward):
    accounts.add(ward.node, OPERATOR, "ben", PASSWORD)
    # No update may tell the page of the other login first.
    page.route("**/lookup?*", lambda route: "x-refresh" in route.request.headers or route.continue_())
    page.goto(STUDY)
    second = second_tab(page, "/")
    log_in(page)
    log_in(second, "ben")
    page.locator(".own select").select_option("benign")
    expect(page.locator("#toast")).to_contain_text("A change was not saved")
    expect(page.locator(".own select")).to_have_value("")
    expect(page.locator(".top")).to_contain_text("ben")


def test_a_page_says_when_it_is_out_of_date_and_goes_on(ward, new_page):
    page = new_page(ward)
    with pages_of(ward):
        visit(page, "/")
        page.get_by_role("cell", name="SYN00002").select_text()
    expect(page.locator("#stale")).to_contain_text("out of date")
    with ward.node.database.writing() as session:
        studies.by_accession(session, "ACC00001")[0].description = "Changed meanwhile"
    with pages_of(ward):
        expect(page.locator("#stale")).to_be_hidden()
        expect(page.locator("table")).to_contain_text("Changed meanwhile")
        assert page.evaluate("String(getSelection())").strip() == "SYN00002"
