import time

import apache_beam as beam
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import userstate, window
from apache_beam.transforms.userstate import TimeDomain, TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from support import protos
from support.pipelines import Count, Seen, at, collect, keyed, metric, pipeline
from support.server import wait_for

State, Timer = beam.DoFn.StateParam, beam.DoFn.TimerParam
BAG = userstate.BagStateSpec("bag", beam.coders.FastPrimitivesCoder())


def test_a_large_bag_is_read_in_pages(server):
    class Hoard(beam.DoFn):
        def process(self, pair, bag=State(BAG)):
            yield [len(blob) for blob in bag.read()]
            bag.add(bytes(700_000 + pair[1]))

    events = test_stream.TestStream()
    for second in range(6):
        events.add_elements(keyed(second))
    with pipeline(*server.loopback_flags(), "--streaming") as p:
        sizes = collect(p | events | beam.ParDo(Hoard()))
    assert sizes[-1] == [700_000 + second for second in range(5)]


def test_an_ordered_list_reads_and_clears_ranges(streaming):
    class Trail(beam.DoFn):
        def process(
            self,
            pair,
            trail=State(userstate.OrderedListStateSpec("trail", beam.coders.VarIntCoder())),
        ):
            yield [value for _, value in trail.read_range(Timestamp(-100), Timestamp(9))]
            trail.add((Timestamp(pair[1]), pair[1]))
            if pair[1] == 9:
                trail.clear_range(Timestamp(0), Timestamp(5))

    events = test_stream.TestStream()
    for second in (5, -2, 3, 9, 0):
        events.add_elements(keyed(second))
    with streaming as p:
        reads = collect(p | events | beam.ParDo(Trail()))
    assert reads == [[], [5], [-2, 5], [-2, 3, 5], [-2, 5]]


def test_cached_state_stays_right_over_many_bundles_on_two_workers(server):
    class Check(beam.DoFn):
        def process(
            self,
            pair,
            last=State(userstate.ReadModifyWriteStateSpec("last", beam.coders.VarIntCoder())),
        ):
            key, number = pair
            in_order = last.read() == (number - 20 if number >= 20 else None)
            beam.metrics.Metrics.counter("test", "right" if in_order else "wrong").inc()
            last.write(number)

    p = pipeline(*server.process_flags(), "--streaming")
    p | Count(30) | beam.WithKeys(lambda number: number % 20) | beam.ParDo(Check())
    result = p.run()
    wait_for(
        lambda: any(
            c.committed and c.committed > 3000 for c in result.metrics().query()["counters"]
        )
    )
    result.drain()
    result.wait_until_finish()
    assert (
        metric(result, "counters", "right").committed
        == metric(result, "counters", "read").committed
    )


def test_dynamic_timers_fire_in_order_and_a_callback_can_clear_the_next(batch):
    class Alarms(beam.DoFn):
        ALARM = TimerSpec("alarm", TimeDomain.WATERMARK)

        def process(self, _, alarm=Timer(ALARM)):
            for tag, second in [("c", 30), ("a", 99), ("b", 20), ("a", 10)]:
                alarm.set(second, dynamic_timer_tag=tag)

        @on_timer(ALARM)
        def ring(
            self,
            tag=beam.DoFn.DynamicTimerTagParam,
            when=beam.DoFn.TimestampParam,
            alarm=Timer(ALARM),
        ):
            alarm.clear(dynamic_timer_tag="b")
            yield tag, int(when)

    with batch as p:
        rings = collect(p | beam.Create([("key", 0)]) | beam.ParDo(Alarms()))
    assert rings == [("a", 10), ("c", 30)]


def test_a_timer_that_sets_itself_runs_on_after_the_input_has_ended(batch):
    class Countdown(beam.DoFn):
        TICK = TimerSpec("tick", TimeDomain.WATERMARK)

        def process(self, pair, tick=Timer(TICK)):
            tick.set(pair[1])

        @on_timer(TICK)
        def on_tick(self, key=beam.DoFn.KeyParam, when=beam.DoFn.TimestampParam, tick=Timer(TICK)):
            if when < 3:
                tick.set(when + 1)
            yield key, int(when)

    with batch as p:
        ticks = collect(p | beam.Create([("early", 1), ("late", 3)]) | beam.ParDo(Countdown()))
    assert sorted(ticks) == [("early", 1), ("early", 2), ("early", 3), ("late", 3)]


class FlushAfter(beam.DoFn):
    FLUSH = TimerSpec("flush", TimeDomain.REAL_TIME)

    def __init__(self, seconds):
        self.seconds = seconds

    def process(self, pair, bag=State(BAG), flush=Timer(FLUSH)):
        if not list(bag.read()):
            flush.set(time.time() + self.seconds)
        bag.add(pair[1])

    @on_timer(FLUSH)
    def on_flush(self, bag=State(BAG)):
        yield list(bag.read())
        bag.clear()


def test_a_processing_time_timer_follows_a_test_streams_clock(streaming):
    events = (
        test_stream.TestStream()
        .add_elements(keyed(1))
        .advance_processing_time(500)
        .add_elements(keyed(2))
    )
    events.advance_processing_time(100).add_elements(keyed(3))
    with streaming as p:
        batches = collect(p | events | beam.ParDo(FlushAfter(600)))
    assert batches == [[1, 2], [3]]


def test_a_processing_time_timer_fires_on_the_real_clock(streaming):
    first_few = streaming | Count(5) | beam.Filter(lambda number: number < 3) | beam.WithKeys("key")
    batches = collect(first_few | beam.ParDo(FlushAfter(0.3)))
    result = streaming.run()
    assert wait_for(lambda: batches) == [[0, 1, 2]]
    result.cancel()


