import os
import time
from pathlib import Path

import apache_beam as beam
import psutil
from apache_beam.metrics import Metrics
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import trigger, window

from support.pipelines import Offsets, at, collect, describe_pane, metric, pipeline
from support.server import running_server


def until_both_workers_help(folder):
    """Is slow until two processes have called it, so a job ends soon only if its work is split."""
    (folder / str(os.getpid())).touch()
    time.sleep(0.05 if len(os.listdir(folder)) < 2 else 0)


def test_a_running_restriction_is_split_for_an_idle_worker(on_processes, tmp_path):
    class Read(beam.DoFn):
        def process(self, _, tracker=beam.DoFn.RestrictionParam(Offsets())):
            number = tracker.current_restriction().start
            while tracker.try_claim(number):
                until_both_workers_help(tmp_path)
                yield number
                number += 1

    with on_processes as p:
        assert_that(p | beam.Create([1000]) | beam.ParDo(Read()), equal_to(range(1000)))
    assert len(os.listdir(tmp_path)) == 2


def test_a_running_bundle_is_split_between_its_elements(on_processes, tmp_path):
    def skewed(number):
        if number < 400:
            until_both_workers_help(tmp_path)
        return number

    with on_processes as p:
        assert_that(p | beam.Create(range(1000)) | beam.Map(skewed), equal_to(range(1000)))
    assert len(os.listdir(tmp_path)) == 2


def test_a_shuffle_far_beyond_memory_spills_and_pages_its_hot_key():
    def records(shard):
        for number in range(shard * 50_000, (shard + 1) * 50_000):
            yield (0 if number % 2 else number % 1000 + 1), number.to_bytes(4, "big") * 250

    def summary(key, values):
        return (
            key,
            sum(int.from_bytes(value[-4:], "big") for value in values),
            isinstance(values, list),
        )

    expected = [(0, sum(range(1, 400_000, 2)), False)]
    expected += [(key + 1, sum(range(key, 400_000, 1000)), True) for key in range(0, 1000, 2)]
    with running_server("--memory=16MiB", "--workers=2") as server:
        with pipeline(*server.process_flags()) as p:
            pairs = (
                p
                | beam.Create(range(8))
                | beam.FlatMap(records).with_output_types(tuple[int, bytes])
            )
            assert_that(pairs | beam.GroupByKey() | beam.MapTuple(summary), equal_to(expected))
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        peak_kib = int(status.partition("VmHWM:")[2].split()[0])
        assert peak_kib < 250 * 1024, "400 MB went through, and most of it must have been on disk"
        assert not [
            f for f in psutil.Process(server.process.pid).open_files() if "scratch" in f.path
        ]


def test_keys_that_are_empty_huge_or_none_group_by_all_their_bytes(batch):
    def key(name):
        return {"empty": b"", "none": None}.get(name, bytes(12 << 20) + name.encode())

    with batch as p:
        pairs = (
            p
            | beam.Create(["empty", "none", "x", "y"] * 2)
            | beam.Map(lambda name: (key(name), name))
        )
        groups = collect(pairs | beam.GroupByKey() | beam.Values() | beam.Map(list))
    assert sorted(groups) == [[name] * 2 for name in ("empty", "none", "x", "y")]


def test_flatten_takes_mixed_coders_repeats_and_no_input_at_all(batch):
    with batch as p:
        scores = p | "Scores" >> beam.Create([("web", 3), ("web", 400)])
        totals = scores | beam.GroupByKey()
        flags = p | "Flags" >> beam.Create([True])
        nothing = () | "Nothing" >> beam.Flatten(pipeline=p)
        nested = (
            flags,
            nothing,
            p | "Blobs" >> beam.Create([b"\xff"]),
        ) | "Nested" >> beam.Flatten()
        union = collect((scores, nested, flags, totals) | beam.Flatten())
    summary = sorted(
        repr((e[0], sorted(e[1])) if isinstance(e, tuple) and isinstance(e[1], list) else e)
        for e in union
    )
    assert summary == [
        "('web', 3)",
        "('web', 400)",
        "('web', [3, 400])",
        "True",
        "True",
        "b'\\xff'",
    ]


def test_sessions_merge_when_they_overlap_but_not_when_they_touch(batch):
    clicks = [("web", 10), ("web", 0), ("web", 4), ("web", 7), ("web", 15), ("www", 13)]
    with batch as p:
        stamped = p | beam.Create(clicks) | beam.Map(lambda click: at(click[1], click))
        sessions = collect(
            stamped
            | beam.WindowInto(window.Sessions(5))
            | beam.GroupByKey()
            | beam.Map(describe_pane)
        )
    assert sorted(sessions) == [
        ("web", 0, "on time", 0, [0, 4, 7, 10]),
        ("web", 15, "on time", 0, [15]),
        ("www", 13, "on time", 0, [13]),
    ]


def test_a_count_trigger_that_is_never_met_still_emits_when_the_window_ends(batch):
    rarely = beam.WindowInto(
        window.FixedWindows(60),
        trigger=trigger.AfterCount(1000),
        accumulation_mode=trigger.AccumulationMode.DISCARDING,
    )
    with batch as p:
        stamped = p | beam.Create([1, 2, 61]) | beam.Map(lambda second: at(second, ("key", second)))
        panes = collect(stamped | rarely | beam.GroupByKey() | beam.Map(describe_pane))
    assert sorted(panes) == [("key", 0, "on time", 0, [1, 2]), ("key", 60, "on time", 0, [61])]


def test_timestamps_that_move_back_after_a_grouping_are_not_late(batch):
    with batch as p:
        groups = p | beam.Create([(n, n) for n in range(500)]) | "First" >> beam.GroupByKey()
        stamped = groups | beam.Map(lambda group: at(group[0], ("all", 1)))
        counts = collect(
            stamped | beam.WindowInto(window.FixedWindows(100)) | beam.CombinePerKey(sum)
        )
    assert counts == [("all", 100)] * 5


def test_every_metric_type_adds_up_over_bundles_that_skip_some(on_processes):
    def measure(number):
        Metrics.counter("test", "numbers").inc()
        if number % 40 == 0:
            Metrics.distribution("test", "forties").update(number)
            Metrics.string_set("test", "parities").add(str(number % 3))
            Metrics.bounded_trie("test", "paths").add(("root", str(number)))
            Metrics.gauge("test", "level").set(7)

    with on_processes as p:
        p | beam.Create(range(1, 121)) | "Measure" >> beam.Map(measure)
    for view in ("committed", "attempted"):

        def value(kind, name, view=view):
            found = metric(p.result, kind, name)
            assert found.key.step == "Measure"
            return getattr(found, view)

        forties = value("distributions", "forties")
        assert (forties.count, forties.sum, forties.min, forties.max) == (3, 240, 40, 120)
        assert (value("counters", "numbers"), value("gauges", "level").value) == (120, 7)
        assert value("string_sets", "parities") == {"0", "1", "2"}
        assert value("bounded_tries", "paths").size() == 3


def test_a_chain_too_long_for_pythons_stack_is_not_fused_whole(batch):
    with batch as p:
        numbers = p | beam.Create([0])
        for step in range(300):
            numbers |= f"Add {step}" >> beam.Map(lambda number: number + 1)
        totals = collect(numbers)
    assert totals == [300]
