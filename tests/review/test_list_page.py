"""The list, exclusions and the static report, in Chromium."""

import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image
from playwright.sync_api import expect

import venule
from tests.cli_helpers import read_csv_rows, run_cli
from tests.store.factories import create_output_directory
from venule.errors import UsageError

MARKUP_NAME = "<img src=x onerror=document.title='run'> #1?.jpg"


@pytest.fixture(scope="module")
def original_study(tmp_path_factory, small_retina):
    """One good, one dark and one unreadable image, whose names and cameras would be dangerous as markup."""
    directory = tmp_path_factory.mktemp("review")
    Image.fromarray(small_retina).save(directory / MARKUP_NAME, quality=95)
    Image.fromarray(small_retina // 14).save(directory / "dark.jpg")
    (directory / "=cmd|x.jpg").touch()
    rows = f"{MARKUP_NAME},</script><b>A,7,Adeyemi,61\ndark.jpg,B,1227,Brandt,77\n=cmd|x.jpg,B,17,Castro,7\n"
    (directory / "list.csv").write_text("path,camera,id,surname,age\n" + rows)
    venule.run("measure", directory / "list.csv", directory / "out", workers=1)
    venule.report(directory / "out")
    return directory


@pytest.fixture
def results(original_study, tmp_path):
    return shutil.copytree(original_study, tmp_path / "study") / "out"


@pytest.fixture
def open_report(open_tab):
    return lambda directory: open_tab((directory / "report.html").as_uri())


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def download_exclusions(page, path):
    with page.expect_download() as download:
        page.click("#save-exclusions")
    download.value.save_as(path)
    return [row["path"] for row in read_csv_rows(path)]


def test_search_and_order_and_names_stay_text(open_report, results):
    page = open_report(results)
    expect(page.locator("#counts button")).to_have_text(["3 images", "1 ok", "1 flagged", "1 failed"])
    expect(page.locator(".card")).to_contain_text(["=cmd|x.jpg", "dark.jpg", MARKUP_NAME])
    expect(page.locator("#histograms")).to_contain_text("</script><b>A")
    assert page.locator("#measure option").all_text_contents()[1].startswith("CRAE: ")
    expected_names = {"7": MARKUP_NAME, "id 1227": "dark.jpg", "age 7": "=cmd", "BRANDT": "dark", "TOO DARK": "dark"}
    for query, name in expected_names.items():
        page.fill("#search", query)
        expect(page.locator(".card")).to_have_text([re.compile(re.escape(name))])
    page.reload()
    expect(page.locator(".card")).to_have_count(1)
    page.fill("#search", "id 122")
    expect(page.locator("#page-range")).to_have_text("Nothing matches")
    page.click("#clear-filters")
    expect(page.locator(".card")).to_have_count(3)


def test_each_count_reason_and_bar_lists_exactly_its_rows(open_report, results):
    page = open_report(results)
    assert page.locator("#reasons button").count() > 1
    for button in page.locator("#counts button, #reasons button").all():
        page.fill("#search", "no such row")
        button.click()
        expect(page.locator(".card")).to_have_count(int(re.match(r"\d+", button.inner_text())[0]))
    page.click("#clear-filters")
    page.select_option("#measure", "vessel_density")
    page.locator(".bars button:enabled").last.click()
    expect(page.locator(".card")).to_have_text([re.compile(r"ok, 0\.\d+ ")])
    page.go_back()
    expect(page.locator(".card")).to_have_count(3)
    page.locator(".card").last.press("x")
    expect(page.locator("#histograms")).to_have_text("Nothing was measured.")


def test_viewer_shows_layers_and_back_closes_it(open_report, results):
    page = open_report(results)
    page.locator(".card").nth(1).click()
    press_keys(page, "ArrowRight")
    expect(page.locator("#name")).to_contain_text(MARKUP_NAME)
    layers = page.locator("#layer-images img")
    expect(layers).to_have_count(3)
    for layer in layers.all():
        expect(layer).to_have_js_property("naturalWidth", 560)
    expect(page.locator("#shapes .fovea")).to_be_visible()
    expect(page.locator("#legend")).to_contain_text("Artery")
    width = layers.first.bounding_box()["width"]
    page.click("#zoom-in")
    assert layers.first.bounding_box()["width"] == pytest.approx(1.5 * width)
    page.click("#more summary")
    page.locator("#other-values tr").last.scroll_into_view_if_needed()
    expect(page.locator("#exclude")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()


def test_exclusions_survive_a_second_tab_and_a_move_but_not_a_later_verdict(
    open_report, open_tab, start_server, results, tmp_path
):
    first, second = open_report(results), open_report(results)
    press_keys(first, "ArrowRight", "x")
    press_keys(second, "ArrowRight", "ArrowRight", "ArrowRight", "x")
    expect(first.locator("#save-exclusions")).to_have_text("Save 2 excluded")
    moved = results.parent.rename(tmp_path / "moved") / "out"
    assert download_exclusions(open_report(moved), tmp_path / "excluded.csv") == [MARKUP_NAME, "./=cmd|x.jpg"]

    live = open_tab(start_server(moved))
    live.locator(".card").last.click()
    live.click("#accept")
    expect(live.locator("#save-status")).to_have_text("Saved")
    handler = partial(SimpleHTTPRequestHandler, directory=moved)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for page in (open_report(moved), open_tab(f"http://127.0.0.1:{server.server_port}/report.html")):
            expect(page.locator("#list-notices")).to_contain_text("older than its table")
        server.shutdown()
    page.click("#list-notices .dismiss")
    expect(page.locator("#list-notices")).to_be_hidden()
    venule.report(moved)
    expect(open_report(moved).locator("#save-exclusions")).to_have_text("Save 1 excluded")


def test_loading_exclusions_reports_what_happened(open_report, open_tab, start_server, results, tmp_path):
    page = open_report(results)
    press_keys(page, "ArrowRight", "x", "ArrowRight", "x")
    path = tmp_path / "excluded.csv"
    assert download_exclusions(page, path) == ["dark.jpg", "./=cmd|x.jpg"]
    live = open_tab(start_server(results))
    live.set_input_files("#exclusions-file", path)
    expect(live.locator("#list-notices")).to_contain_text("Excluded 2 of the 2 images")
    assert [row["review"] for row in read_csv_rows(results)] == ["", "excluded", "excluded"]
    start_server.stop()
    live.set_input_files("#exclusions-file", path)
    expect(live.locator("#list-notices")).to_contain_text("excluded.csv was not loaded")


def test_a_copy_holds_only_what_the_page_shows(open_report, open_tab, start_server, results, tmp_path):
    live = open_tab(start_server(results))
    live.locator(".card").last.click()
    for note in ("deleted remark", ""):
        live.fill("#note", note)
        live.keyboard.press("Enter")
        expect(live.locator("#save-status")).to_have_text("Saved")
    start_server.stop()
    manifest = results.parent / "list.csv"
    manifest.write_text(re.sub(r"dark\.jpg.*\n", "", manifest.read_text()))
    venule.run("measure", manifest, results, workers=1)

    run_cli("report", results, "-o", copy := tmp_path / "copy", "--include", "Age")
    shutil.rmtree(results)
    files = [path for path in copy.rglob("*") if path.is_file()]
    assert {path.suffix for path in files if path.name != "report.html"} == {".png", ".jpg"}
    assert [path for path in files if "dark" in path.name] == []
    assert re.findall("Adeyemi|Brandt|surname|deleted remark|dark.jpg", (copy / "report.html").read_text()) == []
    page = open_report(copy)
    assert page.evaluate("images.carriedColumns") == ["age"]
    page.locator(".card").last.click()
    expect(page.locator("#layer-images img").first).to_have_js_property("naturalWidth", 560)


def test_report_refuses_an_unknown_column_and_a_used_directory(results, tmp_path):
    with pytest.raises(UsageError, match=r"'sex'.*id, surname, age"):
        venule.report(results, tmp_path / "copy", include=["sex"])
    with pytest.raises(UsageError, match="not an empty directory"):
        venule.report(results, results)


def test_likely_errors_come_first_and_a_large_cohort_is_paged(open_report, tmp_path):
    typical = {"quality": 0.9, "crae_px": 20, "crae_se_px": 0.5}
    rows = [typical | {"path": f"eye{index}.jpg", "avr": 0.66 + index % 20 / 200} for index in range(400)]
    rows[3] |= {"quality": 0.75}
    rows[5] |= {"avr": 1.1}
    rows[7] |= {"reasons": "disc_size_odd"}
    rows[9] |= {"crae_se_px": 1.9}
    create_output_directory(tmp_path / "out", rows)
    page = open_report(venule.report(tmp_path / "out").parent)
    expect(page.locator(".card")).to_contain_text(["unusual AVR", "implausible disc", "large standard", "eye3.jpg"])
    expect(page.locator(".card")).to_have_count(60)
    page.locator(".card").last.scroll_into_view_if_needed()
    page.select_option("#order", '[1,"quality"]')
    expect(page.locator(".card").first).to_contain_text("eye3.jpg")
    expect(page.locator(".card").first).to_be_in_viewport()
    page.fill("#search", "eye314")
    expect(page.locator(".card")).to_have_count(1)
