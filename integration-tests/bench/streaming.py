"""Latency, idle cost and growth of streaming jobs, on a server with its default settings."""

import statistics
import tempfile
import time
from pathlib import Path

import apache_beam as beam
import psutil
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms import userstate, window
from apache_beam.utils.timestamp import Duration, Timestamp

from support.pipelines import EndlessOffsets, at, metric, pipeline
from support.server import running_server

WARM_UP = 5


class ForEver(EndlessOffsets):
    def initial_restriction(self, _):
        return super().initial_restriction(2**40)


class Paced(beam.DoFn):
    """Element n is due n / rate seconds after the start, and carries that time. So a source that
    falls behind adds to the measured latency instead of hiding it."""

    def __init__(self, rate, keys):
        self.rate, self.keys = rate, keys

    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        start,
        tracker=beam.DoFn.RestrictionParam(ForEver()),
        watermark=beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider()),
    ):
        number, now = tracker.current_restriction().start, time.time()
        while (due := start + number / self.rate) <= now:
            if not tracker.try_claim(number):
                return
            yield at(due, (number % self.keys, due))
            number += 1
        watermark.set_watermark(Timestamp(due - 0.001))
        tracker.defer_remainder(Duration(max(due - now, 0.005)))


class CountPerKey(beam.DoFn):
    COUNT = userstate.ReadModifyWriteStateSpec("count", beam.coders.VarIntCoder())

    def process(self, pair, count=beam.DoFn.StateParam(COUNT)):
        count.write((count.read() or 0) + 1)
        yield pair[1]


class RecordLatency(beam.DoFn):
    def __init__(self, path):
        self.path = path

    def start_bundle(self):
        self.lines = []

    def process(self, due):
        self.lines.append(f"{due} {time.time() - due}\n")

    def finish_bundle(self):
        with open(self.path, "a") as file:
            file.write("".join(self.lines))


def source(p, rate, keys):
    return (
        p
        | beam.Impulse()
        | "Start" >> beam.Map(lambda _: time.time() + 1)
        | beam.ParDo(Paced(rate, keys)).with_output_types(tuple[int, float])
    )


def record_latencies(p, rate, keys, log):
    """The sink is a stage of its own, so it sees an element only after its state is committed."""
    counted = source(p, rate, keys) | beam.ParDo(CountPerKey())
    counted | beam.Reshuffle() | beam.ParDo(RecordLatency(log))


def drain(result):
    result.drain()
    result.wait_until_finish()


def latency(keys, rate=10_000, seconds=30):
    with running_server() as server, tempfile.TemporaryDirectory() as folder:
        p, log = pipeline(*server.process_flags(), "--streaming"), Path(folder, "latencies")
        record_latencies(p, rate, keys, log)
        result = p.run()
        time.sleep(3 + WARM_UP + seconds)
        drain(result)
        samples = sorted(tuple(map(float, line.split())) for line in log.read_text().splitlines())
    assert abs(len(samples) - (samples[-1][0] - samples[0][0]) * rate - 1) < 0.5, (
        "elements are lost or repeated"
    )
    cuts = statistics.quantiles([delay * 1000 for _, delay in samples[WARM_UP * rate :]], n=100)
    print(
        f"Latency at {rate:,}/s over {keys:,} keys: p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms",
        flush=True,
    )


def windowed_counts(server, rate):
    p = pipeline(*server.process_flags(), "--streaming")
    pairs = source(p, rate, 100) | beam.WindowInto(window.FixedWindows(1))
    keyed = pairs | beam.ParDo(CountPerKey()) | beam.WithKeys(lambda due: int(due * 1000))
    (
        keyed
        | beam.GroupByKey()
        | beam.MapTuple(
            lambda _, dues: beam.metrics.Metrics.counter("bench", "grouped").inc(len(list(dues)))
        )
    )
    return p.run()


def idle(seconds=30):
    with running_server() as server:
        # The source polls ten times a second, as one that waits for a broker would.
        p = pipeline(*server.process_flags(), "--streaming")
        quiet = (
            source(p, 10, 1)
            | beam.Filter(lambda _: False)
            | beam.WindowInto(window.FixedWindows(1))
        )
        quiet | beam.GroupByKey() | beam.ParDo(CountPerKey())
        result, process = p.run(), psutil.Process(server.process.pid)
        time.sleep(WARM_UP)
        process.cpu_percent()
        time.sleep(seconds)
        print(f"Idle job: the server uses {process.cpu_percent():.2f}% of a core", flush=True)
        drain(result)


def growth(minutes=10, rate=5_000):
    with running_server() as server:
        result, process = windowed_counts(server, rate), psutil.Process(server.process.pid)
        for minute in range(1, minutes + 1):
            time.sleep(60)
            files = [
                Path(f"/proc/{process.pid}/fd/{file.fd}")
                for file in process.open_files()
                if "scratch" in file.path
            ]
            disk = sum(
                path.stat().st_size
                for path in [*files, *server.data_dir.rglob("*")]
                if path.is_file()
            )
            memory = process.memory_info().rss / 2**20
            print(
                f"Minute {minute}: server memory {memory:.1f} MiB, disk {disk / 1024:.0f} KiB",
                flush=True,
            )
        drain(result)
        assert metric(result, "counters", "grouped").committed > (minutes * 60 - WARM_UP) * rate
