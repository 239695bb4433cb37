"""Gantry's own workers take shortcuts. They must give what Beam's unchanged harness gives."""

import pickle
import random
import subprocess
import sys

import apache_beam as beam
import pytest
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.transforms import userstate, window
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from support.pipelines import pipeline

cloudpickle.register_pickle_by_value(sys.modules[__name__])

_RANDOM = random.Random(1)
EVENTS = [(f"k{_RANDOM.randrange(40)}é", _RANDOM.randrange(-40_000, 40_000)) for _ in range(600)]
WINDOWS = [
    window.GlobalWindows(),
    window.FixedWindows(7, offset=3),
    window.SlidingWindows(10, 4, offset=1),
    window.SlidingWindows(2.5, 6),
    window.Sessions(3),
]


def describe(
    element, at=beam.DoFn.TimestampParam, within=beam.DoFn.WindowParam, pane=beam.DoFn.PaneInfoParam
):
    return f"{element} {at.micros} {within} {pane.timing}"


def results(flags, prefix, build):
    with pipeline(*flags) as p:
        events = p | beam.Create(EVENTS)
        events |= beam.Map(lambda event: window.TimestampedValue(event, event[1] / 1000))
        outputs = [
            output
            | f"Describe {index}" >> beam.Map(describe)
            | f"Number {index}" >> beam.Map(lambda line, index: f"{index} {line}", index)
            | f"Unwindow {index}" >> beam.WindowInto(window.GlobalWindows())
            for index, output in enumerate(build(events))
        ]
        outputs | beam.Flatten() | beam.io.WriteToText(str(prefix), shard_name_template="")
    return sorted(prefix.read_text().splitlines())


def check_same(server, folder, build, *flags):
    tuned = results([*server.process_flags(), *flags], folder / "tuned", build)
    assert tuned == results([*server.loopback_flags(), *flags], folder / "stock", build)
    return tuned


@pytest.mark.parametrize("flags", [[], ["--streaming"]], ids=["batch", "streaming"])
def test_windows_and_combines(server, tmp_path, flags):
    def build(events):
        for index, function in enumerate(WINDOWS):
            yield (windowed := events | f"Window {index}" >> beam.WindowInto(function))
            yield windowed | f"Sum {index}" >> beam.CombinePerKey(sum)
            moved = windowed | f"Move {index}" >> beam.Reshuffle()
            yield moved | f"Count {index}" >> beam.combiners.Count.PerKey()

    assert len(check_same(server, tmp_path, build, *flags)) > 10 * len(EVENTS)


class Remember(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())
    FILLER = userstate.BagStateSpec("filler", beam.coders.BytesCoder())
    DUE = userstate.TimerSpec("due", TimeDomain.WATERMARK)

    def process(
        self,
        event,
        seen=beam.DoFn.StateParam(SEEN),
        filler=beam.DoFn.StateParam(FILLER),
        due=beam.DoFn.TimerParam(DUE),
    ):
        list(seen.read())
        seen.add(event[1])
        filler.add(bytes(300))
        due.set(100)
        due.clear()
        for time in (100, 100, 101, Timestamp(100)):
            due.set(time)
        due.set(100, dynamic_timer_tag="tagged")

    @userstate.on_timer(DUE)
    def report(
        self,
        key=beam.DoFn.KeyParam,
        seen=beam.DoFn.StateParam(SEEN),
        filler=beam.DoFn.StateParam(FILLER),
    ):
        yield key, sorted(seen.read()), sum(map(len, filler.read()))


@pytest.mark.parametrize("cache", [0, 100])
def test_state_and_timers(server, tmp_path, cache):
    def build(events):
        yield events | beam.ParDo(Remember()).with_input_types(tuple[str, int])

    assert len(check_same(server, tmp_path, build, f"--max_cache_memory_usage_mb={cache}")) == 80


def test_timestamps():
    cases = [(0,), (-1,), (1.5,), (True,), (5, -1), (-3, 2_000_001), (1, 1.9), (1, 5, 3), (2**62,)]
    script = f"""
import pickle, sys
from apache_beam.utils.timestamp import Timestamp
from gantry_beam import tuning
tuning.apply()
stamps = [Timestamp(*case) for case in {cases}]
sys.stdout.buffer.write(pickle.dumps([(pickle.dumps(stamp), stamp.micros) for stamp in stamps]))
"""
    tuned = pickle.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert tuned == [(pickle.dumps(Timestamp(*case)), Timestamp(*case).micros) for case in cases]


def test_remembered_options_and_signatures_are_those_that_beam_works_out():
    script = """
import pickle, sys
import apache_beam as beam
from apache_beam.options import pipeline_options as kinds
from apache_beam.transforms import core
from gantry_beam.tuning import introspection

class Own(beam.DoFn):
    def process(self, element, at=beam.DoFn.TimestampParam): ...

def observe():
    every_kind = kinds.PipelineOptions.__subclasses__()
    for flags in (["--streaming", "--experiments=a"], ["--num_workers=3"], []):
        options = kinds.PipelineOptions(flags, job_name="given")
        for kind in every_kind * 2:
            view = pickle.loads(pickle.dumps(options.view_as(kind)))
            yield type(view), str(view), view.get_all_options(drop_default=True)
        options.view_as(kinds.DebugOptions).add_experiment("b")
        yield options.view_as(kinds.DebugOptions).experiments
    for dofn in (Own(), beam.Map(lambda n, extra=1: n).dofn) * 2:
        # That one is the interpreter's own cache, and not a method.
        for name in sorted(set(dir(dofn)) - {"__annotate_func__"}):
            if type(getattr(dofn, name)) is type(dofn.setup):
                names, defaults = core.get_function_arguments(dofn, name)
                yield name, list(names), list(defaults)
                names.append("changed by the caller")

expected = list(observe())
introspection.install()
assert list(observe()) == expected and len(expected) > 150
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_bundle_has_one_time_sampler_and_starts_from_zero() -> None:
    script = """
import threading, time
from apache_beam.runners.worker import statesampler
from apache_beam.utils.counters import CounterFactory
from gantry_beam import tuning
tuning.apply()
sampler = statesampler.StateSampler("stage", CounterFactory())
step = sampler.scoped_state("step", "process")
for seconds in [0] * 50 + [0.2, 0.2]:
    started = time.monotonic()
    sampler.start()
    with step:
        time.sleep(seconds)
    sampler.stop()
    assert seconds / 4 <= step.sampled_seconds() <= time.monotonic() - started
    sampler.reset()
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    threading.Thread.join(thread)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
