"""Batch pipelines that check their own result. Arguments: SHAPE SIZE FOLDER FLAGS."""

import functools
import random
import sys
from pathlib import Path

import apache_beam as beam
from apache_beam.examples import wordcount as beam_wordcount
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import window

SHARDS = 16


def wordcount(megabytes, folder, flags):
    """Beam's own example. ``bench.text`` makes its input and checks its output."""
    beam_wordcount.run(
        [f"--input={folder}/text-{megabytes}", f"--output={folder}/counts", *flags],
        save_main_session=False,
    )


def group(count, folder, flags, per_key=30):
    """GroupByKey of 100-byte records."""
    keys = max(count // per_key, 1)

    def records(indices):
        noise = random.Random(indices.start).randbytes(1 << 16)
        return (
            (b"%010d" % (n * 7919 % keys), noise[n % 65_000 : n % 65_000 + 90]) for n in indices
        )

    with beam.Pipeline(argv=flags) as p:
        pairs = (
            p
            | beam.Create(range(SHARDS))
            | beam.FlatMap(lambda shard: records(range(shard, count, SHARDS))).with_output_types(
                tuple[bytes, bytes]
            )
        )
        sizes = pairs | beam.GroupByKey() | beam.MapTuple(lambda _, values: sum(map(len, values)))
        assert_that(sizes | beam.CombineGlobally(sum), equal_to([count * 90]))


def sessions(count, folder, flags):
    """Each user has sessions of ten clicks, 5 s apart, every 10 minutes."""
    users = max(count // 100, 1)

    def clicks(shard):
        for n in range(shard, count, SHARDS):
            visit, click = divmod(n // users, 10)
            yield window.TimestampedValue((n % users, 1), visit * 600 + click * 5)

    with beam.Pipeline(argv=flags) as p:
        stamped = (
            p | beam.Create(range(SHARDS)) | beam.FlatMap(clicks).with_output_types(tuple[int, int])
        )
        grouped = stamped | beam.WindowInto(window.Sessions(60)) | beam.GroupByKey()
        lengths = (
            grouped
            | beam.MapTuple(lambda _, ones: (sum(ones), 1))
            | "Global" >> beam.WindowInto(window.GlobalWindows())
        )
        assert_that(lengths | beam.CombinePerKey(sum), equal_to([(10, count // 10)]))


if __name__ == "__main__":
    shape, size, folder, *flags = sys.argv[1:]
    many_keys = functools.partial(group, per_key=3)
    {"wordcount": wordcount, "group": group, "many_keys": many_keys, "sessions": sessions}[shape](
        int(size), Path(folder), flags
    )
