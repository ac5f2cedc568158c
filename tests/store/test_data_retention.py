"""A command never destroys what it did not just replace."""

import os
import random
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import venule
from tests.cli_helpers import read_csv_rows, read_pixels, run_cli, snapshot_directory, start_cli, wait_until
from venule.store import database
from venule.tables import write_table

pytestmark = pytest.mark.usefixtures("cached_workers")


def segment(inputs, output_directory="out", **options):
    return venule.run("segment", inputs, output_directory, **options)


def get_image_index(row, output_directory="out"):
    return 520 - len(read_pixels(Path(output_directory, row["vessels"])))


def count_reused(results):
    return results.counts["image"].reused_count


def edit_mask(path):
    with Image.open(path) as mask:
        mask.rotate(180).save(path)
    return Path(path).read_bytes()


def test_edited_mask_is_not_overwritten_and_can_be_measured(write_image):
    write_image("photos/x.jpg", 0)
    (original,) = venule.run("measure", "photos", "out")
    pixels = read_pixels(mask := Path("out/artery_vein/x.png")).copy()
    pixels[:, 400:] = 0
    Image.fromarray(pixels).save(mask)
    edited_content = mask.read_bytes()
    results = venule.run("measure", "photos", "out")
    assert "artery_vein/x.png, are left as they are" in " ".join(results.notices)
    assert list(results) == [original | {"artery_vein": "artery_vein/x@venule.png"}]
    Path("list.csv").write_text(f"path,artery_vein_mask\nphotos/x.jpg,{mask}\n")
    for expected_reused_count in (0, 1):
        (row,) = results = venule.run("measure", "list.csv", "out")
        assert count_reused(results) == expected_reused_count
        assert (row["status"], row["own_masks"]) == ("ok", "artery_vein")
        assert np.array_equal(read_pixels(Path("out", row["vessels"])) > 0, pixels.any(axis=2))
        assert mask.read_bytes() == edited_content


def test_smaller_command_without_the_manifest_removes_nothing(write_image):
    write_image("photos/x.jpg", 0)
    Path("list.csv").write_text("id,path,eye,site\n007,photos/x.jpg,L,Bern\n")
    (original,) = venule.run("measure", "list.csv", "out", segments=True, microns_per_pixel=24)
    files = {name: content for name, content in snapshot_directory(Path("out")).items() if "/" in name}
    (row,) = segment("photos", probability=True)
    assert row == original | {"probability": "probability/photos/x.png", "settings": row["settings"]}
    assert original["crae_um"] > 0
    assert files.items() <= snapshot_directory(Path("out")).items()


def test_edited_table_contributes_only_its_added_columns(write_image):
    write_image("photos/a.jpg", 0), write_image("photos/b.jpg", 1)
    segment("photos")
    header, line_a, line_b = (table := Path("out/results.csv")).read_text().replace(",", ";").splitlines()
    edited_text = f"{header};Güte\n{line_b};'=B\n{line_a.replace(';ok;', ';bad;')};A\n"
    Path("photos").rename("renamed")
    table.write_text(edited_text, "cp1252")
    with pytest.raises(venule.UsageError, match="no longer UTF-8"):
        segment("renamed")
    assert table.read_text("cp1252") == edited_text

    table.write_text(edited_text, "utf-8-sig")
    results = segment("renamed")
    assert [(row["status"], row["Güte"]) for row in results] == [("ok", "A"), ("ok", "=B")]
    assert Path("out/kept/results-1.csv").read_text("utf-8-sig") == edited_text
    assert "results-1.csv" in " ".join(results.notices)
    assert [row["Güte"] for row in segment("renamed")] == ["A", "=B"]
    assert len(list(Path("out/kept").iterdir())) == 1


def test_unmounted_disk_loses_no_result_and_hides_no_manifest_change(write_image):
    write_image("disk/a.jpg", 0)
    Path("list.csv").write_text("path\ndisk/a.jpg\n")
    (original,) = segment("list.csv")
    Path("disk").rename("unmounted")
    (row,) = results = segment("list.csv", probability=True)
    assert (row["status"], row["reasons"], row["quality"]) == ("ok", "input_not_found", original["quality"])
    assert "was not found" in " ".join(results.notices)
    Path("list.csv").write_text("path,microns_per_pixel\ndisk/a.jpg,20\n")
    assert [row["reasons"] for row in segment("list.csv")] == ["result_outdated input_not_found"]
    Path("list.csv").write_text("path\ndisk/a.jpg\n")
    Path("unmounted").rename("disk")
    assert list(segment("list.csv")) == [original]


