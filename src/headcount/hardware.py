"""What this machine has, and how to get the most from it."""

import ctypes
import platform
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# Beyond this many, they mostly wait for the interpreter's lock.
MAX_PYTHON_THREADS = 8


def keep_freed_memory() -> None:
    """glibc hands large buffers back to the kernel, and faulting them in again can cost a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)


@contextmanager
def one_thread_each(tasks: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that gives whole tasks to torch's threads, for operations too small to be worth splitting."""
    threads = torch.get_num_threads()
    if not 1 < threads <= min(tasks, MAX_PYTHON_THREADS):
        yield map
        return
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def best_accelerator() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_fast_bf16(accelerator: str) -> bool:
    if accelerator == "cuda":
        # A cluster's login node has no GPU to ask.
        return not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] >= 8
    capabilities = torch.cpu.get_capabilities()
    features = ("avx512_bf16", "amx_bf16", "bf16", "sve_bf16")
    return torch.backends.mkldnn.is_available() and any(capabilities.get(feature) for feature in features)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    listed = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()) if sys.platform == "linux" else None
    return listed[1] if listed else platform.machine()
