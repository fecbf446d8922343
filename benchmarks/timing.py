"""Timing for the benchmarks of single layers."""

import statistics
import time

import torch

from headcount.hardware import device_name, keep_freed_memory

FEWEST_REPEATS = 5


def add_arguments(parser, seconds):
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--bf16", action="store_true", help="run under autocast")
    parser.add_argument("--seconds", type=float, default=seconds, help="spent on each comparison")


def set_up(args):
    keep_freed_memory()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    torch.set_default_device(args.device if args.device != "cpu" else None)
    precision = "bf16" if args.bf16 else "fp32"
    print(f"{device_name(torch.device(args.device))}, threads: {args.threads}, {precision}, torch {torch.__version__}")


def median_seconds(jobs, seconds):
    """The jobs take turns, so that a change in the machine's load falls on all of them. Round one is a warm-up."""
    times, deadline = [[] for _ in jobs], time.perf_counter() + seconds
    while len(times[0]) <= FEWEST_REPEATS or time.perf_counter() < deadline:
        for job, taken in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]
