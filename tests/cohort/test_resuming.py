"""Whatever stops a run, the same command finishes it."""

import json
import shutil
import signal
from pathlib import Path

import onnx
import pytest
from PIL import Image

from tests.cli_helpers import read_csv_rows, read_pixels, run_cli, snapshot_directory, start_cli, wait_until
from venule.models.registry import resolve_model_path


def get_mask_times(output_directory):
    return {path.name: path.stat().st_mtime_ns for path in (output_directory / "vessels").iterdir()}


def test_repeatedly_killed_run_equals_an_uninterrupted_run(write_images, output_directory, tmp_path):
    images = write_images(*(f"{index}.jpg" for index in range(12)))
    run_cli("segment", images, "-o", tmp_path / "uninterrupted")
    for pattern, file_count in (("vessels/*", 1), ("overlay/*", 4), ("preview/*", 7)):
        with start_cli("segment", images, "-o", output_directory) as process:
            wait_until(lambda: len(list(output_directory.glob(pattern))) >= file_count)  # noqa: B023
            process.kill()
    assert "already done" in run_cli("segment", images, "-o", output_directory).stdout
    assert snapshot_directory(output_directory) == snapshot_directory(tmp_path / "uninterrupted")


def test_only_changed_inputs_are_reprocessed_and_earlier_rows_stay(write_images, output_directory, small_retina):
    images = write_images("a.jpg", "b.jpg", "c.jpg")
    run_cli("segment", images, "-o", output_directory)
    mask_times, original_mask = get_mask_times(output_directory), (output_directory / "vessels/b.png").read_bytes()
    assert "3 already done" in run_cli("segment", images, "-o", output_directory).stdout
    assert get_mask_times(output_directory) == mask_times

    Image.fromarray(small_retina[10:]).save(images / "a.jpg")
    (output_directory / "vessels/b.png").write_bytes(original_mask[:100])
    run_cli("segment", images, "-o", output_directory)
    assert len(read_pixels(output_directory / "vessels/a.png")) == len(small_retina) - 10
    assert (output_directory / read_csv_rows(output_directory)[1]["vessels"]).read_bytes() == original_mask
    assert get_mask_times(output_directory)["c.png"] == mask_times["c.png"]

    Image.fromarray(small_retina[20:]).save(write_images("later/a.jpg") / "later/a.jpg")
    run_cli("segment", images / "later", "-o", output_directory)
    expected = [f"vessels/{name}.png" for name in ("a", "b@venule", "c", "a-2")]
    assert [row["vessels"] for row in read_csv_rows(output_directory)] == expected


def test_another_model_or_option_causes_reprocessing(write_images, output_directory, tmp_path):
    command, model_path = ("segment", write_images("a.jpg"), "-o", output_directory), tmp_path / "model.onnx"
    shutil.copy(resolve_model_path("venule"), model_path)
    run_cli(*command)
    assert "already done" in run_cli(*command, "--model", model_path).stdout
    model = onnx.load(model_path)
    model.doc_string = "trained again"
    onnx.save(model, model_path)
    for options in ([], ["--probability"], ["--probability", "--microns-per-pixel", "20"]):
        assert "already done" not in run_cli(*command, "--model", model_path, *options).stdout


def test_crash_or_timeout_fails_only_its_own_row(write_images, output_directory, fault_injection_env):
    command = ("segment", write_images("a.jpg", "crash.jpg", "d.jpg", "hang.jpg", "z.jpg"), "-o", output_directory)
    run_cli(*command, "--timeout", "8", env=fault_injection_env, expected_status=1)
    rows = read_csv_rows(output_directory)
    assert [row["reasons"] for row in rows] == ["", "crashed", "", "timed_out", ""]
    assert [row["status"] for row in rows] == ["ok", "failed", "ok", "failed", "ok"]
    assert "(3 already done): 5 ok" in run_cli(*command, "--retry-failed").stdout


def test_full_disk_stops_the_run_and_fails_no_row(write_images, output_directory, fault_injection_env):
    command = ("segment", write_images("a.jpg", "full.jpg", "z.jpg"), "-o", output_directory)
    assert "No space left" in run_cli(*command, "--workers", "1", env=fault_injection_env, expected_status=3).stderr
    assert [row["status"] for row in read_csv_rows(output_directory)] == ["ok"]
    assert "(1 already done): 3 ok" in run_cli(*command).stdout


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_concurrent_run_is_refused_and_a_signal_keeps_finished_rows(
    write_images, output_directory, fault_injection_env, signal_number
):
    command = ("segment", write_images("a.jpg", "hang.jpg"), "-o", output_directory)
    with start_cli(*command, "--workers", "1", env=fault_injection_env) as process:
        wait_until(Path(fault_injection_env["HANG_MARKER"]).exists)
        assert "another run" in run_cli(*command, expected_status=2).stderr
        process.send_signal(signal_number)
        assert "Finished results are kept" in process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert [row["status"] for row in read_csv_rows(output_directory)] == ["ok"]
    assert json.loads((output_directory / "run.json").read_text())["unprocessed_inputs"] == 1
    assert "(1 already done): 2 ok" in run_cli(*command).stdout
