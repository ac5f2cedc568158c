"""`venule review`, by clicks in Chromium, on a phantom whose true values are known."""

import re
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.cli_helpers import read_csv_rows
from tests.review.phantom_eye import FOVEA, VEIN_WIDTHS, WIDEST_ARTERY, get_spoke_point
from venule.biomarkers.equivalents import apply_knudtson_formula
from venule.store.locks import lock_database


@pytest.fixture
def open_viewer(open_tab):
    def open_first_image(url):
        (page := open_tab(url)).click(".card:has-text('eye.png')")
        expect(page.locator("#tool-swap")).to_be_enabled()
        return page

    return open_first_image


def move_pointer(page, point):
    """Moves the pointer to (x, y) in the image's pixels."""
    box = page.locator("#viewport").bounding_box()
    scale = min(box["width"], box["height"]) / 1024
    page.mouse.move(*(np.subtract(point, 511.5) * scale + (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)))


def start_drag(page, first, *others):
    move_pointer(page, first)
    page.mouse.down()
    for point in others:
        move_pointer(page, point)


def click_and_drag(page, button, *points, status="Saved"):
    """Clicks the button with that id, drags through any `points`, and waits for the resulting edit."""
    with page.expect_response(re.compile("/edit")):
        page.click(f"#{button}")
        if points:
            start_drag(page, *points)
            page.mouse.up()
    expect(page.locator("#save-status")).to_have_text(status)
    page.wait_for_function("() => !viewer.isLoading")


def read_numbers(output_directory, *columns):
    return [float(read_csv_rows(output_directory)[0][column]) for column in columns]


def test_hover_swap_undo_redo_and_revert(output_directory, start_server, open_viewer):
    page, original = open_viewer(start_server(output_directory)), read_csv_rows(output_directory)[0]
    page.click("#tool-swap")
    move_pointer(page, get_spoke_point(WIDEST_ARTERY))
    box = page.locator("#highlight .selection").evaluate(
        "path => ['x', 'y', 'width', 'height'].map(k => path.getBBox()[k])"
    )
    ends = np.array([get_spoke_point(WIDEST_ARTERY, distance) for distance in (60, 470)])
    assert box == pytest.approx([*ends.min(axis=0), *np.ptp(ends, axis=0)], abs=12)

    click_and_drag(page, "tool-swap", get_spoke_point(WIDEST_ARTERY))
    swapped = apply_knudtson_formula([6, 7, 8, 9, 10, 5], "artery"), apply_knudtson_formula([*VEIN_WIDTHS, 16], "vein")
    assert read_numbers(output_directory, "crae_px", "crve_px") == pytest.approx(swapped, rel=0.02)
    (avr,) = read_numbers(output_directory, "avr")
    cells = page.locator("#core-values tr", has_text="AVR").locator("td")
    expect(cells).to_contain_text([f"{avr:.4}", f"{float(original['avr']):.4}"])

    for button, expected in (("undo", float(original["avr"])), ("redo", avr)):
        click_and_drag(page, button)
        assert read_numbers(output_directory, "avr") == [expected]
    click_and_drag(page, "revert")
    assert read_csv_rows(output_directory)[0] == original
    assert page.locator("#viewer button:not([title]), #viewer button[title='']").count() == 0
    expect(page.locator("#legend")).to_contain_text(re.compile("Zone B.*Trunk.*in pixels"))


def test_remove_paint_and_erase(output_directory, start_server, open_viewer):
    page, complete = open_viewer(start_server(output_directory)), read_numbers(output_directory, "crae_px")
    removed = [apply_knudtson_formula([6, 7, 8, 9, 10, 5], "artery")]
    stroke = [get_spoke_point(WIDEST_ARTERY, distance) for distance in (60, 200, 400)]
    click_and_drag(page, "tool-remove", stroke[1])
    assert read_numbers(output_directory, "crae_px") == pytest.approx(removed, rel=0.02)
    page.keyboard.press("a")
    page.click("#wider", click_count=3)
    click_and_drag(page, "tool-artery", *stroke)
    assert read_numbers(output_directory, "crae_px") == pytest.approx(complete, rel=0.02)
    click_and_drag(page, "tool-erase", *stroke)
    assert read_numbers(output_directory, "crae_px") == pytest.approx(removed, rel=0.02)


