"""What handing reading and counting to Rust gains a Python word count."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import programs

from bench import contenders, text

MEGABYTES = 100
MIXED = programs.ROOT / "sdk-harness" / "examples" / "count_words.py"
COMMANDS = {
    "Rust": [contenders.RUST_WORDCOUNT],
    "Python and Rust": [
        sys.executable,
        MIXED,
        f"--program={contenders.RUST_WORDCOUNT}",
        *contenders.PYTHON["Gantry"].flags,
    ],
    **{
        f"Python on {name}": [
            sys.executable,
            "-m",
            "apache_beam.examples.wordcount",
            *contenders.PYTHON[name].flags,
        ]
        for name in ("Gantry", "FnApiRunner, processes")
    },
}


def run(rounds):
    contenders.build_rust()
    times = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        counts = text.write(folder / "text", MEGABYTES)
        for label, command in list(COMMANDS.items()) * rounds:
            start = time.perf_counter()
            programs.run(
                *command, f"--input={folder}/text", f"--output={folder}/counts-all", timeout=None
            )
            times.setdefault(label, []).append(time.perf_counter() - start)
            assert text.take_counts(folder) == counts
    print(f"| Word count of {MEGABYTES} MB | Seconds |\n|---|---|")
    for label, runs in times.items():
        print(f"| {label} | {statistics.median(runs):.2f} ({min(runs):.2f} to {max(runs):.2f}) |")
