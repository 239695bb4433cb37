"""Whole-process wall time of each shape on each runner, taking turns."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import text

CORES = len(os.sched_getaffinity(0))
RUNNERS = {
    "Gantry": ["--runner=gantry_beam.GantryRunner"],
    "FnApiRunner, 1 process": ["--runner=FnApiRunner"],
    f"FnApiRunner, {CORES} processes": [
        "--runner=FnApiRunner",
        "--direct_running_mode=multi_processing",
        f"--direct_num_workers={CORES}",
    ],
}
SIZES = {
    "wordcount": [1, 100],
    "group": [30_000, 3_000_000],
    "many_keys": [3_000_000],
    "sessions": [10_000, 1_000_000],
}


def seconds_for(shape, size, folder, flags):
    start = time.perf_counter()
    command = [sys.executable, "-m", "bench.shapes", shape, str(size), str(folder), *flags]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return time.perf_counter() - start


def compare(shape, size, rounds):
    times = {runner: [] for runner in RUNNERS}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        counts = text.write(folder / f"text-{size}", size) if shape == "wordcount" else None
        for _ in range(rounds):
            for runner, flags in RUNNERS.items():
                times[runner].append(seconds_for(shape, size, folder, flags))
                if counts:
                    text.check_and_remove_output(folder, counts)
    ours, *theirs = (statistics.median(runs) for runs in times.values())
    cells = [
        f"{statistics.median(runs):.1f} ({min(runs):.1f} to {max(runs):.1f})"
        for runs in times.values()
    ]
    print(f"| {shape}, {size:,} | {' | '.join(cells)} | {min(theirs) / ours:.2f}x |", flush=True)


def run(shapes, rounds):
    print(f"| Shape, size | {' | '.join(RUNNERS)} | Against the best |")
    print("|---" * (len(RUNNERS) + 2) + "|")
    for shape in shapes:
        for size in SIZES[shape]:
            compare(shape, size, rounds)
