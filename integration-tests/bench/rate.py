"""The highest rate that each runner keeps up with. As a program, it runs one: RATE FILE FLAGS."""

import bisect
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import batch, contenders, streaming
from support.pipelines import pipeline

RATES = [round(625 * 2 ** (step / 2), -1) for step in range(15)]
KEYS, WARM_UP, SECONDS, LONGEST_DELAY = 1000, 3, 5, 1
LONGEST_START = 30
# By default, each of Flink's stages holds a bundle for a second.
FOR_LATENCY = {"Flink": ["--max_bundle_time_millis=20"]}


def keeps_up(contender, rate):
    """Whether 99% of the elements that were due in the measured seconds arrived in time."""
    with contender.serve() as endpoint, tempfile.TemporaryDirectory() as folder:
        log, flags = Path(folder, "latencies"), [flag.format(endpoint) for flag in contender.flags]
        command = [sys.executable, "-m", "bench.rate", str(rate), log, *flags]
        with batch.process_group(command, subprocess.DEVNULL):
            deadline = time.monotonic() + LONGEST_START
            while not (log.exists() and log.stat().st_size):
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.1)
            time.sleep(WARM_UP + SECONDS + LONGEST_DELAY)
        samples = [tuple(map(float, line.split())) for line in log.read_text().splitlines()[:-1]]
    start = min(samples)[0] + WARM_UP
    delays = dict(sample for sample in samples if start <= sample[0] < start + SECONDS)
    return sum(delay < LONGEST_DELAY for delay in delays.values()) >= 0.99 * rate * SECONDS


def run():
    for name in ("Gantry", "Prism", "Flink"):
        contender = contenders.PYTHON[name]
        contender = contender._replace(flags=contender.flags + FOR_LATENCY.get(name, []))
        first_failure = bisect.bisect(RATES, False, key=lambda rate: not keeps_up(contender, rate))
        highest = f"{RATES[first_failure - 1]:,.0f}" if first_failure else f"under {RATES[0]:,.0f}"
        print(f"{name} keeps up with {highest} elements a second", flush=True)


if __name__ == "__main__":
    with pipeline(*sys.argv[3:], "--streaming") as p:
        streaming.record_latencies(p, float(sys.argv[1]), KEYS, sys.argv[2])
