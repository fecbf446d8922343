"""How many cores and how much memory this process may use. A container may get less than the machine has."""

import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def cgroup_limit(name: str) -> list[int]:
    """Empty where there is no limit."""
    words = (CGROUP / name).read_text().split() if (CGROUP / name).is_file() else ["max"]
    return [] if "max" in words else list(map(int, words))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = cgroup_limit("cpu.max") or (cores, 1)
    return min(cores, math.ceil(quota / period))


def usable_bytes() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_limit("memory.max")])
