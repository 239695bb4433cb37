"""What Gantry itself costs: to start, for each stage, and as a share of a job's CPU time."""

import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

import apache_beam as beam
import psutil
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.portability.api import beam_runner_api_pb2
from harness import programs

from bench import batch, catalog, contenders, streaming
from gantry_beam.server import private_server
from support.pipelines import metric, pipeline
from support.server import running_server

STAGES = 50


def summary(values, unit):
    return f"{statistics.median(values):.2f} {unit} ({min(values):.2f} to {max(values):.2f})"


def start_up():
    times, sizes = [], []
    for _ in range(11):
        started = time.perf_counter()
        with running_server() as server:
            job = server.jobs.Prepare(
                api.PrepareJobRequest(pipeline=beam_runner_api_pb2.Pipeline())
            )
            server.jobs.Run(api.RunJobRequest(preparation_id=job.preparation_id))
            times.append((time.perf_counter() - started) * 1000)
            time.sleep(0.2)
            sizes.append(psutil.Process(server.process.pid).memory_info().rss / 2**20)
    print(f"From start to an accepted job: {summary(times, 'ms')}")
    print(f"Idle memory: {summary(sizes, 'MiB')}", flush=True)


def three_elements():
    times = {name: [] for name in ("Gantry", "FnApiRunner", "Prism")}
    with tempfile.TemporaryDirectory() as folder:
        for name in list(times) * 11:
            race = batch.Race("python", "three_elements", 0, Path(folder))
            race.run(name)
            assert not race.is_out(name)
            times[name].append(race.median(name))
    for name, seconds in times.items():
        print(f"Three elements on {name}: {summary(seconds, 's')}", flush=True)


def small_stage():
    """An element crosses many stages of a running stream, and carries the time that it set out."""
    delay = beam.metrics.Metrics.distribution("bench", "microseconds")
    p = pipeline("--runner=gantry_beam.GantryRunner", "--streaming")
    # The first elements make the workers set their stages up.
    stamps = streaming.source(p, 4, 1) | beam.MapTuple(lambda _, due: time.time())
    for stage in range(STAGES):
        stamps = (
            stamps | f"Shuffle {stage}" >> beam.Reshuffle() | f"Pass {stage}" >> beam.Map(float)
        )
    warm = time.time() + 2 * streaming.WARM_UP
    stamps | beam.Map(lambda at: at > warm and delay.update(int((time.time() - at) * 1e6)))
    result = p.run()
    time.sleep(3 * streaming.WARM_UP)
    streaming.drain(result)
    mean = metric(result, "distributions", "microseconds").committed.mean
    # It would last as long as this process, and be mistaken for the server of a later run.
    private_server().stop()
    print(f"One small stage: {mean / 1000 / STAGES:.2f} ms", flush=True)


def share_of_cpu():
    def share(flags):
        with tempfile.TemporaryDirectory() as folder:
            command = contenders.command("python", "join", size, folder, flags)
            run, _ = batch.timed(command, math.inf, batch.ServerWatch())
            assert int(Path(folder, "total").read_text()) == catalog.TOTALS["join"](size)
            return 100 * run.server_cpu / run.all_cpu

    def shared():
        with running_server() as server:
            return share(server.process_flags())

    size = catalog.size_of("join", "python", 2)
    private = [share(contenders.PYTHON["Gantry"].flags) for _ in range(3)]
    print(f"A private server's share of a join's CPU: {summary(private, '%')}")
    print(f"A shared server's: {summary([shared() for _ in range(3)], '%')}", flush=True)


def shuffle():
    example = ["--release", "--locked", "--package=gantry-core", "--example=shuffle_rate"]
    sys.stdout.write(programs.run("cargo", "run", *example, cwd=programs.ROOT, timeout=None).stdout)


def run():
    for measure in (start_up, three_elements, small_stage, share_of_cpu, shuffle):
        measure()
