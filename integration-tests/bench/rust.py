"""The Rust word count against Python's and Go's, as whole processes that take turns."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import programs
from sdks.toolchains import EXAMPLES, go_program

from bench import batch, text

MEGABYTES = 100
RUST = programs.ROOT / "target" / "release" / "examples" / "wordcount"
MIXED = programs.ROOT / "sdk-harness" / "examples" / "count_words.py"


def commands(prism):
    """Each takes --input and --output."""
    python = [sys.executable, "-m", "apache_beam.examples.wordcount"]
    loopback = "--environment_type=LOOPBACK"
    return {
        "Rust on Gantry": [RUST],
        "Rust on Prism": [RUST, f"--job_endpoint={prism}"],
        "Go on Prism": [go_program(".", module=EXAMPLES / "go"), f"--endpoint={prism}", loopback],
        "Python and Rust on Gantry": [
            sys.executable,
            MIXED,
            f"--program={RUST}",
            *batch.RUNNERS["Gantry"],
        ],
        **{f"Python on {runner}": [*python, *flags] for runner, flags in batch.RUNNERS.items()},
        "Python on Prism": [
            *python,
            "--runner=PortableRunner",
            f"--job_endpoint={prism}",
            loopback,
        ],
    }


def measure(rounds):
    times = {}
    with tempfile.TemporaryDirectory() as name, programs.prism_server() as prism:
        folder = Path(name)
        counts = text.write(folder / "text", MEGABYTES)
        for label, command in list(commands(prism).items()) * rounds:
            start = time.perf_counter()
            programs.run(
                *command, f"--input={folder}/text", f"--output={folder}/counts-all", timeout=None
            )
            times.setdefault(label, []).append(time.perf_counter() - start)
            text.check_and_remove_output(folder, counts)
    return times


def run(rounds):
    build = ["build", "--release", "--locked", "--package=gantry-sdk", "--example=wordcount"]
    programs.run("cargo", *build, cwd=programs.ROOT, timeout=None)
    median = {}
    print(f"| Word count of {MEGABYTES} MB | Seconds |\n|---|---|")
    for label, runs in measure(rounds).items():
        median[label] = statistics.median(runs)
        print(f"| {label} | {median[label]:.2f} ({min(runs):.2f} to {max(runs):.2f}) |")
    python = sorted((label for label in median if label.startswith("Python on")), key=median.get)
    for ours, theirs in [
        ("Rust on Gantry", next(label for label in python if "Gantry" not in label)),
        ("Rust on Gantry", "Go on Prism"),
        ("Python and Rust on Gantry", python[0]),
    ]:
        print(f"{ours} is {median[theirs] / median[ours]:.1f}x as fast as {theirs}.")
