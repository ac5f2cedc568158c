"""The behaviour of other platforms, as far as Linux can simulate it, and what an internal error leaves behind."""

import errno
import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pydicom import uid

import venule
from tests.cli_helpers import read_csv_rows, run_cli
from tests.dicom_helpers import build_dicom, save_dicom
from venule import system
from venule.filesystem import sanitise_path

READ_WITH_LIMITS_SCRIPT = """
import pathlib, resource, venule.imaging.dicom, venule.imaging.raster
used_bytes = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 10**8,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in pathlib.Path().iterdir():
    try:
        venule.read(path)
    except venule.PhotographError as error:
        print(error.reason.code, "250 MB" in str(error))
"""


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_core_count_follows_the_quota_of_either_cgroup_version(tmp_path, monkeypatch, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process_id: range(64), raising=False)
    assert system.count_available_cores() == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("CON", "CON_"), ("aux/nul.x", "aux_/nul_.x"), ("com1 ", "com1_"), ("console", "console"), ("a:b.", "a_b_")],
)
def test_names_reserved_on_windows_are_sanitised(name, expected):
    assert sanitise_path(name) == expected


def test_overlong_path_gets_a_shorter_name(write_images, output_directory):
    (row,) = venule.run("segment", write_images("/".join(["d" * 240] * 5) + "/eye.jpg"), output_directory)
    assert (row["status"], row["vessels"]) == ("ok", "vessels/eye.png")


def test_table_open_in_a_spreadsheet_loses_no_result(write_images, output_directory, monkeypatch):
    def replace_unless_table(source, target):
        if Path(target).name == "results.csv":
            raise PermissionError(errno.EACCES, "The process cannot access the file")
        return original_replace(source, target)

    original_replace = Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_table)
        with pytest.raises(venule.StoppedError, match="close it"):
            venule.run("segment", write_images("a.jpg"), output_directory)
    assert venule.run("segment", write_images("a.jpg"), output_directory).counts["image"].reused_count == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on a process's memory")
def test_decompression_bomb_is_refused_within_memory_and_time_limits(tmp_path, small_retina):
    zeros = gzip.compress(bytes(10**7)) * 100
    (tmp_path / "a.webp.gz").write_bytes(gzip.compress(b"RIFF\xff\xff\xff\x7fWEBPVP8 ") + zeros)
    (tmp_path / "b.dcm.gz").write_bytes(gzip.compress(bytes(128) + b"DICM") + zeros)
    deflated = build_dicom(small_retina[None, :8, :8], EncapsulatedDocument=bytes(260 * 10**6))
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    save_dicom(deflated, tmp_path / "c.dcm")
    output = subprocess.check_output([sys.executable, "-c", READ_WITH_LIMITS_SCRIPT], cwd=tmp_path, text=True)
    assert output.splitlines() == ["over_limit True"] * 3


def test_internal_error_log_holds_no_file_name(write_images, output_directory, fault_injection_env):
    images = write_images("bug SECRETNAME.jpg")
    run_cli("segment", images, "-o", output_directory, env=fault_injection_env, expected_status=1)
    (row,), log = read_csv_rows(output_directory), (output_directory / "venule.log").read_text()
    assert (row["reasons"], "venule.log" in row["message"]) == ("internal_error", True)
    assert "handlers.py, line" in log
    assert "ZeroDivisionError" in log
    assert row["checksum"].partition("-")[0] in log
    assert "SECRET" not in log + row["message"]
    assert str(Path(venule.__file__).parents[1]) not in log


def test_interrupt_during_start_up_prints_no_traceback(fault_injection_env):
    assert run_cli("--help", env=fault_injection_env | {"INTERRUPT_IMPORT": "typer"}, expected_status=130).stderr == ""
