import apache_beam as beam
import pytest
from apache_beam.pvalue import AsIter, AsList, AsMultiMap, AsSingleton
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import trigger, window
from apache_beam.transforms.trigger import AccumulationMode

from support.pipelines import Count, at, collect, metric
from support.server import wait_for


def every_element(mode):
    return beam.WindowInto(
        window.GlobalWindows(),
        trigger=trigger.Repeatedly(trigger.AfterCount(1)),
        accumulation_mode=mode,
    )


def test_large_iterable_and_multimap_side_inputs_are_paged(on_processes):
    def look_up(key, everything, by_key):
        return key, sum(1 for _ in everything), sum(len(value) for value in by_key[key])

    with on_processes as p:
        table = (
            p
            | beam.Impulse()
            | beam.FlatMap(
                lambda _: ((n % 2 * n, "x" * 100) for n in range(60_000))
            ).with_output_types(tuple[int, str])
        )
        found = p | beam.Create([0, 1, 2]) | beam.Map(look_up, AsIter(table), AsMultiMap(table))
        assert_that(found, equal_to([(0, 60_000, 3_000_000), (1, 60_000, 100), (2, 60_000, 0)]))


def test_a_flatten_is_fed_by_a_side_input_reader_and_is_a_side_input_itself(batch):
    with batch as p:
        tax = p | "Tax" >> beam.Create([2])
        taxed = (
            p
            | "Net" >> beam.Create([10, 20])
            | beam.Map(lambda net, tax: net + tax, AsSingleton(tax))
        )
        prices = (taxed, p | "Exempt" >> beam.Create([5])) | beam.Flatten()
        ranks = collect(
            prices
            | beam.Map(lambda price, every: (sorted(every).index(price), price), AsList(prices))
        )
    assert sorted(ranks) == [(0, 5), (1, 12), (2, 22)]


def test_main_input_waits_for_its_own_side_window_and_no_other(streaming):
    events = (
        test_stream.TestStream()
        .add_elements([at(3, "a"), at(27, "b")], tag="main")
        .add_elements([at(1, 1), at(25, 5)], tag="side")
    )
    events.add_elements([at(15, 2)], tag="side").advance_watermark_to(20, tag="side").add_elements(
        [at(12, "c"), at(45, "d")], tag="main"
    )
    events.add_elements([at(39, 6)], tag="side").advance_watermark_to(40, tag="side")
    with streaming as p:
        streams = p | events
        side = streams["side"] | "Twenties" >> beam.WindowInto(window.FixedWindows(20))
        main = streams["main"] | "Fives" >> beam.WindowInto(window.FixedWindows(5))
        seen = collect(main | beam.Map(lambda name, side: (name, sorted(side)), AsList(side)))
    assert seen == [("a", [1, 2]), ("c", [1, 2]), ("b", [5, 6]), ("d", [])]


@pytest.mark.parametrize(
    ("mode", "combine", "second_view"),
    [
        (AccumulationMode.DISCARDING, False, [20]),
        (AccumulationMode.ACCUMULATING, False, [1, 20]),
        (AccumulationMode.DISCARDING, True, [20]),
        (AccumulationMode.ACCUMULATING, True, [21]),
    ],
)
def test_a_triggered_side_input_is_updated(streaming, mode, combine, second_view):
    events = (
        test_stream.TestStream().add_elements(["waits"], tag="main").add_elements([1], tag="side")
    )
    events.add_elements([20], tag="side").add_elements(["later"], tag="main")
    with streaming as p:
        streams = p | events
        side = streams["side"] | every_element(mode)
        if combine:
            side |= beam.CombineGlobally(sum).without_defaults()
        seen = collect(streams["main"] | beam.Map(lambda name, side: (name, side), AsList(side)))
    assert seen == [("waits", [1]), ("later", second_view)]


def test_a_running_stream_joins_each_window_with_its_own_total(streaming):
    tens = streaming | Count(7) | beam.WindowInto(window.FixedWindows(10))
    totals = tens | beam.CombineGlobally(sum).without_defaults()
    pairs = collect(tens | beam.Map(lambda number, total: (number, total), AsSingleton(totals)))
    result = streaming.run()
    wait_for(lambda: len(pairs) > 300)
    result.cancel()
    assert all(total == number // 10 * 100 + 45 for number, total in pairs)


def test_a_late_element_whose_side_window_was_freed_is_dropped_and_counted(streaming):
    events = (
        test_stream.TestStream()
        .add_elements([at(1, 1), at(11, 11)], tag="side")
        .advance_watermark_to(30, tag="side")
    )
    events.add_elements([at(2, "a"), at(12, "b")], tag="main").advance_watermark_to(30, tag="main")
    events.add_elements([at(3, "too late"), at(13, "late")], tag="main")
    with streaming as p:
        streams = p | events
        main, side = (
            streams[tag] | tag >> beam.WindowInto(window.FixedWindows(10))
            for tag in ("main", "side")
        )
        seen = collect(main | beam.Map(lambda name, side: (name, side), AsSingleton(side)))
    assert sorted(seen) == [("a", 1), ("b", 11), ("late", 11)]
    assert metric(p.result, "counters", "dropped_late_elements").committed == 1
