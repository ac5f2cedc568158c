import os

import pytest

# Every Python process that a test starts loads this as sitecustomize. It fails by file name, as a faulty decoder would.
FAULT_INJECTION_SCRIPT = """
import errno, os, sys, time

def inject_fault(event, arguments):
    if event == "socket.connect" and os.environ.get("OFFLINE"):
        os.abort()
    if event == "import" and arguments[0] == os.environ.get("INTERRUPT_IMPORT"):
        raise KeyboardInterrupt
    if event != "open" or "venule.cohort.workers.worker" not in sys.orig_argv:
        return
    name = os.path.basename(str(arguments[0]))
    if name.startswith("crash"):
        os.abort()
    if name.startswith("bug"):
        inject_fault.open_count = getattr(inject_fault, "open_count", 0) + 1
        if inject_fault.open_count > 1:
            raise ZeroDivisionError(name)
    if name.startswith("hang"):
        open(os.environ["HANG_MARKER"], "w").close()
        time.sleep(600)
    if name.startswith("full"):
        inject_fault.is_disk_full = True
    if ".part" in name and hasattr(inject_fault, "is_disk_full"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

sys.addaudithook(inject_fault)
"""


@pytest.fixture
def fault_injection_env(tmp_path):
    """An environment in which a file named crash*, bug*, hang* or full* causes that fault in its worker."""
    (directory := tmp_path / "fault_injection").mkdir()
    (directory / "sitecustomize.py").write_text(FAULT_INJECTION_SCRIPT)
    python_path = os.pathsep.join(filter(None, (str(directory), os.environ.get("PYTHONPATH"))))
    return os.environ | {"PYTHONPATH": python_path, "HANG_MARKER": str(directory / "marker")}


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"
