import os

import pytest

from tests.cli_helpers import read_csv_rows, run_cli
from venule import UsageError
from venule.cohort.manifest import ManifestOptions, read_manifest

CLEAN = "path,id,eye,camera,microns_per_pixel,site\nsub/a.jpg,007,L,Cam 1,6.5,Zürich\nb.jpg,008,R,Cam 2,,Köln\n"
VARIANTS = {
    "byte order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("6.5", "6,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "title and empty rows": "Photographs, spring visit,,,,\n,,,,,\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "delimiter hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "other headings": CLEAN.replace("path,id,eye,camera,microns_per_pixel", "File Path,ID, Eye ,CAMERA,µm/px"),
    "other values": CLEAN.replace(",L,", ",os,").replace(",R,", ", Right eye (OD) ,").replace(",,K", ",N/A,K"),
    "remarks in headings": CLEAN.replace(
        "id,eye,camera,microns_per_pixel", "id,Eye (L/R),Camera [model],Scale (µm/px)"
    ),
    "line break in a heading": CLEAN.replace(",eye,", ',"Eye\n(L/R)",'),
    "backslashes": CLEAN.replace("/", "\\"),
}


@pytest.fixture
def notices():
    return []


@pytest.fixture
def read_entries(tmp_path, notices):
    def read_entries(content, **options):
        (tmp_path / "list.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_manifest(tmp_path / "list.csv", ManifestOptions(**options), notices.append))

    return read_entries


@pytest.mark.parametrize("variant", VARIANTS)
def test_spreadsheet_variants_give_the_same_entries(read_entries, notices, tmp_path, variant):
    assert [
        (entry.source, entry.eye, entry.camera, entry.microns_per_pixel, entry.carried, entry.faults)
        for entry in read_entries(VARIANTS[variant])
    ] == [
        (str(tmp_path / "sub/a.jpg"), "L", "Cam 1", 6.5, {"id": "007", "site": "Zürich"}, []),
        (str(tmp_path / "b.jpg"), "R", "Cam 2", None, {"id": "008", "site": "Köln"}, []),
    ]
    assert notices == []


def test_utf8_text_is_carried_unchanged(read_entries):
    text = "≥60 \u22121.25 东京 é ±0.5 µm ™"
    assert read_entries(f"path,age\na.jpg,{text}\n")[0].carried == {"age": text}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_require_the_option(read_entries, encoding):
    with pytest.raises(UsageError, match=f"cannot be read as UTF-8.*--encoding {encoding}"):
        read_entries(CLEAN.encode(encoding))
    assert read_entries(CLEAN.encode(encoding), encoding=encoding) == read_entries(CLEAN)


@pytest.mark.parametrize("marker", ["", ".", ".a", "NA", "#N/A", "#NULL!", "#REF!", "<NA>", "NaT", "?", "-999", "n.a."])
def test_missing_value_markers_are_empty_in_standard_columns(read_entries, marker):
    header = "id,visit,eye,microns_per_pixel,fovea_x,fovea_y,disc_mask,note"
    (entry,) = read_entries(f"path,{header}\na.jpg{f',{marker}' * 8}\n")
    assert (entry.eye, entry.microns_per_pixel, entry.fovea, entry.masks, entry.faults) == (None, None, None, {}, [])
    assert entry.carried == {"id": "", "visit": "", "note": marker}


def test_zero_is_an_id_but_a_missing_value_code_is_not(read_entries):
    entries = read_entries("path,id,visit\na.jpg,0,0\nb.jpg,-9,-9\n")
    assert [entry.carried for entry in entries] == [{"id": "0", "visit": "0"}, {"id": "", "visit": "-9"}]


@pytest.mark.parametrize("headings", ["ID,Visit", "Id (MRN),Visit (months)", "id #,VISIT #"])
def test_id_and_visit_get_standard_names(read_entries, headings):
    assert read_entries(f"path,{headings}\na.jpg,7,12\n")[0].carried == {"id": "7", "visit": "12"}


@pytest.mark.parametrize(
    ("id_heading", "visit_heading"),
    [("person_id", "visit_date"), ("Patient ID", "redcap_event_name"), ("subject_id", "Time point (months)")],
)
def test_synonyms_are_used_and_reported(read_entries, notices, id_heading, visit_heading):
    (entry,) = read_entries(f"path,{id_heading},{visit_heading}\na.jpg,7,12\n")
    assert entry.carried == {"id": "7", "visit": "12", id_heading: "7", visit_heading: "12"}
    assert f"'{id_heading}' is used as id" in notices[0]
    assert f"'{visit_heading}' is used as visit" in notices[1]


def test_standard_heading_takes_precedence_over_a_synonym(read_entries, notices):
    (entry,) = read_entries("path,visit_date,visit,id,person_id\na.jpg,2020-01-01,2,7,8\n")
    assert (entry.carried["id"], entry.carried["visit"], notices) == ("7", "2", [])


def test_competing_synonyms_are_reported_and_not_used(read_entries, notices):
    assert "id" not in read_entries("path,patient_id,subject_id\na.jpg,7,8\n")[0].carried
    assert [notice.split('"')[1] for notice in notices] == ["id=patient_id", "id=subject_id"]


@pytest.mark.parametrize(
    ("heading", "value", "name"),
    [
        ("record_id", "7", "id"),
        ("Participant", "7", "id"),
        ("exam_date", "2020-03-04", "visit"),
        ("vist", "1", "visit"),
        ("Which eye", "L", "eye"),
        ("manufacturers_model_name", "Eidon", "camera"),
        ("pixel spacing", "6", "microns_per_pixel"),
        ("mask", "m.png", "vessels_mask"),
        ("artery_segmentation", "m.png", "artery_mask"),
        ("Veins", "m.png", "vein_mask"),
        ("AV label", "m.png", "artery_vein_mask"),
    ],
)
def test_near_miss_notice_gives_an_option_that_works(read_entries, notices, heading, value, name):
    content = f"path,{heading}\na.jpg,{value}\n"
    assert read_entries(content)[0].carried == {heading: value}
    assert notices.pop().endswith(f'--column "{name}={heading}".')
    assert read_entries(content, columns={name: heading}) == read_entries(content.replace(heading, name))
    assert notices == []


def test_unrelated_headings_give_no_notice(read_entries, notices):
    read_entries("path,residence,image_id,birth_date,mask_quality,vein_occlusion,site\na.jpg,x,1,1950,good,no,A\n")
    assert notices == []


def test_separate_artery_and_vein_masks_are_read(read_entries, notices, tmp_path):
    (entry,) = read_entries("path,Artery mask,vein_mask_path\na.jpg,artery.png,vein.png\n")
    assert entry.masks == {"artery": str(tmp_path / "artery.png"), "vein": str(tmp_path / "vein.png")}
    assert notices == []


def test_explicit_heading_displaces_the_standard_one(read_entries):
    columns = {"path": "scan", "id": "record_id", "visit": "date"}
    (entry,) = read_entries("id,Record ID,Visit,date,scan\n1,007,x,2020-03-04,a.jpg\n", columns=columns)
    assert entry.path == "a.jpg"
    assert entry.carried == {"manifest_id": "1", "id": "007", "manifest_Visit": "x", "visit": "2020-03-04"}


@pytest.mark.parametrize("path", ["/images/cfp/a.dcm", "images/cfp/a.dcm"])
def test_root_is_suggested_and_resolves_paths(tmp_path, notices, path):
    (image := tmp_path / "images/cfp/a.dcm").parent.mkdir(parents=True)
    image.touch()
    (manifest := tmp_path / "images/manifest.tsv").write_text(f"laterality\tfilepath\nL\t{path}\nR\t{image}\n")
    list(read_manifest(manifest, notify=notices.append))
    assert f'--root "{tmp_path}"' in notices.pop()
    entries = read_manifest(manifest, ManifestOptions(root=tmp_path), notices.append)
    assert [(entry.source, entry.name) for entry in entries] == [(str(image), "images/cfp/a")] * 2
    assert notices == []


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("name,eye\na.jpg,L\n", {}, "no column named path.*--column path="),
        ("path,eye,Eye\na.jpg,L,R\n", {}, "more than one column for eye"),
        ("path,microns_per_pixel\na.jpg,6,5\n", {}, "line 2, has more values"),
        ('path,eye\n"a.jpg,L\nb.jpg,R\n', {}, "check its quotes"),
        ("path,id\na.jpg,1\n", {"columns": {"id": "recrd"}}, "no column 'recrd' to use as id"),
        ("path,n\na.jpg,1\n", {"columns": {"id": "n", "visit": "n"}}, "cannot be both id and visit"),
        ("path,n\na.jpg,1\n", {"columns": {"n": "id"}}, "must be one of path, id"),
        ("path\na.jpg\n", {"encoding": "utf-9"}, "cannot be read as utf-9"),
    ],
)
def test_invalid_manifest_is_refused_with_its_cause(read_entries, content, options, cause):
    with pytest.raises(UsageError, match=cause):
        read_entries(content, **options)


