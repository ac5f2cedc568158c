import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import cv2
import numpy as np
import onnxruntime
import pydicom
import pytest
from PIL import Image

from tests.cli_helpers import CLI_COMMAND, read_csv_rows, read_pixels, run_cli, snapshot_directory
from tests.dicom_helpers import build_dicom, compress_jpeg, save_dicom


def test_each_input_gets_a_row_and_distinct_files(write_images, output_directory, small_mask, fault_injection_env):
    names = ["a.png", "a.jpg", "A.JPEG", "1.2.840.1.png", "1.2.840.2.png", "visit 2/a.png", "œil.png", "=cmd|x.png"]
    input_directory = write_images(*names)
    (input_directory / "empty.jpg").touch()
    (input_directory / "cut.jpg").write_bytes((input_directory / "a.jpg").read_bytes()[:9000])
    (input_directory / "notes.txt").write_text("not an image")
    before = snapshot_directory(input_directory)
    process = run_cli(
        "segment",
        ".",
        "-o",
        output_directory,
        "--probability",
        cwd=input_directory,
        expected_status=1,
        env=fault_injection_env | {"OFFLINE": "1"},
    )

    rows = {row["path"].removeprefix("./"): row for row in read_csv_rows(output_directory)}
    assert sorted(rows) == sorted([*names, "empty.jpg", "cut.jpg"])
    assert rows["=cmd|x.png"]["path"] == "./=cmd|x.png"
    assert [rows[name]["status"] for name in names] == ["ok"] * 8
    assert len({rows[name]["vessels"].lower() for name in names}) == 8
    assert (rows["empty.jpg"]["status"], rows["empty.jpg"]["message"]) == ("failed", "the file is empty")
    assert "truncated" in rows["cut.jpg"]["message"]
    assert np.array_equal(read_pixels(output_directory / rows["a.png"]["vessels"]), small_mask * 255)
    assert read_pixels(output_directory / rows["a.png"]["probability"])[small_mask].min() > 0.2 * 65535
    assert read_pixels(output_directory / rows["a.png"]["overlay"]).shape == (*small_mask.shape, 3)
    assert "8 ok, 0 flagged, 2 failed" in process.stdout
    assert process.stderr == ""
    assert snapshot_directory(input_directory) == before
    metadata = json.loads((output_directory / "run.json").read_text())
    assert metadata["format_version"] == 4
    assert {"version", "vessels model", "vessels model's name"} <= metadata["settings"][
        rows["a.png"]["settings"]
    ].keys()


@pytest.mark.parametrize("subdirectory", ["results", "."])
def test_results_inside_the_input_directory_are_not_inputs(write_images, subdirectory):
    input_directory = write_images("a.jpg")
    for _ in range(2):
        run_cli("segment", input_directory, "-o", input_directory / subdirectory)
    assert len(read_csv_rows(input_directory / subdirectory)) == 1


def test_foreign_files_are_never_overwritten(write_images):
    input_directory = write_images("vessels/a.png", "a.png")
    before = snapshot_directory(input_directory)
    assert (
        "choose another output directory"
        in run_cli("segment", input_directory / "a.png", "-o", input_directory, expected_status=2).stderr
    )
    assert snapshot_directory(input_directory) == before


