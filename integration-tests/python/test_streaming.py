"""Watermarks, windows and triggers, with sources that run and with test streams."""

import time

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.utils.timestamp import Duration

from support.pipelines import (
    Count,
    Offsets,
    Seen,
    at,
    collect,
    describe_pane,
    keyed,
    metric,
    pipeline,
)
from support.server import running_server, wait_for


def panes_of(p, events, windowing):
    with p:
        return collect(p | events | windowing | beam.GroupByKey() | beam.Map(describe_pane))


@pytest.mark.parametrize("pause_every", [7, None], ids=["by itself", "when asked"])
def test_windows_fire_while_a_source_runs_and_checkpoints(streaming, pause_every):
    tens = streaming | Count(pause_every) | beam.WindowInto(window.FixedWindows(10))
    panes = collect(tens | beam.WithKeys("key") | beam.GroupByKey() | beam.Map(describe_pane))
    result = streaming.run()
    wait_for(lambda: len(panes) >= 40)
    result.cancel()
    assert result.state == "CANCELLED"
    for _, start, timing, _, numbers in panes:
        assert (timing, numbers) == ("on time", list(range(start, start + 10)))


def test_a_residual_resumes_once_after_its_delay_in_its_own_window(batch):
    class Poll(beam.DoFn):
        def process(self, _, tracker=beam.DoFn.RestrictionParam(Offsets())):
            page = tracker.current_restriction().start
            if tracker.try_claim(page):
                yield "key", (page, time.time())
                tracker.defer_remainder(Duration(0.2))

    with batch as p:
        feeds = (
            p
            | beam.Create([at(5, 3), at(15, 2)])
            | beam.Map(lambda feed: feed)
            | beam.WindowInto(window.FixedWindows(10))
        )
        panes = collect(feeds | beam.ParDo(Poll()) | beam.GroupByKey() | beam.Map(describe_pane))
    assert sorted((start, [page for page, _ in polls]) for _, start, _, _, polls in panes) == [
        (0, [0, 1, 2]),
        (10, [0, 1]),
    ]
    for *_, polls in panes:
        assert all(
            later[1] - earlier[1] > 0.19 for earlier, later in zip(polls, polls[1:], strict=False)
        )


def test_only_a_committed_bundle_is_finalized(batch):
    attempts, acknowledged = Seen(), Seen()

    class Pull(beam.DoFn):
        def process(self, _, finalizer=beam.DoFn.BundleFinalizerParam):
            attempts.add(None)
            attempt = len(attempts.items)
            finalizer.register(lambda: acknowledged.add(attempt))
            if attempt == 1:
                raise OSError("try again")
            yield attempt

    with batch as p:
        output = collect(p | beam.Impulse() | beam.ParDo(Pull()))
    assert output == acknowledged.items == [2]


def test_late_data_counts_until_its_window_expires_and_is_then_dropped_and_counted(streaming):
    events = (
        test_stream.TestStream()
        .add_elements(keyed(1))
        .advance_watermark_to(14)
        .add_elements(keyed(2, 12))
    )
    events.advance_watermark_to(15).add_elements(keyed(3, 4, 13))
    panes = panes_of(
        streaming, events, beam.WindowInto(window.FixedWindows(10), allowed_lateness=5)
    )
    assert panes == [
        ("key", 0, "on time", 0, [1]),
        ("key", 0, "late", 1, [2]),
        ("key", 10, "on time", 0, [12, 13]),
    ]
    assert metric(streaming.result, "counters", "dropped_late_elements").committed == 2


@pytest.mark.parametrize(
    ("mode", "values"),
    [
        (AccumulationMode.DISCARDING, [[1, 2], [3], [4, 5]]),
        (AccumulationMode.ACCUMULATING, [[1, 2], [1, 2, 3], [1, 2, 3, 4, 5]]),
    ],
    ids=["discarding", "accumulating"],
)
def test_early_on_time_and_late_panes(streaming, mode, values):
    events = (
        test_stream.TestStream()
        .add_elements(keyed(1))
        .advance_processing_time(29)
        .add_elements(keyed(2))
    )
    events.advance_processing_time(1).add_elements(keyed(3)).advance_watermark_to(10).add_elements(
        keyed(4)
    ).add_elements(keyed(5))
    firing = trigger.AfterWatermark(
        early=trigger.AfterProcessingTime(30), late=trigger.AfterCount(2)
    )
    windowing = beam.WindowInto(
        window.FixedWindows(10), trigger=firing, accumulation_mode=mode, allowed_lateness=60
    )
    assert panes_of(streaming, events, windowing) == [
        ("key", 0, timing, index, values[index])
        for index, timing in enumerate(["early", "on time", "late"])
    ]


