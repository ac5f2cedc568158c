"""Pairs of visits, in Chromium: one eye with a known local narrowing, one with a general one, and one unchanged."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import venule
from benchmarks.synthetic_changes import extract_centrelines, narrow_vessels, select_trunk_segment


@pytest.fixture(scope="module")
def study(tmp_path_factory, retina):
    """The output directory of `compare`, and the (points, 2) centreline that was narrowed in participant `local`."""
    directory, measurement = tmp_path_factory.mktemp("pairs"), venule.measure(retina)
    segment = select_trunk_segment(measurement)
    later_images = {
        "same": retina,
        "local": narrow_vessels(retina, [segment], 0.7),
        "general": narrow_vessels(retina, extract_centrelines(measurement, "artery"), 0.85),
    }
    lines, generator = ["path,id,visit,camera"], np.random.default_rng(0)
    for participant, later in later_images.items():
        for visit, pixels in (("2020-01-15", retina), ("2022-03-20", later)):
            noisy = (pixels + generator.normal(0, 1, pixels.shape)).clip(0, 255).round().astype(np.uint8)
            Image.fromarray(noisy).save(directory / (name := f"{participant}{visit[3]}.png"), compress_level=1)
            lines.append(f"{name},{participant},{visit},Camera {participant}")
    (directory / "list.csv").write_text("\n".join(lines))
    venule.run("compare", directory / "list.csv", directory / "out")
    return directory / "out", segment[:, :2]


def test_verdicts_segments_flicker_and_exclusion(study, start_server, open_tab):
    output_directory, narrowed_centreline = study
    (page := open_tab(start_server(output_directory))).select_option("#table", "pairs")
    expect(page.locator(".card")).to_contain_text(["arteries narrowed", "local", "no change detected"])
    expect(page.locator("#camera")).to_contain_text("Camera local")
    page.click("#counts .changed")
    expect(page.locator(".card")).to_have_count(2)

    page.click(".card:has-text('general')")
    expect(page.locator("#change-verdicts")).to_contain_text(re.compile(r"Arteries narrowed.1\d\.\d% \(95% interval"))
    expect(page.locator("#change-verdicts")).to_contain_text("Veins: no change detected")
    page.click("#next")
    expect(page.locator("#name")).to_contain_text("local")
    page.locator("#segments button").first.click()
    expect(page.locator("#segments button").first).to_contain_text(re.compile("artery.*narrowed"))
    expect(page.locator("#segment-detail")).to_contain_text(re.compile("Artery .*95% interval.*2020-01-15.*2022-03-20"))
    expect(page.locator("#segment-detail .crop").last).to_be_in_viewport(ratio=1)
    shown = np.array(page.evaluate("pairView.selected.centreline"))
    distances = np.linalg.norm(narrowed_centreline - shown[:, None], axis=2).min(axis=1)
    assert (distances < 5).sum() >= 3  # The ends of the two segments need not coincide.

    page.click("#layers label:has-text('Flicker')")
    for text, is_later in (("Later visit: 2022-03-20", True), ("Earlier visit: 2020-01-15", False)):
        page.wait_for_function(
            """([text, isLater]) => document.querySelector("#visit-label").textContent === text
                && document.querySelector("[data-column=warped]").hidden !== isLater""",
            arg=[text, is_later],
        )

    page.click("#close")
    page.select_option("#table", "images")
    page.locator(".card:has-text('general2')").press("x")
    expect(page.locator("#counts")).to_contain_text("1 excluded")
    page.select_option("#table", "pairs")
    expect(page.locator("#counts")).to_contain_text(re.compile("1 changed.*1 excluded"))


def test_a_copy_shows_changed_segments_without_visit_dates(study, open_tab, tmp_path):
    path = venule.report(study[0], tmp_path / "copy")
    assert "2022-03-20" not in path.read_text()
    (page := open_tab(path.as_uri())).select_option("#table", "pairs")
    page.click(".card:has-text('local')")
    page.locator("#segments button.changed").first.click()
    expect(page.locator("#segment-detail")).to_contain_text("Later visit")
    expect(page.locator("#layer-images img")).not_to_have_js_property("naturalWidth", 0)
