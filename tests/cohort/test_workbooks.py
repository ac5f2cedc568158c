import io
import zipfile
from datetime import datetime

import pytest
from openpyxl import Workbook

from venule import UsageError
from venule.cohort.manifest import read_manifest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "list.xlsx"


def build_sheet(*rows):
    sheet = Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


def read_entries(sheet, path, notify=lambda notice: None):
    sheet.parent.save(path)
    return list(read_manifest(path, notify=notify))


def replace_xml(path, replacements):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name).replace(b" />", b"/>").replace(b"<v></v>", b"<v/>")
            for old, new in replacements.items():
                content = content.replace(old, new)
            target.writestr(name, content)


def test_cells_are_read_as_displayed(path):
    header = ["ID", "Path", "Eye (L/R)", "µm/px", "visit"]
    sheet = build_sheet(["Spring visit", "=TODAY()"], [], header, [7, "a.jpg", "OS", 6.5, datetime(2020, 3, 4)])
    sheet["A4"].number_format = "000"
    sheet.parent.create_sheet("Notes", 0).append(["Read me", "=1+1"])
    (entry,) = read_entries(sheet, path)
    assert (entry.path, entry.eye, entry.microns_per_pixel) == ("a.jpg", "L", 6.5)
    assert entry.carried == {"id": "007", "visit": "2020-03-04"}


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        ("yyyy-mm-dd", "2020-03-04"),
        ('[$-th-TH]d "th" mmmm yyyy', "2020-03-04"),
        ("m/d/yy h:mm", "2020-03-04 09:30"),
        ("yyyy-mm-dd hh:mm:ss", "2020-03-04 09:30:15"),
    ],
)
def test_hidden_time_is_dropped(path, number_format, expected):
    sheet = build_sheet(["path", "visit"], ["a.jpg", datetime(2020, 3, 4, 9, 30, 15)])
    sheet["B2"].number_format = number_format
    assert read_entries(sheet, path)[0].carried == {"visit": expected}


def test_merged_value_fills_its_rows_only(path):
    rows = [[7, "a.jpg", 1], [None, "b.jpg", 2], [None, "c.jpg"], [], [None, "d.jpg"]]
    sheet = build_sheet(["id", "path", "visit"], *rows)
    sheet.merge_cells("A2:A5")
    sheet.merge_cells("C3:C4")
    actual = [(entry.carried["id"], entry.carried["visit"]) for entry in read_entries(sheet, path)]
    assert actual == [("7", "1"), ("7", "2"), ("7", "2"), ("", "")]


def test_hidden_rows_are_read_and_counted(path):
    sheet, notices = build_sheet(["path"], ["a.jpg"], ["b.jpg"], [], ["c.jpg"]), []
    for row_number in (3, 4, 5):
        sheet.row_dimensions[row_number].hidden = True
    assert len(read_entries(sheet, path, notices.append)) == 3
    assert "2 row(s) that are hidden" in notices[0]


@pytest.mark.parametrize("placeholder", [b"<v/>", b"<v>0</v>"])
def test_uncalculated_formula_is_refused(path, placeholder):
    build_sheet(["path", "id"], ["a.jpg", "=3+4"]).parent.save(path)
    replace_xml(path, {b"<v/>": placeholder})
    with pytest.raises(UsageError, match="cell B2: a formula has no saved value: open the workbook and save it"):
        list(read_manifest(path))


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ({b"<v/>": b"<v>7</v>"}, "7"),
        ({b"<v/>": b"<v>0</v>", b'fullCalcOnLoad="1"': b""}, "0"),
        ({b'<c r="B2"': b'<c r="B2" t="str"'}, ""),
    ],
)
def test_calculated_formula_gives_its_saved_value(path, replacements, expected):
    build_sheet(["path", "visit"], ["a.jpg", "=C2"]).parent.save(path)
    replace_xml(path, replacements)
    assert next(read_manifest(path)).carried == {"visit": expected}


def test_several_tables_and_damaged_files_are_refused(path):
    sheet = build_sheet(["path"], ["a.jpg"])
    sheet.parent.copy_worksheet(sheet)
    with pytest.raises(UsageError, match="several sheets"):
        read_entries(sheet, path)
    path.write_text("path\na.jpg\n")
    with pytest.raises(UsageError, match="not a workbook"):
        next(read_manifest(path))
