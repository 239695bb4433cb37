"""Seeded runs in which workers and the server are killed. `python -m durability.chaos 200`."""

import contextlib
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import apache_beam as beam
import psutil
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.io import textio
from apache_beam.io.filesystems import FileSystems
from apache_beam.transforms import window

from durability.streams import KEYS, WINDOW, Follow
from support.pipelines import Count, pipeline
from support.server import running_server

cloudpickle.register_pickle_by_value(sys.modules[__name__])

RECORDS = 600
SHARDS = 12


class SlowRenames(textio._TextSink):
    def finalize_write(self, *arguments, **keywords):
        # Beam renames local files in a thread each.
        rename, turn = FileSystems.rename, threading.Lock()

        def one_by_one(sources, targets):
            for source, target in zip(sources, targets, strict=True):
                with turn:
                    rename([source], [target])
                    time.sleep(0.02)

        with mock.patch.object(FileSystems, "rename", one_by_one):
            yield from super().finalize_write(*arguments, **keywords)


def slowly(number):
    time.sleep(0.002)
    return number % 37, number


def batch(p, folder):
    pairs = p | beam.Create(range(RECORDS)) | beam.Map(slowly)
    total = beam.pvalue.AsSingleton(pairs | beam.Values() | beam.CombineGlobally(sum))
    lines = pairs | beam.GroupByKey() | beam.Map(lambda g, total: (sorted(g[1]), total), total)
    sink = SlowRenames(
        str(folder / "out"), num_shards=SHARDS, coder=beam.coders.coders.ToBytesCoder()
    )
    lines | beam.io.Write(sink)


def stream(p, folder):
    def write(groups):
        (folder / "out").write_text("".join(f"{group}\n" for group in groups))

    (
        p
        | Count(4, stop=RECORDS)
        | beam.WithKeys(lambda number: number % KEYS).with_output_types(tuple[int, int])
        | beam.ParDo(Follow())
        | beam.WindowInto(window.FixedWindows(WINDOW))
        | beam.GroupBy(lambda number: number % 3)
        | beam.MapTuple(lambda _, numbers: sorted(numbers))
        | "Gather" >> beam.WindowInto(window.GlobalWindows())
        | beam.combiners.ToList().without_defaults()
        | beam.Map(write)
    )


def run(seed):
    """Returns the kind of job, its output, and what was done to it. Seeds below 0 do nothing."""
    dice, kind, done = random.Random(seed), (batch, stream)[seed % 2], Counter()
    # With the smallest budget, state and shuffle are on disk too.
    memory = dice.choice(["1MiB", "2GiB"])
    with (
        running_server(f"--workers={dice.choice([1, 2])}", f"--memory={memory}") as server,
        tempfile.TemporaryDirectory() as name,
    ):
        flags = ["--streaming", "--allow_unsafe_triggers"] if kind is stream else []
        folder, p = Path(name), pipeline(*server.process_flags(), *flags)
        kind(p, folder)
        result = p.run()
        # A batch job's bundle has four attempts, so three losses never fail it.
        for in_renames in [False, False, kind is batch] if seed >= 0 else []:
            moment = time.monotonic() + (60 if in_renames else dice.uniform(0, 2.5))
            while time.monotonic() < moment and result.state == "RUNNING":
                if in_renames and any(folder.glob("out-*")):
                    done["during renames"] += len(list(folder.glob("out-*"))) < SHARDS
                    break
                time.sleep(0.01)
            if result.state in ("STARTING", "RUNNING"):
                done[disturb(server, dice, done)] += 1
        assert result.wait_until_finish() == "DONE"
        assert server.files("gantry-jobs") == []
        lines = [line for path in folder.glob("out*") for line in path.read_text().splitlines()]
        return kind.__name__, sorted(lines), done


def disturb(server, dice, done):
    # A job fails by design if its first three workers all die before they connect.
    kills = ["workers killed"] * 2 if done["workers killed"] < 2 else []
    action = dice.choice(kills + ["server killed"] * 3 + ["server stopped"])
    if action == "workers killed":
        for worker in server.workers():
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
    else:
        server.restart(signal.SIGKILL if action == "server killed" else signal.SIGTERM)
    return action


def check(seeds):
    total = Counter()
    with ProcessPoolExecutor(3, mp_context=get_context("spawn")) as pool:
        undisturbed = {kind: lines for kind, lines, _ in pool.map(run, [-2, -1])}
        assert [len(undisturbed[kind]) for kind in ("batch", "stream")] == [
            37,
            3 * RECORDS // WINDOW,
        ]
        for seed, (kind, lines, done) in zip(seeds, pool.map(run, seeds), strict=True):
            assert lines == undisturbed[kind], f"seed {seed} gives another result after {done}"
            total += done + Counter([kind])
    return total


if __name__ == "__main__":
    from durability import chaos

    print(dict(chaos.check(range(int(sys.argv[1])))))
