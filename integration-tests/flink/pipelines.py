"""Pipelines that write their results to the cluster's shared folder."""

import socket
import sys
import tempfile
import time
from pathlib import Path

import apache_beam as beam
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.metrics import Metrics
from apache_beam.transforms import userstate
from containers.compose import ENDPOINT

import support.pipelines
from support.pipelines import Count, pipeline

for module in (sys.modules[__name__], support.pipelines):
    cloudpickle.register_pickle_by_value(module)

KEYS, WINDOW_SECONDS = 20, 100


def flags(*more, engine="flink", endpoint=ENDPOINT):
    return [
        "--runner=gantry_beam.GantryRunner",
        f"--job_endpoint={endpoint}",
        f"--engine={engine}",
        "--experiments=disable_logging_submission_environment",
        # The server is on loopback, but in a container.
        *(["--environment_type=DOCKER"] if engine == "native" else []),
        *more,
    ]


def on_flink(*more, endpoint=ENDPOINT):
    return pipeline(*flags(*more, endpoint=endpoint))


class Folder:
    """Holds a job's output, and notes of which hosts worked on it."""

    def __init__(self, cluster):
        self.path = Path(tempfile.mkdtemp(dir=cluster.files))
        self.path.chmod(0o777)

    def note_host(self, element):
        (self.path / f"host-{socket.gethostname()}").touch()
        return element

    def hosts(self):
        return list(self.path.glob("host-*"))

    def write(self, collection):
        """A pair that is replayed overwrites its file."""

        def save(pair):
            draft = self.path / f"draft-{pair[0]}"
            draft.write_text(repr(pair))
            draft.rename(self.path / f"out-{pair[0]}")

        collection | beam.Map(save)

    def lines(self):
        return sorted(path.read_text() for path in self.path.glob("out-*"))

    def hold(self, element):
        """Keeps a job running until `release`."""
        while not (self.path / "released").exists():
            time.sleep(0.1)
        return element

    def release(self):
        (self.path / "released").touch()


def lines_of(items):
    return sorted(map(repr, items))


ORDERS = [(number % 50, number) for number in range(2000)]
REGIONS = {customer: f"region {customer % 7}" for customer in range(50)}
JOINED = lines_of(
    (region, sum(amount for customer, amount in ORDERS if REGIONS[customer] == region))
    for region in set(REGIONS.values())
)


def join(p, folder, step=lambda element: element):
    def amounts(pair):
        Metrics.counter("join", "customers").inc()
        (region,), orders = pair[1]
        return region, sum(orders)

    sides = p | "regions" >> beam.Create(REGIONS.items()), p | "orders" >> beam.Create(ORDERS)
    joined = sides | beam.CoGroupByKey() | beam.Map(folder.note_host) | "step" >> beam.Map(step)
    folder.write(joined | "amounts" >> beam.Map(amounts) | beam.CombinePerKey(sum))
    return p


class _RunningTotal(beam.DoFn):
    TOTAL = userstate.CombiningValueStateSpec("total", sum)
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(
        self,
        pair,
        window=beam.DoFn.WindowParam,
        total=beam.DoFn.StateParam(TOTAL),
        end=beam.DoFn.TimerParam(END),
    ):
        total.add(pair[1])
        end.set(window.max_timestamp())

    @userstate.on_timer(END)
    def emit(self, key=beam.DoFn.KeyParam, total=beam.DoFn.StateParam(TOTAL)):
        yield key, total.read()


def stream_result(stop):
    def totals(start):
        numbers = range(start, start + WINDOW_SECONDS)
        return start, [(key, sum(n for n in numbers if n % KEYS == key)) for key in range(KEYS)]

    return lines_of(map(totals, range(0, stop, WINDOW_SECONDS)))


def stream(p, folder, stop, step=lambda element: element):
    """Sums in state, by key and window."""

    def describe(pair, window=beam.DoFn.WindowParam):
        return int(window.start), sorted(pair[1])

    folder.write(
        p
        | Count(pause_every=150, stop=stop)
        | "step" >> beam.Map(step)
        | beam.Map(lambda number: (number % KEYS, number)).with_output_types(tuple[int, int])
        | beam.WindowInto(beam.window.FixedWindows(WINDOW_SECONDS))
        | beam.ParDo(_RunningTotal())
        | beam.Map(folder.note_host)
        | beam.WithKeys(0)
        | beam.GroupByKey()
        | beam.Map(describe)
    )
    return p
