"""The main reading path in Firefox, which Mozilla's own driver steers."""

import shutil
from contextlib import suppress

import pytest
from marionette_driver import By
from marionette_driver.errors import MarionetteException
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from testkit.programs import PATIENCE_S, free_port, until
from tests.web.browser.people import pages_of
from tests.web.support import PASSWORD, audit_rows

_PICTURES = "return [...document.querySelectorAll('.screen canvas')].map((one) => one.toDataURL())"


@pytest.fixture
def firefox(ward, tmp_path):
    if not (binary := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox-esr is not installed")
    options = {"headless": True, "workspace": tmp_path, "gecko_log": str(tmp_path / "firefox.log")}
    with pages_of(ward):
        driver = Marionette(port=free_port(), bin=binary, startup_timeout=PATIENCE_S, **options)
        try:
            driver.start_session()
            driver.set_window_rect(width=1920, height=1200)
            yield driver
        finally:
            driver.quit(in_app=False, clean=True)


def test_a_study_is_found_scrolled_filtered_judged_and_drawn_on(firefox, ward):
    def texts(selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.textContent.trim())"
        with suppress(MarionetteException):  # the page is just being left
            return firefox.execute_script(script, [selector])
        return []

    def the(selector):
        until(lambda: texts(selector), selector)
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def press(*keys):
        firefox.actions.sequence("key", "keyboard").send_keys(keys).perform()

    firefox.navigate(ward.node.settings.web.address)
    the("[name=username]").send_keys("ana")
    the("[name=password]").send_keys(PASSWORD, Keys.ENTER)
    the("#search").send_keys("acc00002", Keys.ENTER)
    until(lambda: texts(".screen .side.left") == ["R"] * 6, "six pictures")
    for key in (Keys.UP, "p", "2"):
        before = firefox.execute_script(_PICTURES)
        press(key)
        until(lambda old=before: not set(old) & set(firefox.execute_script(_PICTURES)), "new pictures")

    the("#filter-min-age").send_keys("60", Keys.TAB, "75", Keys.TAB, Keys.ESCAPE)
    until(lambda: "min_age=60" in firefox.get_url() and "max_age=75" in firefox.get_url(), "the filter")
    assert all(60 <= int(one.split()[1]) <= 75 for one in texts(".match .whose span"))
    firefox.go_back()
    until(lambda: the("#filter-max-age").get_property("value") == "", "Back to undo the filter")
    press(Keys.RIGHT, "s")
    until(lambda: texts(".chosen [aria-pressed=true]") == ["Similar"], "the verdict")
    the(".own select").send_keys("m", Keys.ENTER)
    until(lambda: ("none to malignant",) in audit_rows(ward.node, "detail"), "the label")

    the("a[href^='/mark']").click()
    until(lambda: texts("#series-screen .side.left") == ["R"], "the slice")
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    slice_ = the("#series-screen")
    mouse.pointer_move(-160, 0, origin=slice_).pointer_down().pointer_move(
        -135, 0, origin=slice_
    ).pointer_up().perform()
    until(lambda: texts("#found .own .side.left") == ["R"], "the drawn lesion")
    assert not texts("#toast.bad:not([hidden])")
    the("[data-send='POST /logout']").click()
    the("[name=password]")
