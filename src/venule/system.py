"""The process's resources: CPU cores, threads over them, and the garbage collector."""

import gc
import math
import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
"""The files that hold a quota and its period in cgroup v2 and v1. An unlimited quota is `max` in v2 and -1 in v1."""
CPU_INFO_PATH = Path("/proc/cpuinfo")


def count_available_cores() -> int:
    """Return the core count that the affinity mask and the cgroup quota allow. Libraries use the host's count."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in CGROUP_QUOTA_FILES:
        with suppress(OSError):
            quota, period = " ".join((CGROUP_ROOT / name).read_text() for name in names).split()
            if quota.isdigit():
                core_count = min(core_count, math.ceil(int(quota) / int(period)))
    return core_count


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to `items` on one thread for each available core, and return the results in order."""
    with ThreadPoolExecutor(count_available_cores()) as executor:
        return list(executor.map(function, items))


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Stop the cycle collector, which would otherwise traverse a cohort's rows many times and free none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def describe_processor() -> str:
    """Return the processor's model name, its bfloat16 support and the available core count, for a timing report."""
    cpu_info = CPU_INFO_PATH.read_text() if CPU_INFO_PATH.exists() else ""
    name_match = re.search(r"model name\s*: (.*)", cpu_info)
    extensions = " with AVX-512 BF16" if "avx512_bf16" in cpu_info else ""
    return f"{name_match[1] if name_match else platform.processor()}{extensions}, {count_available_cores()} cores"
