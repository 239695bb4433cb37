"""The shapes in Python. Arguments: SHAPE SIZE FILE FLAGS. ``bench.catalog`` describes them."""

import random
import sys
from pathlib import Path

import apache_beam as beam
from apache_beam.transforms import userstate, window
from apache_beam.transforms.timeutil import TimeDomain

PARTS = 16
NOISE = random.Random(0).randbytes(1 << 16)


def generate(p, size, make, output_type, name="Generate"):
    def part(first):
        return map(make, range(first, size, PARTS))

    parts = p | f"{name}/Parts" >> beam.Create(range(PARTS))
    return parts | name >> beam.FlatMap(part).with_output_types(output_type)


def group_records(p, size, key):
    def record(n):
        at = n % 65_000
        return b"%010d" % key(n), NOISE[at : at + 90]

    groups = generate(p, size, record, tuple[bytes, bytes]) | beam.GroupByKey()
    return groups | beam.MapTuple(lambda _, values: sum(map(len, values)) ** 2)


def many_keys(p, size):
    return group_records(p, size, lambda n: n * 7919 % (size // 3))


def hot_key(p, size):
    return group_records(p, size, lambda n: n % 2 and n // 6 + 1)


def join(p, size):
    orders = generate(p, size, lambda n: (n % (size // 10), n % 7), tuple[int, int], "Orders")
    customers = generate(p, size // 10, lambda n: (n, n % 50), tuple[int, int], "Customers")
    joined = {"amounts": orders, "regions": customers} | beam.CoGroupByKey()
    spent = joined | beam.MapTuple(lambda _, sides: (sides["regions"][0], sum(sides["amounts"])))
    return spent | beam.CombinePerKey(sum) | beam.MapTuple(lambda region, total: region * total)


def combine(p, size):
    pairs = generate(p, size, lambda n: (n % 10_000, n % 7), tuple[int, int])
    return pairs | beam.CombinePerKey(sum) | beam.MapTuple(lambda key, total: key * total)


def sessions(p, size):
    users = size // 100

    def click(n):
        visit, place = divmod(n // users, 10)
        return window.TimestampedValue((n % users, 1), visit * 600 + place * 5)

    clicks = generate(p, size, click, tuple[int, int]) | beam.WindowInto(window.Sessions(60))
    return clicks | beam.GroupByKey() | beam.MapTuple(lambda _, ones: sum(ones) ** 2)


def sliding(p, size):
    events = generate(
        p, size, lambda n: window.TimestampedValue((n % 100, 1), n // 1000), tuple[int, int]
    )
    counts = events | beam.WindowInto(window.SlidingWindows(60, 10)) | beam.CombinePerKey(sum)
    return counts | beam.MapTuple(lambda _, count: count**2)


class CountUntilTimer(beam.DoFn):
    COUNT = userstate.ReadModifyWriteStateSpec("count", beam.coders.VarIntCoder())
    END = userstate.TimerSpec("end", TimeDomain.WATERMARK)

    def process(self, pair, count=beam.DoFn.StateParam(COUNT), end=beam.DoFn.TimerParam(END)):
        count.write((count.read() or 0) + pair[1])
        end.set(1)

    @userstate.on_timer(END)
    def report(self, count=beam.DoFn.StateParam(COUNT)):
        yield count.read() ** 2


def state(p, size):
    pairs = generate(p, size, lambda n: (n % (size // 30), 1), tuple[int, int])
    return pairs | beam.ParDo(CountUntilTimer())


def side_input(p, size):
    table = generate(p, size // 10, lambda n: (n, n % 7), tuple[int, int], "Table")
    keys = generate(p, size, lambda n: n % (size // 10), int)
    return keys | beam.Map(lambda key, table: table[key], beam.pvalue.AsDict(table))


def stages(p, size):
    numbers = generate(p, size, int, int)
    for stage in range(100):
        numbers |= f"Add {stage}" >> beam.Map(lambda n: n + 1)
        numbers |= f"Shuffle {stage}" >> beam.Reshuffle()
    return numbers


def skew(p, size):
    def spin(rank):
        return sum(step % 7 for step in range(size // (rank + 10)))

    return p | beam.Create(range(200)) | beam.Map(spin)


def large_elements(p, size):
    blobs = generate(p, size, lambda n: b"%010d" % n + NOISE * 16, bytes)
    return blobs | beam.Reshuffle() | beam.Map(len)


def auctions(p, size):
    def bid(n):
        return window.TimestampedValue((n * n % 1000, n * 7919 % 1000 + n // 1000), n // 1000)

    bids = generate(p, size, bid, tuple[int, int])
    hottest = (
        bids
        | beam.Keys()
        | "Slide" >> beam.WindowInto(window.SlidingWindows(10, 5))
        | beam.combiners.Count.PerElement()
        | "Counts" >> beam.Values()
        | "Hottest" >> beam.CombineGlobally(max).without_defaults()
        | "Merge hottest" >> beam.WindowInto(window.GlobalWindows())
    )
    highest = (
        bids
        | "Prices" >> beam.Values()
        | "Tumble" >> beam.WindowInto(window.FixedWindows(10))
        | "Highest" >> beam.CombineGlobally(max).without_defaults()
        | "Merge highest" >> beam.WindowInto(window.GlobalWindows())
    )
    return (hottest, highest) | beam.Flatten()


def three_elements(p, _):
    return p | beam.Create([1, 2, 3])


if __name__ == "__main__":
    shape, size, file, *flags = sys.argv[1:]
    with beam.Pipeline(argv=flags) as pipeline:
        terms = globals()[shape](pipeline, int(size))
        if not terms.windowing.is_default():
            terms |= "One window" >> beam.WindowInto(window.GlobalWindows())
        (
            terms
            | "Total" >> beam.CombineGlobally(sum).without_defaults()
            | "Report" >> beam.Map(lambda total: Path(file).write_text(str(total)))
        )
