from dataclasses import replace

import cv2
import numpy as np
import pytest

import venule
from benchmarks.synthetic_changes import apply_smooth_warp, extract_centrelines, narrow_vessels, select_trunk_segment
from tests.cli_helpers import read_csv_rows, read_pixels, run_cli
from venule.imaging.resampling import resize_image
from venule.longitudinal.dictionary import MATCHED_SEGMENT_COLUMNS


@pytest.fixture(scope="module")
def before(retina):
    return venule.measure(retina)


def get_calibre_changes(change):
    return [change["calibre_change_artery_pct"], change["calibre_change_vein_pct"]]


def compare_with_same_anatomy(before, pixels):
    """Skip the networks, for a change too small to move the masks."""
    return venule.Change.from_anatomies(
        [before.photograph, replace(before.photograph, pixels=pixels)], [before.anatomy] * 2
    )


def test_narrowed_arteries_are_detected_through_another_gaze_and_size(before, retina):
    after = apply_smooth_warp(narrow_vessels(retina, extract_centrelines(before, "artery"), 0.95), seed=3)[0]
    change = venule.compare(before, resize_image(after, (1100, 1100)))
    assert get_calibre_changes(change) == pytest.approx([-5, 0], abs=0.5)
    assert change["changed"].split() == ["calibre_artery", "calibre_ratio"]
    assert (change["calibre_verdict_artery"], change["calibre_verdict_vein"]) == ("narrowed", "unchanged")
    assert change["calibre_change_artery_low_pct"] < -5 < change["calibre_change_artery_high_pct"] < 0


def test_noise_does_not_shrink_a_change(before, retina):
    noise = np.random.default_rng(0).normal(0, 8, (*retina.shape[:2], 1))
    narrowed = narrow_vessels(retina, extract_centrelines(before, "artery"), 0.9)
    quiet, noisy, noise_only = (
        compare_with_same_anatomy(before, np.uint8(pixels.clip(0, 255)))["calibre_change_artery_pct"]
        for pixels in (narrowed, narrowed + noise, retina + noise)
    )
    assert 100 * ((100 + noisy) / (100 + noise_only) - 1) == pytest.approx(quiet, abs=0.5)


def test_focal_narrowing_is_listed_first_and_is_all_that_is_coloured(before, retina):
    trunk = select_trunk_segment(before)
    change = compare_with_same_anatomy(before, narrow_vessels(retina, [trunk], 0.8))
    first, *_ = rows = change.segments()
    assert list(first) == list(MATCHED_SEGMENT_COLUMNS)
    assert (first["kind"], first["significant"]) == ("artery", 1)
    assert first["calibre_change_low_pct"] < first["calibre_change_pct"] < first["calibre_change_high_pct"] < 0
    assert first["calibre_change_pct"] == pytest.approx(-20, abs=4)
    assert change["changed_segment_count"] == sum(row["significant"] for row in rows) <= 3
    assert change["changed"] is None

    change_map = change.overlay()[:-120].astype(int)  # without the legend
    blueness = change_map[..., 2] - change_map[..., 0]
    points = np.argwhere(blueness > 100)[:, ::-1] * retina.shape[1] / change_map.shape[1]
    assert len(points) > 200
    assert np.hypot(*(points - trunk[:, :2].mean(axis=0)).T).max() < 1.2 * before.disc.diameter
    assert blueness.min() > -50


def test_blur_and_illumination_are_not_change(before, retina):
    change = venule.compare(before, cv2.GaussianBlur(np.uint8(retina * 0.8), (0, 0), 1.8))
    assert change["blur_change_pct"] > 15
    assert get_calibre_changes(change) == pytest.approx([0, 0], abs=1)
    assert (change["changed"], change["changed_segment_count"]) == (None, 0)


def test_removed_vessel_counts_as_length_lost(before, retina):
    centreline = max(extract_centrelines(before, "vein"), key=len)
    stroke = cv2.polylines(np.zeros(retina.shape[:2], np.uint8), [np.int32(centreline[:, :2])], False, 1, 26)
    change = venule.compare(before, cv2.inpaint(retina, stroke, 5, cv2.INPAINT_TELEA))
    expected_pct = (
        100 * len(centreline) / sum(len(vessel.points) for vessel in before.raw_biomarkers.vasculature.vessels)
    )
    assert change["length_lost_pct"] - change["length_gained_pct"] == pytest.approx(expected_pct, rel=0.4)


def test_fellow_eye_and_ungradable_image_give_a_reason_and_no_value(before, retina):
    for after, code in ((np.fliplr(retina), "fellow_eyes"), (cv2.blur(retina, (41, 41)), "photograph_flagged")):
        change = venule.compare(before, after)
        assert ([reason.code for reason in change.reasons], get_calibre_changes(change)) == ([code], [None, None])


def test_real_repeats_agree_and_another_participant_is_refused(public_data):
    first, second, other = (
        public_data / f"TVHL/repeats/{name}.jpg" for name in ("1221_OD_1", "1221_OD_2", "1223_OD_1")
    )
    measurement = venule.measure(first)
    assert get_calibre_changes(venule.compare(measurement, second)) == pytest.approx([0, 0], abs=3)
    assert [reason.code for reason in venule.compare(measurement, other).reasons] == ["not_same_eye"]


def test_compare_cli_orders_visits_reuses_measurements_and_carries_columns(write_images, tmp_path):
    directory, out = write_images("a.jpg", "b.png"), tmp_path / "out"
    rows = ["b.png,1,24 months,63,x", "a.jpg,1,baseline,61,y", "a.jpg,2,03/04/2020,,", "b.png,2,04/03/2020,,"]
    rows += ["a.jpg,3,soon,,", "b.png,3,2,,"]
    (manifest := directory / "visits.csv").write_text("\n".join(["Path,ID,Visit,age,changed", *rows]))
    run_cli("measure", manifest, "-o", out)
    modification_time = (out / read_csv_rows(out)[0]["vessels"]).stat().st_mtime_ns
    run_cli("compare", manifest, "-o", out)
    pair, *unpaired = read_csv_rows(out / "changes.csv")
    assert (out / read_csv_rows(out)[0]["vessels"]).stat().st_mtime_ns == modification_time
    assert [pair[name] for name in ("id", "eye", "before", "after", "status")] == ["1", "L", "a.jpg", "b.png", "ok"]
    assert [pair[name] for name in ("age", "manifest_changed", "changed", "interval_years")] == ["63", "x", "", "2"]
    vein_change = float(pair["calibre_change_vein_pct"])
    assert vein_change == pytest.approx(0, abs=1)
    vein_rate = 100 * ((1 + vein_change / 100) ** 0.5 - 1)
    assert float(pair["calibre_change_vein_pct_per_year"]) == pytest.approx(vein_rate, rel=1e-4)
    assert read_pixels(out / pair["warped"]).shape == read_pixels(out / pair["change_map"]).shape
    assert len(read_csv_rows(out / pair["matched_segments"])) > 20
    assert [row["reasons"] for row in unpaired] == ["date_ambiguous", "date_ambiguous", "visit_unordered", "one_visit"]
    assert {*pair} - {entry["name"] for entry in read_csv_rows(out / "dictionary.csv")} == {"age", "manifest_changed"}

    manifest.write_text(manifest.read_text().replace("24 months", "V2"))
    run_cli("measure", manifest, "-o", out)
    pair = read_csv_rows(out / "changes.csv")[0]
    assert (pair["interval_years"], pair["calibre_change_vein_pct_per_year"]) == ("", "")
    assert (pair["reasons"], float(pair["calibre_change_vein_pct"])) == ("no_yearly_rate", vein_change)
