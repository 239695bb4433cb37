"""What a container costs: the same boot program and job, in Docker and as local processes."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import apache_beam as beam
from apache_beam.metrics import Metrics
from containers.engine import CACHE, PYTHON, boot_program

from support.jobs import docker_flags
from support.pipelines import metric, pipeline
from support.server import running_server

RECORDS, KEYS, SHARDS = 6_000_000, 100_000, 16


def seconds_of_work(flags):
    """From the first record to the last group. Both workers are running before it starts."""

    def stamp(name):
        Metrics.distribution("bench", name).update(int(time.time() * 1000))

    def records(shard):
        stamp("start")
        value = random.Random(shard).randbytes(90)
        return ((b"%010d" % (n % KEYS), value) for n in range(shard, RECORDS, SHARDS))

    def tally(key, values):
        Metrics.counter("bench", "records").inc(len(list(values)))
        stamp("end")

    with pipeline(*flags) as p:
        settled = (
            p
            | beam.Impulse()
            | beam.FlatMap(lambda _: time.sleep(3) or range(SHARDS))
            | beam.Reshuffle()
        )
        (
            settled
            | beam.FlatMap(records).with_output_types(tuple[bytes, bytes])
            | beam.GroupByKey()
            | beam.MapTuple(tally)
        )
    assert metric(p.result, "counters", "records").committed == RECORDS
    start, end = (metric(p.result, "distributions", name).committed for name in ("start", "end"))
    return (end.max - start.min) / 1000


def compare(rounds):
    with running_server() as server, tempfile.TemporaryDirectory() as folder:
        # The image's interpreter, since builds of Python differ in speed by more than Docker does.
        Path(folder, "python").symlink_to(CACHE / PYTHON / "bin" / "python")
        variables = {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(
                path for path in sys.path if path.endswith("site-packages")
            ),
            "RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT": "1",
        }
        boot = Path(folder, "boot")
        program = boot_program("python")
        boot.write_text(f'#!/bin/sh\ncd "$(mktemp -d -p {folder})" && exec {program} "$@"\n')
        boot.chmod(0o755)
        process = [
            "--environment_type=PROCESS",
            f"--environment_config={json.dumps({'command': str(boot), 'env': variables})}",
        ]
        # GantryRunner would tune the containers alone.
        docker = [*docker_flags(server.endpoint), "--runner=PortableRunner"]
        turns = [
            [seconds_of_work(flags) for flags in (docker + process, docker)] for _ in range(rounds)
        ]
    local, contained = ([turn[side] for turn in turns] for side in (0, 1))
    for name, runs in [("Processes", local), ("Docker", contained)]:
        print(f"{name}: {statistics.median(runs):.2f} s ({min(runs):.2f} to {max(runs):.2f})")
    print(
        f"Docker takes {statistics.median(contained) / statistics.median(local) - 1:+.1%}",
        flush=True,
    )


def run(rounds):
    command = [
        sys.executable,
        "-c",
        f"from bench.containers import compare; compare({2 * rounds + 1})",
    ]
    subprocess.run([sys.executable, "-m", "containers.engine", *command], check=True)