def test_image_is_identified_by_content_and_read_only_when_touched(write_image, monkeypatch):
    write_image("siteA/photos/IMG_0001.jpg", 1), write_image("siteB/photos/IMG_0001.jpg", 2)
    output_directory = Path("out").resolve()
    monkeypatch.chdir("siteA")
    segment("photos", output_directory)
    monkeypatch.chdir("../siteB")
    Path("../siteA").rename("../done")
    assert [get_image_index(row, output_directory) for row in segment("photos", output_directory)] == [1, 2]

    Path("photos").rename("renamed")
    Path("renamed/IMG_0001.jpg").chmod(0o400)
    results = segment(["renamed", "../done"], output_directory)
    assert count_reused(results) == 2
    assert [(row["reasons"], get_image_index(row, output_directory)) for row in results] == [(None, 2), (None, 1)]
    monkeypatch.setattr(database, "compute_checksum", lambda path: pytest.fail(f"{path} was read again"))
    assert count_reused(segment(["renamed", "../done"], output_directory)) == 2


def test_rows_removed_from_a_manifest_are_withdrawn_and_can_return(write_image):
    for index in range(3):
        write_image(f"photos/{index}.jpg", index)
    Path("list.csv").write_text("id,path\n1,photos/0.jpg\n2,photos/1.jpg\n")
    original_rows = list(segment("list.csv"))
    Path("list.csv").write_text("id,path\n1,photos/2.jpg\n")
    results = segment("list.csv")
    assert [get_image_index(row) for row in results] == [2]
    assert "2 earlier result(s) left the table" in " ".join(results.notices)
    withdrawn_rows = read_csv_rows(Path("out/withdrawn.csv"))
    assert [(row["id"], get_image_index(row)) for row in withdrawn_rows] == [("1", 0), ("2", 1)]
    assert [path.name for path in Path("out/vessels/photos").iterdir()] == ["2.png"]
    Path("list.csv").write_text("id,path\n1,photos/0.jpg\n2,photos/1.jpg\n")
    assert (count_reused(results := segment("list.csv")), list(results)) == (2, original_rows)


def test_result_is_kept_when_reprocessing_fails(write_image):
    write_image("x.jpg", 0)
    (original,) = venule.run("measure", "x.jpg", "out")
    Path("list.csv").write_text("path,disc_mask\nx.jpg,mistyped.png\n")
    assert [row["reasons"] for row in venule.run("measure", "list.csv", "out")] == ["bad_mask"]
    (kept,) = read_csv_rows(Path("out/withdrawn.csv"))
    assert (float(kept["avr"]), get_image_index(kept)) == (original["avr"], 0)


def test_rows_of_an_earlier_model_are_flagged(write_image):
    write_image("a.jpg", 0), write_image("b.jpg", 1)
    segment("a.jpg")
    assert [row["reasons"] for row in segment("b.jpg", model="fast")] == ["other_settings", None]
    assert [row["status"] for row in segment(["a.jpg", "b.jpg"], model="fast")] == ["ok", "ok"]
    assert [row["status"] for row in read_csv_rows(Path("out/kept/results-1.csv"))] == ["flagged", "ok"]


CORRUPTIONS = {
    "empty": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"not a database" * 1000),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:9000]),
    "deleted with its directory": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_database_stops_the_run_and_can_be_recovered(write_image, corruption):
    write_image("site/a.jpg", 0), write_image("site/b.jpg", 1)
    Path("site/list.csv").write_text("id,path,eye\n007,a.jpg,L\n008,b.jpg,\n")
    first, second = segment("site/list.csv")
    edited_content, files = edit_mask("out/vessels/b.png"), snapshot_directory(Path("out"))
    CORRUPTIONS[corruption](Path("out/.venule/ledger.sqlite"))
    with pytest.raises(venule.UsageError, match="venule recover"):
        segment("site/list.csv")
    assert snapshot_directory(Path("out")) == files
    assert "2 input(s)" in run_cli("recover", "out").stdout
    assert count_reused(results := segment("site/list.csv")) == 1
    assert list(results) == [first, second | {"vessels": "vessels/b@venule.png"}]
    assert Path("out/vessels/b.png").read_bytes() == edited_content
    with pytest.raises(venule.UsageError, match="is intact"):
        venule.recover("out")


