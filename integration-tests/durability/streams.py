"""A stream that checks itself: a lost or repeated element, or stale state, breaks a sequence."""

import sys
import time
from pathlib import Path

import apache_beam as beam
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.metrics import Metrics
from apache_beam.transforms import userstate, window
from apache_beam.transforms.timeutil import TimeDomain

from support import jobs
from support.pipelines import Count, pipeline
from support.server import wait_for

cloudpickle.register_pickle_by_value(sys.modules[__name__])

KEYS = 10
WINDOW = 100


class Follow(beam.DoFn):
    """Checks each key's sequence, and holds its numbers until a timer fires."""

    LAST = userstate.ReadModifyWriteStateSpec("last", beam.coders.VarIntCoder())
    HELD = userstate.BagStateSpec("held", beam.coders.VarIntCoder())
    RELEASE = userstate.TimerSpec("release", TimeDomain.WATERMARK)

    def __init__(self, poison=None):
        self.poison = poison

    def process(
        self,
        pair,
        last=beam.DoFn.StateParam(LAST),
        held=beam.DoFn.StateParam(HELD),
        release=beam.DoFn.TimerParam(RELEASE),
    ):
        number, before = pair[1], last.read()
        if before != (number - KEYS if number >= KEYS else None):
            raise AssertionError(f"{number} came after {before}")
        last.write(number)
        held.add(number)
        # After the writes, so that a failed attempt has something to undo.
        if number == self.poison:
            raise ValueError(f"cannot stand {number}")
        release.set(number // WINDOW * WINDOW + WINDOW - 1, dynamic_timer_tag=str(number // WINDOW))

    @userstate.on_timer(RELEASE)
    def on_release(self, now=beam.DoFn.TimestampParam, held=beam.DoFn.StateParam(HELD)):
        numbers = list(held.read())
        held.clear()
        for number in numbers:
            if number <= now:
                yield number
            else:
                held.add(number)


def record(group, folder, version, space):
    """A repeat of this side effect writes the same file."""
    index, numbers = group[0], sorted(group[1])
    draft = Path(folder, f".{index}-{time.monotonic_ns()}")
    draft.write_text(space.join(map(str, [version, *numbers])))
    draft.rename(Path(folder, str(index)))
    Metrics.counter("test", "recorded").inc(len(numbers))


class Stream:
    """Counts through state, timers, a grouping and a side input, into a file for each window."""

    def __init__(self, folder, *flags, version="first", follow=None, name="Follow"):
        self.folder = folder
        p = pipeline(*flags, "--streaming", "--job_name=stream")
        space = beam.pvalue.AsSingleton(p | "Space" >> beam.Create([" "]))
        (
            p
            | Count(8)
            | beam.WithKeys(lambda number: number % KEYS).with_output_types(tuple[int, int])
            | name >> beam.ParDo(follow or Follow())
            | beam.WindowInto(window.FixedWindows(WINDOW))
            | "Key" >> beam.WithKeys(lambda number: number // WINDOW)
            | beam.GroupByKey()
            | beam.Map(record, str(folder), version, space)
        )
        self.result = p.run()
        self.id = self.result.job_id()

    def versions(self):
        """Checks each window so far, and returns which version of the job wrote it."""
        versions, index = (
            [],
            min(map(int, (path.name for path in self.folder.glob("[0-9]*"))), default=0),
        )
        while (path := self.folder / str(index)).exists():
            version, *numbers = path.read_text().split()
            assert numbers == [str(index * WINDOW + offset) for offset in range(WINDOW)]
            versions.append(version)
            index += 1
        return versions

    def goes_on(self):
        before = len(self.versions())

        def has_gone_on():
            assert self.result.state in ("STARTING", "RUNNING"), self.result.wait_until_finish()
            return len(self.versions()) > before + 2

        wait_for(has_gone_on)
        return self

    def drain_and_check(self):
        self.result.drain()
        assert self.result.wait_until_finish() == "DRAINED"
        names = sorted(int(path.name) for path in self.folder.glob("[0-9]*"))
        assert names == list(range(len(names))), "a window is missing"
        numbers = [
            int(n) for name in names for n in (self.folder / str(name)).read_text().split()[1:]
        ]
        assert numbers == list(range(len(numbers)))
        return len(numbers)

    def messages(self, server):
        return jobs.messages(server, self.result)
