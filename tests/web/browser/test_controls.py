"""What is typed stays, and a control shows only what is in force."""

import io
import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from testkit.programs import until
from tests.web.browser.people import press, type_into, visit
from tests.web.support import audit_rows

THORAX, NODULE, BRAIN = (f"/lookup?accession=ACC0000{number}" for number in (1, 2, 3))


def ages(page):
    return [int(re.search(r"(\d+) y", text)[1]) for text in page.locator(".match .whose").all_text_contents()]


def labels_set(ward):
    return [action for (action,) in audit_rows(ward.node, "action") if "label" in action]


def test_a_typed_range_and_the_click_after_it_both_count(page):
    visit(page, NODULE)
    type_into(page.get_by_label("Lowest age"), "60")
    press(page, "Tab", "7", "5")
    page.get_by_role("link", name="More results").click(delay=500)  # the filter's answer comes meanwhile
    expect(page.locator(".match")).to_have_count(10)
    expect(page).to_have_url(re.compile("(?=.*min_age=60)(?=.*max_age=75)"))
    expect(page.get_by_label("Highest age")).to_have_value("75")
    assert all(60 <= age <= 75 for age in ages(page))

    type_into(page.get_by_label("First date"), "03152019")
    expect(page).to_have_url(re.compile("since=2019-03-15"))
    expect(page.get_by_label("First date")).to_have_value("2019-03-15")


def test_a_bad_field_is_marked_and_the_others_still_work(page):
    visit(page, NODULE)
    type_into(page.get_by_label("Lowest age"), "200")
    page.get_by_label("Sex").select_option("F")
    press(page, "Tab")
    expect(page.locator(".match .whose")).to_have_text([re.compile("^F ")] * 5)
    expect(page.get_by_label("Lowest age")).to_have_attribute("aria-invalid", "true")
    expect(page.locator(".problem")).to_contain_text("Lowest age is not used")
    assert "min_age" not in page.url
    page.get_by_role("link", name="Clear").click()
    expect(page.get_by_label("Lowest age")).to_have_value("")
    expect(page.locator(".problem")).to_be_empty()


def test_without_a_network_the_controls_go_back(page):
    visit(page, NODULE)
    page.context.set_offline(True)
    for menu, value in ((page.get_by_label("Sex"), "F"), (page.locator(".own select"), "benign")):
        menu.select_option(value)
        expect(page.locator("#toast")).to_have_text("The node does not answer.")
        expect(menu).to_have_value("")
    assert "sex=" not in page.url


def test_back_undoes_a_filter(page):
    visit(page, NODULE)
    keys = page.locator(".match .key")
    before = keys.all_text_contents()
    type_into(page.get_by_label("Lowest age"), "80")
    press(page, "Enter")
    until(lambda: min(ages(page)) >= 80)
    page.go_back()
    expect(keys).to_have_text(before)
    expect(page.get_by_label("Lowest age")).to_have_value("")
    page.go_forward()
    expect(page.get_by_label("Lowest age")).to_have_value("80")


def test_only_a_choice_in_the_label_menu_is_saved(page, ward):
    visit(page, THORAX)
    menu = page.locator(".own select")
    press(page, "Tab")
    menu.focus()
    press(page, "ArrowDown", "ArrowDown", "s", "Escape")
    expect(menu).to_have_value("")
    menu.focus()
    press(page, "ArrowDown", "ArrowDown")
    assert not labels_set(ward)
    chosen = menu.input_value()
    press(page, "Enter")
    expect(page.locator(".own select.is-set")).to_have_value(chosen)
    assert len(labels_set(ward)) == 1


def test_no_quick_press_of_j_is_lost(page):
    visit(page, BRAIN)
    names = page.locator(".findings [data-finding]").all_text_contents()
    for _ in range(4):
        page.keyboard.press("j")
    expect(page.locator(".findings [aria-current]")).to_have_text(names[4])


def test_more_results_keep_a_match_where_it_was_scrolled(page):
    visit(page, NODULE)
    expect(page.locator(".match .side.left").first).to_have_text("R")
    press(page, "ArrowRight", "Shift+ArrowUp")
    place = page.locator(".match .place").first
    expect(place).to_contain_text("mm")
    press(page, "m")
    expect(page.locator(".match")).to_have_count(10)
    expect(place).to_contain_text("mm")
    expect(page.locator(".own .place")).to_be_empty()


def test_a_cards_key_images_come_with_its_voxels_and_outlast_an_update(page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    visit(page, NODULE)
    are_painted = """() => [...document.querySelectorAll(".own .key-images canvas")]
        .filter((one) => one.getContext("2d").getImageData(160, 160, 1, 1).data[3]).length === 2"""
    until(lambda: page.evaluate(are_painted))
    press(page, "m")
    expect(page.locator(".match")).to_have_count(10)
    assert page.evaluate(are_painted) and not [one for one in asked if "/pictures/" in one]


def test_a_picture_says_why_it_is_black(page):
    held = []
    page.route("**/api/cases/*/voxels*", lambda route: held.append(route))
    visit(page, NODULE)
    message = page.locator(".own .message")
    until(lambda: page.wait_for_timeout(20) or held)
    expect(message).to_have_text("Loading")
    held[0].abort()
    expect(message).to_have_text("The node does not answer. Click to try again.")
    page.unroute("**/api/cases/*/voxels*")
    page.locator(".own .screen").click()
    expect(message).to_be_empty()
    press(page, "ArrowRight", *["Shift+ArrowUp"] * 3, *["ArrowUp"] * 8)
    expect(page.locator(".chosen .message")).to_have_text("No slice is kept at this level.")


def test_the_scale_bar_shows_on_a_white_picture(page):
    visit(page, NODULE)
    expect(scale := page.locator(".own .scale")).to_contain_text("mm")
    page.locator(".own .screen canvas").evaluate(
        "(canvas) => (canvas.style.filter = 'contrast(0) brightness(9)')"
    )
    gray = np.asarray(Image.open(io.BytesIO(scale.screenshot())).convert("L"))
    assert np.median(gray) < 100 and np.median(gray[-3:], axis=1).max() > 200


def test_a_dismissal_is_confirmed_in_view_with_its_undo(page, ward):
    visit(page, NODULE)
    name = page.locator(".own h2").text_content()
    page.get_by_role("button", name="Dismiss finding").click()
    notice = page.locator("#corrected")
    expect(notice).to_contain_text(name, ignore_case=True)
    expect(notice).to_be_in_viewport(ratio=1)
    ward.wait(1000)
    notice.get_by_role("button", name="Undo").click()
    expect(notice).to_be_hidden()
    ward.wait(1000)
    expect(page.locator(".patient .state")).to_have_text("analyzed")
    expect(page.locator(".own h2")).to_have_text(name)


def test_enter_keeps_no_outline_that_is_out_of_sight(page, ward):
    visit(page, NODULE)
    page.get_by_role("link", name="Mark a lesion").click()
    expect(page.locator(".side.left")).to_have_text("R")
    page.locator("#series-screen").click()
    expect(page.locator("#keep")).to_be_enabled()
    press(page, "PageUp", "PageUp", "PageUp")
    expect(page.locator("#elsewhere")).to_be_visible()
    press(page, "Enter", "PageDown", "PageDown", "PageDown")
    expect(page.locator("#keep")).to_be_enabled()
    assert not [action for (action,) in audit_rows(ward.node, "action") if "mark" in action]