class FileSequence:
    """Random changes to a user's files, and everything that no run may lose."""

    def __init__(self, write_image, seed):
        self.write_image, self.random = write_image, random.Random(seed)
        self.image_directory, self.index_by_name, self.image_count = Path("photos-0"), {}, 0
        self.finished_indices, self.edited_masks, self.grades = set(), {}, {}
        self.add_image(), self.add_image()

    def add_image(self):
        self.replace_image(f"{self.image_count}.jpg")

    def replace_image(self, name=None):
        name = name or self.random.choice(sorted(self.index_by_name))
        self.write_image(self.image_directory / name, self.image_count)
        self.index_by_name[name], self.image_count = self.image_count, self.image_count + 1

    def rename_directory(self):
        self.image_directory = self.image_directory.rename(f"photos-{self.random.getrandbits(20)}")

    def touch_image(self):
        (self.image_directory / self.random.choice(sorted(self.index_by_name))).touch()

    def edit_mask(self):
        path = self.random.choice(sorted(Path("out/vessels").rglob("*.png")))
        self.edited_masks[path] = edit_mask(path) + bytes(len(self.edited_masks) + 1)
        path.write_bytes(self.edited_masks[path])

    def add_grades(self):
        rows = read_csv_rows(Path("out"))
        self.grades |= {row["checksum"].partition("-")[0]: f"g{self.random.random()}" for row in rows}
        graded_rows = [row | {"grade": self.grades[row["checksum"].partition("-")[0]]} for row in rows]
        write_table(Path("out/results.csv"), list(graded_rows[0]), graded_rows)

    def choose_inputs(self):
        if self.random.random() < 0.4:
            return self.image_directory, set(self.index_by_name.values())
        names = self.random.sample(sorted(self.index_by_name), len(self.index_by_name) - 1)
        Path("list.csv").write_text("path\n" + "".join(f"{self.image_directory}/{name}\n" for name in names))
        return "list.csv", {self.index_by_name[name] for name in names}

    def kill_run(self):
        self.add_image()
        with start_cli("segment", self.choose_inputs()[0], "-o", "out", "--model", "fast", "--probability") as process:
            wait_until(lambda: process.poll() is not None or any(Path("out/.venule/scratch").glob("*.png")))
            time.sleep(self.random.uniform(0, 0.03))
            process.kill()
        self.run_and_check()

    def run_and_check(self):
        inputs, expected_indices = self.choose_inputs()
        rows = list(segment(inputs, model="fast", probability=self.random.random() < 0.2))
        indices = [get_image_index(row) for row in rows]
        withdrawn_rows = read_csv_rows(Path("out/withdrawn.csv")) if Path("out/withdrawn.csv").exists() else []
        self.finished_indices |= expected_indices
        assert len(indices) == len(set(indices))
        assert expected_indices <= set(indices)
        assert self.finished_indices <= {*indices, *map(get_image_index, withdrawn_rows)}
        assert all(path.read_bytes() == content for path, content in self.edited_masks.items())
        for row in (*rows, *withdrawn_rows):
            assert (row.get("grade") or None) == self.grades.get(row["checksum"].partition("-")[0])


@pytest.mark.parametrize("seed", range(int(os.environ.get("VENULE_SEQUENCES", 2))))
def test_random_file_changes_and_kills_lose_nothing(write_image, seed):
    sequence = FileSequence(write_image, seed)
    sequence.run_and_check()
    changes = [sequence.add_image, sequence.replace_image, sequence.rename_directory]
    changes += [sequence.touch_image, sequence.edit_mask, sequence.add_grades]
    for is_killed in (False, True, False, False, True):
        for change in sequence.random.sample(changes, 3):
            change()
        sequence.kill_run() if is_killed else sequence.run_and_check()
