"""Pipeline parts. Workers import this module by name, so in LOOPBACK its globals are shared."""

import time
import uuid
from collections import defaultdict

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

_LISTS = defaultdict(list)


class Seen:
    """A list that a LOOPBACK worker and the test share, however often it is pickled."""

    def __init__(self):
        self._id = uuid.uuid4().hex

    @property
    def items(self):
        return _LISTS[self._id]

    def add(self, item):
        self.items.append(item)


def pipeline(*flags):
    return beam.Pipeline(options=PipelineOptions(list(flags)))


def collect(collection):
    """Returns a list that fills as the pipeline runs. Only committed output reaches it."""
    seen = Seen()
    (
        collection
        | f"Commit {seen._id}" >> beam.Reshuffle()
        | f"Collect {seen._id}" >> beam.Map(seen.add)
    )
    return seen.items


def at(seconds, value):
    return TimestampedValue(value, seconds)


def keyed(*seconds):
    return [at(second, ("key", second)) for second in seconds]


def describe_pane(
    group,
    window=beam.DoFn.WindowParam,
    pane=beam.DoFn.PaneInfoParam,
):
    timing = ("early", "on time", "late", "unknown")[pane.timing]
    return group[0], int(window.start), timing, pane.index, sorted(group[1])


def metric(result, kind, name):
    (found,) = result.metrics().query(MetricsFilter().with_name(name))[kind]
    return found


class Offsets(beam.RestrictionProvider):
    """The offsets from 0 up to the element, in one piece."""

    def initial_restriction(self, count):
        return OffsetRange(0, count)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, count, restriction):
        return restriction.size()


class _EndlessTracker(OffsetRestrictionTracker):
    def is_bounded(self):
        return False


class EndlessOffsets(Offsets):
    def create_tracker(self, restriction):
        return _EndlessTracker(restriction)


class Count(beam.PTransform):
    """Counts, by default for ever. Each number is its own timestamp in seconds."""

    def __init__(self, pause_every=None, payload=None, stop=2**40):
        super().__init__()
        self.dofn, self.stop = _CountFn(pause_every, payload), stop

    def expand(self, begin):
        return begin | beam.Create([self.stop]) | beam.ParDo(self.dofn)


class _CountFn(beam.DoFn):
    def __init__(self, pause_every, payload):
        self.pause_every, self.payload = pause_every, payload

    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        _,
        tracker=beam.DoFn.RestrictionParam(EndlessOffsets()),
        watermark=beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider()),
    ):
        number = tracker.current_restriction().start
        while tracker.try_claim(number):
            watermark.set_watermark(Timestamp(number))
            beam.metrics.Metrics.counter("count", "read").inc()
            yield at(number, number if self.payload is None else self.payload)
            number += 1
            if self.pause_every and number % self.pause_every == 0:
                tracker.defer_remainder(Duration(0.01))
                return
            if not self.pause_every and self.payload is None:
                time.sleep(0.002)