def test_a_processing_time_trigger_fires_on_the_real_clock(streaming):
    firing = trigger.Repeatedly(trigger.AfterProcessingTime(1))
    windowing = beam.WindowInto(
        window.GlobalWindows(), trigger=firing, accumulation_mode=AccumulationMode.DISCARDING
    )
    first_few = streaming | Count(5) | beam.Filter(lambda number: number < 3) | beam.WithKeys("key")
    totals = collect(first_few | windowing | beam.CombinePerKey(sum))
    result = streaming.run()
    assert wait_for(lambda: totals) == [("key", 3)]
    result.cancel()


def test_sessions_merge_across_bundles(streaming):
    events = (
        test_stream.TestStream()
        .add_elements(keyed(0, 8))
        .advance_watermark_to(4)
        .add_elements(keyed(4, 30))
    )
    events.advance_watermark_to(20).add_elements(keyed(26))
    panes = panes_of(streaming, events, beam.WindowInto(window.Sessions(5)))
    assert panes == [("key", 0, "on time", 0, [0, 4, 8]), ("key", 26, "on time", 0, [26, 30])]


class SameDecade(window.WindowFn):
    """Each element has a window to the end of its ten seconds. Those that end together merge."""

    def assign(self, context):
        return [window.IntervalWindow(context.timestamp, int(context.timestamp) // 10 * 10 + 10)]

    def merge(self, context):
        for end in {w.end for w in context.windows}:
            together = [w for w in context.windows if w.end == end]
            context.merge(together, window.IntervalWindow(min(w.start for w in together), end))

    def get_window_coder(self):
        return beam.coders.coders.IntervalWindowCoder()


def test_custom_windows_merge_through_the_sdk_across_bundles(streaming):
    events = (
        test_stream.TestStream()
        .add_elements(keyed(5, 7, 12))
        .add_elements([*keyed(2), at(1, ("other", 1))])
        .add_elements(keyed(9))
    )
    assert sorted(panes_of(streaming, events, beam.WindowInto(SameDecade()))) == [
        ("key", 2, "on time", 0, [2, 5, 7, 9]),
        ("key", 12, "on time", 0, [12]),
        ("other", 1, "on time", 0, [1]),
    ]


def test_several_streams_and_outputs_each_hold_their_own_watermark(streaming):
    two = (
        test_stream.TestStream()
        .advance_watermark_to(100, tag="fast")
        .add_elements(keyed(1), tag="slow")
    )
    two.advance_watermark_to(100, tag="slow").add_elements(keyed(105), tag="fast")
    one = (
        test_stream.TestStream()
        .advance_watermark_to(1)
        .advance_watermark_to(2)
        .advance_watermark_to(3)
        .add_elements(keyed(4))
    )
    with streaming as p:
        outputs = p | "Two" >> two
        merged = (outputs["fast"], outputs["slow"], p | "One" >> one) | beam.Flatten()
        panes = collect(
            merged
            | beam.WindowInto(window.FixedWindows(10))
            | beam.GroupByKey()
            | beam.Map(describe_pane)
        )
    assert sorted(panes) == [("key", 0, "on time", 0, [1, 4]), ("key", 100, "on time", 0, [105])]


def test_a_fast_source_waits_for_a_slow_stage():
    with running_server("--workers=1") as server:
        p = pipeline(*server.process_flags(), "--streaming")
        p | Count(payload=bytes(1000)) | beam.Reshuffle() | beam.Map(lambda _: time.sleep(1))
        result = p.run()

        def read():
            counters = result.metrics().query()["counters"]
            return sum(
                counter.attempted for counter in counters if counter.key.metric.name == "read"
            )

        def has_stopped_reading():
            before = read()
            time.sleep(2)
            return before > 0 and read() == before

        wait_for(has_stopped_reading, 30)
        assert read() * 1000 < 500e6
        result.cancel()
