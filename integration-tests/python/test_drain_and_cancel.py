import time

import apache_beam as beam
import pytest
from apache_beam.io.restriction_trackers import OffsetRange
from apache_beam.transforms import userstate, window
from apache_beam.utils.timestamp import Duration

from support import protos
from support.pipelines import Count, EndlessOffsets, Offsets, collect, metric, pipeline
from support.server import running_server, wait_for


class FlushAtWindowEnd(beam.DoFn):
    NUMBERS = userstate.BagStateSpec("numbers", beam.coders.VarIntCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(
        self,
        pair,
        w=beam.DoFn.WindowParam,
        numbers=beam.DoFn.StateParam(NUMBERS),
        end=beam.DoFn.TimerParam(END),
    ):
        numbers.add(pair[1])
        end.set(w.max_timestamp())

    @userstate.on_timer(END)
    def flush(self, numbers=beam.DoFn.StateParam(NUMBERS)):
        yield from numbers.read()


@pytest.mark.parametrize("pause_every", [7, None], ids=["pausing source", "busy source"])
def test_drain_fires_open_windows_and_timers_for_everything_that_was_read(
    server, streaming, pause_every
):
    numbers = streaming | Count(pause_every)
    read = collect(numbers)
    pairs = numbers | beam.WindowInto(window.FixedWindows(10**9)) | beam.WithKeys(lambda n: n % 3)
    grouped = collect(pairs | beam.GroupByKey() | beam.FlatMapTuple(lambda _, values: values))
    flushed = collect(pairs | beam.ParDo(FlushAtWindowEnd()))
    result = streaming.run()
    wait_for(lambda: len(read) > 50)
    assert not grouped and not flushed
    result.drain()
    assert result.wait_until_finish() == "DRAINED"
    count = metric(result, "counters", "read").committed
    assert sorted(read) == sorted(grouped) == sorted(flushed) == list(range(count))
    assert protos.transcript(server, result.job_id())[0] == [
        "STARTING",
        "RUNNING",
        "DRAINING",
        "DRAINED",
    ]


class KeepFiveMore(EndlessOffsets):
    def truncate(self, element, restriction):
        return OffsetRange(restriction.start, restriction.start + 5)


@pytest.mark.parametrize(
    ("provider", "expected"),
    [(Offsets(), 20), (EndlessOffsets(), 1), (KeepFiveMore(), 6)],
    ids=["bounded is kept", "unbounded is dropped", "custom is truncated once"],
)
def test_drain_truncates_restrictions_without_waiting_for_their_delay(
    streaming, provider, expected
):
    class Poll(beam.DoFn):
        def process(self, _, tracker=beam.DoFn.RestrictionParam(provider)):
            number = tracker.current_restriction().start
            if tracker.try_claim(number):
                yield number
                tracker.defer_remainder(Duration(3600 if number == 0 else 0))

    numbers = collect(streaming | beam.Create([20]) | beam.ParDo(Poll()))
    result = streaming.run()
    wait_for(lambda: numbers)
    result.drain()
    result.wait_until_finish()
    assert numbers == list(range(expected))


def test_drain_ends_a_processing_time_timer_that_loops(streaming):
    class Heartbeat(beam.DoFn):
        BEAT = userstate.TimerSpec("beat", userstate.TimeDomain.REAL_TIME)

        def process(self, _, beat=beam.DoFn.TimerParam(BEAT)):
            beat.set(time.time() + 0.05)

        @userstate.on_timer(BEAT)
        def on_beat(self, beat=beam.DoFn.TimerParam(BEAT)):
            beat.set(time.time() + 0.05)
            yield "beat"

    beats = collect(streaming | beam.Create([("key", 0)]) | beam.ParDo(Heartbeat()))
    result = streaming.run()
    wait_for(lambda: len(beats) > 5)
    result.drain()
    assert result.wait_until_finish() == "DRAINED"


@pytest.mark.parametrize("seconds", [0, 0.5, 3])
def test_cancel_at_any_moment_leaves_nothing_behind(seconds):
    with running_server() as server:
        p = pipeline(*server.process_flags(), "--streaming")
        (
            p
            | Count()
            | beam.WithKeys(0)
            | beam.WindowInto(window.FixedWindows(10))
            | beam.ParDo(FlushAtWindowEnd())
        )
        result = p.run()
        time.sleep(seconds)
        result.cancel()
        assert result.state == "CANCELLED"
        assert not server.workers()
        assert not list(server.data_dir.glob("*/worker-*"))
