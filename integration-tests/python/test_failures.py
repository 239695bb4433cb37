"""Retries, lost workers, and the error that a failed job reports."""

import os
import signal
import time
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.io.restriction_trackers import OffsetRestrictionTracker
from apache_beam.metrics import Metrics
from apache_beam.testing import test_stream
from apache_beam.transforms import userstate

from support.pipelines import Offsets, Seen, collect, metric, pipeline
from support.server import wait_for


def first_time(marker):
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def test_a_failed_attempt_leaves_no_trace_in_output_or_committed_metrics(batch):
    attempts = Seen()

    def flaky(_):
        attempts.add(None)
        Metrics.counter("test", "emitted").inc(30)
        # Enough for the SDK to flush some of it before it fails.
        yield from (bytes([number]) * 1_000_000 for number in range(30))
        if len(attempts.items) == 1:
            time.sleep(2.5)
        if len(attempts.items) < 4:
            raise OSError("try again")

    with batch as p:
        firsts = collect(
            p | beam.Impulse() | beam.FlatMap(flaky) | beam.Reshuffle() | beam.Map(lambda b: b[0])
        )
    assert sorted(firsts) == list(range(30))
    emitted = metric(p.result, "counters", "emitted")
    assert emitted.committed == 30 and emitted.attempted >= 60


def test_a_failed_attempt_leaves_no_trace_in_state_or_the_sdk_cache(streaming):
    failed = Seen()

    class Total(beam.DoFn):
        def process(
            self, pair, total=beam.DoFn.StateParam(userstate.CombiningValueStateSpec("total", sum))
        ):
            total.add(pair[1])
            yield total.read()

    class FailOnceAtTheEnd(beam.DoFn):
        def process(self, total):
            self.total = total
            yield total

        def finish_bundle(self):
            if self.total not in failed.items:
                failed.add(self.total)
                raise OSError("try again")

    events = test_stream.TestStream()
    for value in (1, 10, 100):
        events.add_elements([("key", value)])
    with streaming as p:
        totals = collect(p | events | beam.ParDo(Total()) | beam.ParDo(FailOnceAtTheEnd()))
    assert totals == failed.items == [1, 11, 111]


def test_after_four_attempts_the_first_error_comes_with_its_traceback_and_transform(batch):
    attempts = Seen()

    def parse_invoice(_):
        attempts.add(None)
        raise ValueError(f"bad invoice, attempt {len(attempts.items)}")

    with pytest.raises(RuntimeError) as raised, batch as p:
        p | beam.Impulse() | "Parse" >> beam.Map(parse_invoice)
    assert len(attempts.items) == 4
    assert "ValueError: bad invoice, attempt 1 [while running 'Parse']" in str(raised.value)
    assert "in parse_invoice" in str(raised.value)


def test_a_failing_setup_with_much_input_fails_instead_of_hanging(batch):
    class NoConnection(beam.DoFn):
        def setup(self):
            raise ConnectionError("no database")

        def process(self, element):
            yield element

    with pytest.raises(RuntimeError, match="no database"), batch as p:
        blobs = p | beam.Impulse() | beam.FlatMap(lambda _: (bytes(100_000) for _ in range(150)))
        blobs | beam.Reshuffle() | beam.ParDo(NoConnection())


def test_secret_options_are_masked_in_errors(server):
    def connect(_):
        raise OSError("cannot reach db://app:hunter22@db")

    with (
        pytest.raises(RuntimeError, match=r"app:\*+@db"),
        pipeline(*server.loopback_flags(), "--azure_connection_string=hunter22") as p,
    ):
        p | beam.Impulse() | beam.Map(connect)


def test_workers_killed_in_the_middle_of_a_job_leave_the_result_exact(on_processes, tmp_path):
    def die_once(place):
        if first_time(tmp_path / place):
            os.kill(os.getpid(), signal.SIGKILL)

    class Read(beam.DoFn):
        def process(self, _, tracker=beam.DoFn.RestrictionParam(Offsets())):
            number = tracker.current_restriction().start
            while tracker.try_claim(number):
                if number in (40_000, 90_000):
                    die_once(f"killed at {number}")
                Metrics.counter("test", "read").inc()
                yield number % 100, number
                number += 1

    def total(key, values):
        if key == 50:
            die_once("killed after the shuffle")
        return f"{key} {sum(values)}"

    with on_processes as p:
        totals = (
            p
            | beam.Create([100_000])
            | beam.ParDo(Read())
            | beam.GroupByKey()
            | beam.MapTuple(total)
        )
        totals | beam.io.WriteToText(str(tmp_path / "out"))
    lines = [line for shard in tmp_path.glob("out-*") for line in shard.read_text().splitlines()]
    assert sorted(lines) == sorted(f"{key} {sum(range(key, 100_000, 100))}" for key in range(100))
    assert len(list(tmp_path.glob("killed*"))) == 3
    assert metric(p.result, "counters", "read").committed == 100_000


def test_a_worker_that_keeps_dying_gives_its_last_output(on_processes):
    def crash(_):
        os.write(2, b"libcodec: fatal frame\n")
        os._exit(9)

    with pytest.raises(RuntimeError) as raised, on_processes as p:
        p | beam.Impulse() | "Decode" >> beam.Map(crash)
    assert all(
        part in str(raised.value)
        for part in ("'Decode'", "exit status: 9", "libcodec: fatal frame")
    )


def test_a_split_that_throws_half_way_loses_nothing(on_processes, tmp_path):
    class Treacherous(OffsetRestrictionTracker):
        def try_split(self, fraction):
            super().try_split(fraction)
            (tmp_path / "split").touch()
            raise ArithmeticError("the range is already cut")

    class Provider(Offsets):
        def create_tracker(self, restriction):
            return Treacherous(restriction)

    class Read(beam.DoFn):
        def process(self, _, tracker=beam.DoFn.RestrictionParam(Provider())):
            number = tracker.current_restriction().start
            while tracker.try_claim(number):
                time.sleep(0 if (tmp_path / "split").exists() else 0.1)
                Metrics.counter("test", "read").inc()
                number += 1
            yield from ()

    with on_processes as p:
        p | beam.Create([1000]) | beam.ParDo(Read())
    assert (tmp_path / "split").exists()
    assert metric(p.result, "counters", "read").committed == 1000


def test_a_tracker_that_cannot_split_runs_just_once(on_processes, tmp_path):
    class Whole(OffsetRestrictionTracker):
        def try_split(self, fraction):
            (tmp_path / "asked").touch()
            raise NotImplementedError

    class Provider(Offsets):
        def create_tracker(self, restriction):
            return Whole(restriction)

    class Read(beam.DoFn):
        def process(self, _, tracker=beam.DoFn.RestrictionParam(Provider())):
            assert first_time(tmp_path / "read") and tracker.try_claim(0)
            wait_for((tmp_path / "asked").exists)
            yield from ()

    with on_processes as p:
        p | beam.Create([1]) | beam.ParDo(Read())
    assert p.result.state == "DONE"
