"""Data beyond memory, many jobs, and what checkpoints cost."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import psutil
from apache_beam.transforms import window
from harness import programs

from bench.batch import peak_memory
from bench.contenders import CASES, build_rust
from bench.streaming import WARM_UP, CountPerKey
from support.pipelines import Count, metric, pipeline
from support.server import running_server, wait_for

SIZES = {"shuffle": 5_000_000, "hot_key": 2_000_000, "side_input": 1_000_000, "state": 10_000_000}


def memory(sizes=SIZES):
    build_rust()
    for case, size in sizes.items():
        for count in (size // 10, size):
            with running_server("--memory=128MiB") as server:
                started, flags = time.monotonic(), programs.in_process(server)
                programs.run(CASES, f"scale::{case}", str(count), *flags, timeout=None)
                seconds, peak = time.monotonic() - started, peak_memory(server.process.pid)
            print(f"{case}, {count:,}: {seconds:.1f} s, peak memory {peak:.0f} MiB", flush=True)


def churn():
    def job(_=None):
        programs.run(CASES, "keyed::state", *programs.in_process(server))

    def report(when):
        disk = sum(path.stat().st_size for path in server.files("")) / 2**20
        memory, descriptors = process.memory_info().rss / 2**20, process.num_fds()
        print(
            f"{when}: {memory:.1f} MiB, {descriptors} descriptors, disk {disk:.2f} MiB", flush=True
        )

    build_rust()
    with running_server("--history=100") as server, ThreadPoolExecutor(50) as pool:
        process = psutil.Process(server.process.pid)
        for done in range(1, 1001):
            job()
            if done in (100, 500, 1000):
                report(f"{done} jobs in a row")
        for round_ in range(1, 5):
            list(pool.map(job, range(50)))
            report(f"50 at once, round {round_}")


def busy_stream(*flags):
    """As fast as it can, through state, windows and a grouping."""
    p = pipeline(*flags, "--streaming")
    counter = beam.metrics.Metrics.counter("bench", "grouped")
    (
        p
        | Count(payload="x" * 50)
        | beam.Map(
            lambda text, at=beam.DoFn.TimestampParam: (int(at) % 1000, text)
        ).with_output_types(tuple[int, str])
        | beam.ParDo(CountPerKey())
        | beam.WindowInto(window.FixedWindows(5000))
        | beam.GroupBy(lambda _: time.monotonic_ns() % 101)
        | beam.MapTuple(lambda _, texts: counter.inc(len(list(texts))))
    )
    result = p.run()
    wait_for(lambda: len(result.metrics().query()["counters"]) > 1)
    return result


def grouped(result):
    return metric(result, "counters", "grouped").committed


def throughput(*flags, seconds=15):
    result = busy_stream(*flags)
    time.sleep(WARM_UP)
    before, started = grouped(result), time.monotonic()
    time.sleep(seconds)
    rate = (grouped(result) - before) / (time.monotonic() - started)
    result.cancel()
    return rate


def checkpoints(rounds):
    with running_server() as server:
        # A private server takes no checkpoints.
        contenders = [server.process_flags(), ["--runner=gantry_beam.GantryRunner"]]
        rates = zip(
            *([throughput(*flags) for flags in contenders] for _ in range(rounds)), strict=True
        )
        saved, unsaved = (sorted(series) for series in rates)
        for name, series in (("With checkpoints", saved), ("Without", unsaved)):
            spread = f"{series[0]:,.0f} to {series[-1]:,.0f}"
            print(f"{name}: {statistics.median(series):,.0f} a second ({spread})")
        print(f"Cost: {1 - statistics.median(saved) / statistics.median(unsaved):.1%}", flush=True)

        result, pauses = busy_stream(*server.process_flags()), []
        for _ in range(rounds):
            time.sleep(WARM_UP)
            before, started = grouped(result), time.monotonic()
            server.restart()
            wait_for(lambda before=before: result.state == "RUNNING" and grouped(result) > before)
            pauses.append(time.monotonic() - started)
        result.cancel()
        print(f"From SIGKILL until the job is further than before: at most {max(pauses):.1f} s")
