"""Pipelines with one thing wrong, or none. Each function submits one, and returns its result."""

import logging
import time
from pathlib import Path

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms import userstate, window
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Duration

from support.pipelines import Count, EndlessOffsets, pipeline

HOSTILE = '<img src=x onerror="window.hacked=1">\x1b[31m\x9b2J\\ &lt; "}'


class ShopOptions(PipelineOptions):
    """Python sends only the options that some class declares."""

    @classmethod
    def _add_argparse_args(cls, parser):
        for name in ("--shop_password", "--shop_url", "--shop_settings"):
            parser.add_argument(name)


def in_test(server, *flags):
    return pipeline(*server.process_flags(), "--environment_type=LOOPBACK", *flags)


def in_process(server, *flags):
    return pipeline(*server.process_flags(), "--max_num_workers=1", *flags)


def wait_for_file(value, path):
    while not Path(path).exists():
        time.sleep(0.05)
    return value


def measure(number):
    Metrics.counter("shop", "orders").inc()
    Metrics.distribution("shop", "sizes").update(number)
    Metrics.gauge("shop", "limit").set(7)
    if number == 2:
        logging.warning("Measured %s", HOSTILE)
    return number


def stream(p, name="Measure"):
    (
        p
        | "Read" >> Count(1)
        | name >> beam.Map(measure)
        | "Window" >> beam.WindowInto(window.FixedWindows(5))
        | "Key" >> beam.WithKeys(lambda number: number % 50)
        | "Sum" >> beam.CombinePerKey(sum)
    )
    return p.run()


def stuck(p, release):
    (
        p
        | beam.Create([1, 2, 3])
        | "Parse" >> beam.Map(str)
        | "Call service" >> beam.Map(wait_for_file, str(release))
        | "Format" >> beam.Map(len)
    )
    return p.run()


class _SlowCount(beam.DoFn):
    SEEN = userstate.CombiningValueStateSpec("seen", sum)

    def __init__(self, seconds=0.003):
        self.seconds = seconds

    def process(self, pair, seen=beam.DoFn.StateParam(SEEN)):
        time.sleep(self.seconds)
        seen.add(1)


def hot_keys(p):
    """Three quarters of the pairs have one key, at two transforms. At a third, keys are even."""
    numbers = p | beam.Create([1000]) | beam.FlatMap(lambda count: list(range(count)))
    skewed = numbers | beam.Map(lambda n: ("whale" if n % 4 else f"fish {n}", n))
    skewed | "Count visits" >> beam.ParDo(_SlowCount())
    (
        numbers
        | beam.Map(lambda n: ((7, "whale") if n % 4 else (n, "fish"), n))
        | "Group visits" >> beam.GroupByKey()
        | beam.MapTuple(lambda _, values: time.sleep(0.003 * len(list(values))))
    )
    numbers | beam.WithKeys(str) | "Count evenly" >> beam.ParDo(_SlowCount(0))
    return p.run()


def hot_stream(p):
    pairs = p | Count(100) | beam.Map(lambda n: ("whale" if n % 4 else f"fish {n}", n))
    pairs | "Count visits" >> beam.ParDo(_SlowCount(0.02))
    return p.run()


class _NoWatermark(beam.DoFn):
    @beam.DoFn.unbounded_per_element()
    def process(self, _, tracker=beam.DoFn.RestrictionParam(EndlessOffsets())):
        number = tracker.current_restriction().start
        if tracker.try_claim(number):
            yield number
            tracker.defer_remainder(Duration(0.2))


def frozen_source(p):
    """Two sources feed one window, and only one of them moves its watermark."""
    frozen = p | beam.Create([2**40]) | "Read orders" >> beam.ParDo(_NoWatermark())
    (
        (frozen, p | "Read clicks" >> Count(1))
        | beam.Flatten()
        | beam.WindowInto(window.FixedWindows(10))
        | beam.WithKeys(lambda number: number)
        | "Join" >> beam.GroupByKey()
    )
    return p.run()


class _FarTimer(beam.DoFn):
    LATER = userstate.TimerSpec("later", TimeDomain.REAL_TIME)

    def process(self, pair, later=beam.DoFn.TimerParam(LATER)):
        later.set(time.time() + 86400)

    @userstate.on_timer(LATER)
    def remind(self):
        pass


def held_back(p):
    """The source moves on. One branch has a timer, and the other a side input that never comes."""
    numbers = p | Count(1)
    first = numbers | beam.Filter(lambda number: number == 0) | beam.WithKeys("key")
    first | "Remind" >> beam.ParDo(_FarTimer())
    rates = beam.pvalue.AsList(numbers | "Rates" >> beam.Filter(lambda _: False))
    numbers | "Convert" >> beam.Map(lambda number, _: number, rates)
    return p.run()


def _trickle(pair, release):
    while pair[0] == "slow" and not Path(release).exists():
        time.sleep(0.05)
        yield 1


def straggler(p, release):
    """The first bundle of a stage is quick, and the second never stops putting out."""
    events = TestStream().add_elements([("quick", 1)]).add_elements([("slow", 1)])
    p | events | "Expand" >> beam.FlatMap(_trickle, str(release))
    return p.run()


def parse_price(row, note):
    if row["price"] == "free":
        raise ValueError(f"{row['item']} has no price {note}")


def failing(p, name="Parse price", note=""):
    rows = [{"item": "tea", "price": "2.5"}, {"item": "cake", "price": "free"}]
    p | beam.Create(rows) | beam.Reshuffle() | name >> beam.Map(parse_price, note)
    return p.run()


def short(p):
    p | beam.Create([1, 2, 6]) | "Measure" >> beam.Map(measure)
    return p


@beam.ptransform_fn
def _Clean(rows, steps):
    for step in range(steps):
        rows |= f"Rule {step}" >> beam.Map(abs)
    return rows


def large(p):
    """Over 300 transforms, in 12 branches of 2 composites."""
    rows = p | "Read" >> beam.Create(range(100))
    branches = [
        rows | f"Clean region {n}" >> _Clean(12) | f"Enrich region {n}" >> _Clean(13)
        for n in range(12)
    ]
    branches | "Merge" >> beam.Flatten() | "Total" >> beam.CombineGlobally(sum)
    return p.run()