def test_rows_keep_their_values_and_scale_source(write_images, output_directory):
    manifest = write_images("a.jpg", "b.jpg", "c.jpg") / "list.csv"
    manifest.write_text(
        "id,path,microns_per_pixel,status,note\n"
        "1,typo.jpg,21,case,=1+1\n2,a.jpg,22,control,-5\n3,b.jpg,,case,@x\n4,c.jpg,0.024,case,\n5,,,case,\n"
    )
    run_cli("segment", manifest, "-o", output_directory, "--microns-per-pixel", "25", expected_status=1)
    rows = read_csv_rows(output_directory)
    columns = ("id", "status", "microns_per_pixel", "scale_source", "manifest_status", "note")
    assert [[row[column] for column in columns] for row in rows] == [
        ["1", "failed", "", "", "case", "'=1+1"],
        ["2", "ok", "22", "manifest", "control", "-5"],
        ["3", "ok", "25", "option", "case", "'@x"],
        ["4", "flagged", "", "", "case", ""],
        ["5", "failed", "", "", "case", ""],
    ]
    assert rows[0]["message"] == "the file is missing"
    assert "millimetres" in rows[3]["message"]

    manifest.write_text("record,path,microns_per_pixel\n1,/a.jpg,21\n2,a.jpg,22\n3,b.jpg,23\n4,c.jpg,24\n")
    run_cli("segment", manifest, "-o", output_directory, "--column", "id=record", "--root", manifest.parent)
    assert [(row["id"], row["microns_per_pixel"]) for row in read_csv_rows(output_directory)] == [
        (f"{n}", f"2{n}") for n in range(1, 5)
    ]


def test_ascii_locale_and_full_width_digits_are_read(write_images, tmp_path):
    (manifest := write_images("Zoë.jpg") / "list.csv").write_text(
        "path,microns_per_pixel\nZoë.jpg,\uff12\uff10\uff0e5\n", "utf-8"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run_cli("segment", manifest, "-o", tmp_path / "out", env=os.environ | locale)
    assert [(row["path"], row["microns_per_pixel"]) for row in read_csv_rows(tmp_path / "out")] == [("Zoë.jpg", "20.5")]
