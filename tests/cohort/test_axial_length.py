import pytest

import venule
from venule.cohort.manifest import read_manifest


def test_microns_follow_bennetts_correction_and_nothing_else_does(write_images, tmp_path):
    manifest = write_images("a.png") / "list.csv"
    manifest.write_text("path,id,Axial length (mm)\na.png,1,\na.png,2,28.898\na.png,3,2.4\n")
    plain, long_eye, invalid = venule.run("measure", manifest, tmp_path / "out", microns_per_pixel=24, workers=1)
    assert [row["axial_length_factor"] for row in (plain, long_eye, invalid)] == [None, pytest.approx(1.2), None]
    assert long_eye["axial_length_mm"] == "28.898"
    for column in ("microns_per_pixel", "disc_diameter_um", "calibre_um"):
        assert long_eye[column] == pytest.approx(1.2 * plain[column], rel=1e-4)
    assert long_eye["calibre_px"] == plain["calibre_px"] == invalid["calibre_px"]
    assert (invalid["status"], invalid["calibre_um"]) == (plain["status"], None)
    assert "axial_length_mm is invalid: it is '2.4'" in invalid["message"]


def test_axial_length_changes_the_signature_only_when_it_is_given(tmp_path):
    (manifest := tmp_path / "list.csv").write_text("path,axial_length_mm\na.png,NA\na.png,23\na.png,24\n")
    (plain_manifest := tmp_path / "plain.csv").write_text("path\na.png\n")
    plain, missing, *others = (
        entry.compute_signature({}) for path in (plain_manifest, manifest) for entry in read_manifest(path)
    )
    assert plain == missing
    assert len({plain, *others}) == 3