def test_a_timers_output_timestamp_holds_the_next_grouping(streaming):
    events = (
        test_stream.TestStream()
        .add_elements(keyed(1))
        .advance_watermark_to(500)
        .advance_processing_time(60)
    )
    with streaming as p:
        batches = (
            p | events | beam.ParDo(FlushAfter(60)) | beam.Map(lambda batch: at(1, ("key", batch)))
        )
        groups = collect(batches | beam.WindowInto(window.FixedWindows(10)) | beam.GroupByKey())
    assert groups == [("key", [[1]])]


def test_batches_under_plain_none_and_sharded_keys_reach_a_later_grouping(streaming):
    events = (
        test_stream.TestStream()
        .add_elements([at(second, (None, second)) for second in (1, 2, 3, 11)])
        .advance_watermark_to(10)
    )
    with streaming as p:
        typed = p | events | beam.Map(lambda pair: pair).with_output_types(tuple[None, int])
        pairs = typed | beam.WindowInto(window.FixedWindows(10))
        named = pairs | beam.MapTuple(lambda _, n: ("key", n)).with_output_types(tuple[str, int])
        for source, batcher in [
            (pairs, beam.GroupIntoBatches(2)),
            (named, beam.GroupIntoBatches.WithShardedKey(2)),
        ]:
            name = type(batcher).__name__
            values = (
                source
                | batcher
                | f"Unbatch {name}"
                >> beam.FlatMapTuple(lambda _, batch: [("all", n) for n in batch])
            )
            totals = values | f"Total {name}" >> beam.CombinePerKey(sum)
            assert_that(totals, equal_to([("all", 6), ("all", 11)]), label=name)


def test_a_stateful_dofn_drops_and_counts_elements_of_expired_windows(streaming):
    class Remember(beam.DoFn):
        def process(self, pair, w=beam.DoFn.WindowParam, bag=State(BAG)):
            bag.add(pair[1])
            yield int(w.start), list(bag.read())

    events = (
        test_stream.TestStream()
        .add_elements(keyed(6))
        .advance_watermark_to(10)
        .add_elements(keyed(7))
    )
    with streaming as p:
        seen = collect(
            p | events | beam.WindowInto(window.SlidingWindows(10, 5)) | beam.ParDo(Remember())
        )
    assert sorted(seen) == [(0, [6]), (5, [6]), (5, [6, 7])]
    assert metric(p.result, "counters", "dropped_late_elements").committed == 1


# Python's API has no words for the next three features, but its worker can run them.


def test_window_expiration_is_announced_after_timers_and_before_state_is_deleted(server):
    class Closing(beam.DoFn):
        EXPIRY = TimerSpec("expiry", TimeDomain.WATERMARK)
        END = TimerSpec("end", TimeDomain.WATERMARK)

        def process(
            self, pair, w=beam.DoFn.WindowParam, bag=State(BAG), end=Timer(END), _=Timer(EXPIRY)
        ):
            if pair[1] < 10:
                bag.add(pair[1])
                end.set(w.max_timestamp())

        @on_timer(END)
        def on_end(self, bag=State(BAG)):
            bag.add("end")

        @on_timer(EXPIRY)
        def on_expiry(self, w=beam.DoFn.WindowParam, bag=State(BAG)):
            yield int(w.start), list(bag.read())

    edit = protos.set_pardo_fields(
        "Closing", on_window_expiration_timer_family_spec=Closing.EXPIRY.name
    )
    events = (
        test_stream.TestStream()
        .add_elements(keyed(1, 11))
        .advance_watermark_to(12)
        .add_elements(keyed(2))
        .advance_watermark_to(15)
    )
    with protos.edited_pipeline(edit, *server.loopback_flags(), "--streaming") as p:
        windowed = p | events | beam.WindowInto(window.FixedWindows(10), allowed_lateness=5)
        expired = collect(windowed | "Closing" >> beam.ParDo(Closing()))
    assert expired == [(0, [1, "end", 2, "end"]), (10, [])]


def test_time_sorted_input_waits_for_the_watermark(server):
    order = Seen()

    class InOrder(beam.DoFn):
        def process(self, pair, bag=State(BAG)):
            order.add(pair[1])

    edit = protos.set_pardo_fields("InOrder", requires_time_sorted_input=True)
    events = (
        test_stream.TestStream()
        .add_elements(keyed(9, 3))
        .add_elements(keyed(1, 7))
        .advance_watermark_to(5)
    )
    events.add_elements(keyed(8, 2, 5))
    with protos.edited_pipeline(edit, *server.loopback_flags(), "--streaming") as p:
        p | events | "InOrder" >> beam.ParDo(InOrder())
    assert order.items == [1, 3, 5, 7, 8, 9]
    assert metric(p.result, "counters", "dropped_late_elements").committed == 1


def test_a_retry_of_stable_input_sees_the_same_elements(server):
    seen = Seen()

    def publish(token):
        seen.add(token)
        if len(seen.items) < 3:
            raise OSError("try again")

    edit = protos.set_pardo_fields("Publish", requires_stable_input=True)
    with protos.edited_pipeline(edit, *server.loopback_flags()) as p:
        p | beam.Impulse() | beam.Map(lambda _: time.time_ns()) | "Publish" >> beam.Map(publish)
    assert len(seen.items) == 3 and len(set(seen.items)) == 1
