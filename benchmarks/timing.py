"""Clocks and memory gauges that the benchmarks share."""

import gc
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def seconds(work: Callable[[], Any], repeats: int = 5, budget: float = 8.0) -> float:
    """The median wall-clock time of `repeats` runs, or of as many as start within `budget` seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        _wait_for_gpu()
        start = time.perf_counter()
        work()
        _wait_for_gpu()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def read_bandwidth(device: torch.device, size: int = 2**30) -> float:
    """Bytes a second at which `device` reads `size` bytes, by a sum or a product, whichever is faster."""
    matrix = torch.ones(size // 4 // 4096, 4096, device=device)
    return size / min(seconds(work) for work in (matrix.sum, lambda: matrix @ matrix[0]))


def reset_peak_memory(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")


def peak_gigabytes(device: torch.device) -> float | None:
    """Since the last reset: torch's allocations on a GPU, or the whole process on a CPU (Linux only)."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    if sys.platform != "linux":
        return None
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