def test_landmark_tools(output_directory, start_server, open_viewer):
    page = open_viewer(start_server(output_directory))
    click_and_drag(page, "tool-fovea", FOVEA)
    page.uncheck("#layers label:has-text('Disc') input")
    click_and_drag(page, "tool-disc", (512, 512), (532, 502))
    expect(page.locator("#shapes .disc")).to_be_visible()
    page.click("#tool-cup")
    click_and_drag(page, "not-visible")
    click_and_drag(page, "tool-cup", (532, 502), (562, 502))
    columns = "disc_x", "disc_y", "disc_diameter_px", "fovea_x", "fovea_y"
    assert read_numbers(output_directory, *columns) == pytest.approx([532, 502, 120, *FOVEA], abs=3)
    assert read_numbers(output_directory, "cup_to_disc_ratio") == pytest.approx([0.5], abs=0.04)

    click_and_drag(page, "tool-fovea", (540, 510), status="Not saved")
    expect(page.locator("#message")).to_contain_text("disc diameters")
    page.click("#next" if page.locator("#position").inner_text() == "1 of 2" else "#previous")
    expect(page.locator("#name")).to_contain_text("other.png")
    expect(page.locator("#message")).to_be_hidden()
    expect(page.locator("#tool-pan")).to_have_attribute("aria-pressed", "true")


def test_keys_during_a_drag_and_in_quick_succession(output_directory, start_server, open_viewer):
    page, requests = open_viewer(start_server(output_directory)), []
    page.on("request", lambda request: request.method == "POST" and requests.append(request.post_data_json["action"]))
    step, step_back = ("ArrowRight", "ArrowLeft")[:: 1 if page.locator("#position").inner_text() == "1 of 2" else -1]
    page.keyboard.press("e")
    for key in ("Escape", step):
        start_drag(page, (300, 300), (700, 300))
        page.keyboard.press(key)
        page.mouse.up()
    expect(page.locator("#name")).to_contain_text("other.png")
    for key in ("c", "x", "x", step_back):
        page.keyboard.press(key)
    expect(page.locator("#name")).to_contain_text("eye.png")
    page.wait_for_function("() => !editQueue.edits.length")
    expect(page.locator("#save-status")).to_be_empty()
    assert requests == ["verdict"] * 3
    assert [(row["review"], row["corrected"]) for row in read_csv_rows(output_directory)] == [
        ("", ""),
        ("accepted", ""),
    ]


def test_notes_survive_a_second_tab_a_reload_and_a_failed_save(output_directory, start_server, open_viewer):
    url = start_server(output_directory)
    first, second = open_viewer(url), open_viewer(url)
    first.fill("#note", "=first")
    second.fill("#note", "second")
    second.keyboard.press("Enter")
    expect(second.locator("#save-status")).to_have_text("Saved")
    expect(first.locator("#note")).to_have_value("=first")
    first.reload()
    for page in (first, second):
        expect(page.locator("#note")).to_have_value("second | =first")

    second.route("**/edit?*", lambda route: route.abort())
    second.fill("#note", "retyped")
    second.keyboard.press("Enter")
    expect(second.locator("#save-status")).to_have_text("Not saved")
    expect(second.locator("#note")).to_have_value("retyped")
    second.unroute_all()
    expect(first.locator("#note")).to_have_value("retyped")

    start_server.stop()
    start_server(output_directory, urlsplit(url).port)
    expect(first.locator("#viewer-notices")).to_contain_text("open the new address")
    first.reload()
    expect(first.locator("body")).to_contain_text("new address")
    first.close()


def test_an_edit_during_a_run_is_saved_and_the_viewer_says_so(output_directory, start_server, open_viewer):
    page = open_viewer(start_server(output_directory))
    with lock_database(output_directory, is_run=True):
        click_and_drag(page, "tool-swap", get_spoke_point(WIDEST_ARTERY))
        notice = page.locator("#viewer-notices p", has_text="not yet in results.csv")
        expect(notice).to_be_in_viewport()
        assert read_csv_rows(output_directory)[0]["corrected"] == ""
    expect(notice).to_have_count(0)
    assert read_csv_rows(output_directory)[0]["corrected"] == "artery_vein"