def test_dicom_outputs_have_frames_and_no_patient_data(tmp_path, output_directory, small_retina, small_mask):
    (input_directory := tmp_path / "export").mkdir()
    tags = {"ImageLaterality": "L", "ManufacturerModelName": "Cam 9", "PixelSpacing": [0.023, 0.023]}
    save_dicom(compress_jpeg(build_dicom(small_retina[None], **tags)), input_directory / "IM1")
    frames = np.stack([small_retina, small_retina * 0, small_retina[::-1]])
    save_dicom(build_dicom(frames, PixelSpacing=[1, 1]), input_directory / "IM2")
    (input_directory / "IM3").write_bytes((input_directory / "IM2").read_bytes()[:5000])
    process = run_cli("segment", input_directory, "-o", output_directory, "--dicom-seg", expected_status=1)
    run_cli("report", output_directory)

    single, first, blank, third, *truncated = read_csv_rows(output_directory)
    columns = ("eye", "camera", "microns_per_pixel", "scale_source", "frame")
    assert [single[column] for column in columns] == ["L", "Cam 9", "23", "dicom", ""]
    assert [row["frame"] + row["status"] for row in (first, blank, third)] == ["1ok", "2failed", "3ok"]
    assert first["microns_per_pixel"] == ""
    assert "scale is refused" in first["message"]
    assert {row["status"] for row in truncated} == {"failed"}
    assert np.array_equal(read_pixels(output_directory / first["vessels"]) > 0, small_mask)
    assert np.array_equal(
        pydicom.dcmread(output_directory / third["dicom_seg"]).pixel_array,
        read_pixels(output_directory / third["vessels"]) > 0,
    )
    written = [path.read_bytes() for path in output_directory.rglob("*") if path.is_file() and path.suffix != ".dcm"]
    for secret in (b"SECRET", b"19010203"):
        assert not any(secret in content for content in (*written, (process.stdout + process.stderr).encode()))


CAPTIONS = {
    "in a corner": (None, None, (4, 20)),
    "on a white strip across the retina": (np.s_[-34:, :], (255, 255, 255), (170, 510)),
    "on a grey strip above it": (np.s_[:30, :], (190, 190, 190), (170, 20)),
    "on a blue label that overlaps it": (np.s_[440:474, :230], (30, 60, 200), (60, 464)),
}


@pytest.mark.parametrize("command", ["measure", "enhance"])
def test_burnt_in_text_reaches_no_output(tmp_path, output_directory, small_retina, command):
    text_masks = []
    for index, (window, background, origin) in enumerate(CAPTIONS.values()):
        captioned = small_retina.copy()
        text_masks.append(
            cv2.putText(np.zeros(captioned.shape[:2], np.uint8), "NAME 1901", origin, 0, 0.55, 255, 2) > 0
        )
        if background:
            captioned[window] = background
        captioned[text_masks[-1]] = 0 if background and max(background[:2]) > 127 else 255
        Image.fromarray(captioned).save(tmp_path / f"{index}.jpg", quality=90)
    run_cli(command, *sorted(tmp_path.glob("*.jpg")), "-o", output_directory)
    for row, text_mask in zip(read_csv_rows(output_directory), text_masks, strict=True):
        images = [
            read_pixels(output_directory / cell)
            for cell in row.values()
            if cell.endswith((".png", ".jpg")) and cell != row["path"]
        ]
        near_text = cv2.dilate(text_mask.view(np.uint8), np.ones((3, 3))) > 0
        # A zone's circle may cross the caption, so only 90% of its pixels must be black.
        assert max(np.quantile(image[:, -text_mask.shape[1] :][near_text], 0.9) for image in images) < 8
        assert (len(images) > 2, row["status"]) == (True, "ok")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--model", "nonesuch"], "there is no model 'nonesuch'"),
        (["--model", "landmarks"], "not vessels"),
        (["--microns-per-pixel", "0.006"], "likely in millimetres"),
        pytest.param(
            ["--device", "cuda"],
            "cannot use the GPU",
            marks=pytest.mark.skipif(
                "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="has CUDA"
            ),
        ),
    ],
)
def test_invalid_option_is_refused_before_anything_is_written(
    write_images, output_directory, options, expected_message
):
    assert (
        expected_message
        in run_cli("segment", write_images("a.jpg"), "-o", output_directory, *options, expected_status=2).stderr
    )
    assert not output_directory.exists()


def test_terminal_gets_a_progress_bar(write_images, output_directory):
    controller, terminal = pty.openpty()
    command = [*CLI_COMMAND, "segment", write_images("a.jpg"), "-o", output_directory]
    output = b""
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        with suppress(OSError):  # Linux ends a closed terminal's output with an error
            while chunk := os.read(controller, 4096):
                output += chunk
    os.close(controller)
    assert b"1/1" in output
    assert b"left" in output


def test_help_imports_no_numerical_library():
    script = "import sys, venule.cli; assert not {'numpy', 'torch', 'cv2', 'onnxruntime'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "segment" in run_cli("--help").stdout
