"""Whole-process wall time of each shape on each runner, taking turns."""

import contextlib
import itertools
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent import futures
from pathlib import Path
from typing import NamedTuple

import psutil

from bench import catalog, contenders, floors, text

# A peer is stopped when it has taken this many times as long as the fastest peer so far.
PATIENCE = 1.15
LONGEST_RUN = 40
STREAMING_FLAG = {"python": "--streaming", "java": "--streaming", "rust": "--option=streaming=true"}


class Run(NamedTuple):
    seconds: float
    problem: str = ""
    all_cpu: float = 0
    server_cpu: float = 0
    server_peak: float = 0


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


class ServerWatch:
    """Samples Gantry's server, which may belong to the submitter and end with it."""

    def __init__(self):
        self.process, self.cpu, self.peak = None, 0, 0

    def sample(self):
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            if not self.process:
                family = psutil.Process().children(recursive=True)
                self.process = [member for member in family if member.name() == "gantry"][0]
            self.peak = peak_memory(self.process.pid)
            self.cpu = sum(self.process.cpu_times()[:2])


@contextlib.contextmanager
def process_group(command, output):
    """Kills the command, and whatever it has started, on the way out."""
    with subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def timed(command, limit, watch):
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        cpu, start, has_ended, seconds = floors.others_cpu(), time.perf_counter(), False, 0
        with futures.ThreadPoolExecutor(1) as thread, process_group(command, log) as process:
            # It is left unreaped, so that its group's id stays taken.
            ending = thread.submit(os.waitid, os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            while not has_ended and seconds < limit:
                has_ended = futures.wait([ending], 0.05).done
                seconds = time.perf_counter() - start
                if watch:
                    watch.sample()
        log.seek(0)
        problem = "stopped" if not has_ended else "failed" if process.returncode else ""
        usage = (watch.cpu, watch.peak) if watch else ()
        return Run(seconds, problem, floors.others_cpu() - cpu, *usage), log.read()


class Race:
    """One shape at one size in one SDK."""

    def __init__(self, sdk, shape, size, folder):
        self.sdk, self.shape, self.size, self.folder = sdk, shape, size, folder
        self.runs, self.alone = {}, []
        is_text = shape == "wordcount"
        self.expected = (
            text.write(folder / "text", size) if is_text else catalog.TOTALS[shape](size)
        )

    def take_result(self):
        if self.shape == "wordcount":
            return text.take_counts(self.folder)
        with contextlib.suppress(FileNotFoundError):
            total = (self.folder / "total").read_text()
            (self.folder / "total").unlink()
            return int(total or 0)

    def run(self, name):
        contender, is_ours = contenders.BY_SDK[self.sdk][name], name.startswith("Gantry")
        limit = math.inf if is_ours else min(PATIENCE * self.best_peer()[1], LONGEST_RUN)
        watch = ServerWatch() if is_ours else None
        with contender.serve() as endpoint:
            flags = [flag.format(endpoint) for flag in contender.flags]
            # A peer runs these in batch, which is faster for it.
            if is_ours and self.shape in catalog.STREAMING and self.sdk in STREAMING_FLAG:
                flags.append(STREAMING_FLAG[self.sdk])
            command = contenders.command(self.sdk, self.shape, self.size, self.folder, flags)
            run, log = timed(command, limit, watch)
        is_right = self.take_result() == self.expected
        problem = run.problem or ("" if is_right else "wrong")
        assert not (is_ours and problem), f"{self.shape} on {name}: {problem}\n{log[-5000:]}"
        if problem == "failed":
            print(f"{self.shape} on {name} failed: {log[-300:]}", file=sys.stderr)
        self.runs.setdefault(name, []).append(run._replace(problem=problem))

    def run_alone(self):
        if flags := floors.NO_RUNNER.get(self.sdk):
            command = contenders.command(self.sdk, self.shape, self.size, self.folder, flags)
            run, log = timed(command, math.inf, None)
            assert not run.problem, log
            self.alone.append(run)

    def median(self, name):
        return statistics.median(run.seconds for run in self.runs[name])

    def is_out(self, name):
        """Only its first run decides, so that a slow run later counts as the time it was given."""
        return name in self.runs and bool(self.runs[name][0].problem)

    def best_peer(self):
        peers = [
            name for name in self.runs if not name.startswith("Gantry") and not self.is_out(name)
        ]
        return min(
            ((name, self.median(name)) for name in peers),
            key=lambda peer: peer[1],
            default=(None, math.inf),
        )

    def is_contending(self, name):
        if name not in self.runs or name == "Gantry":
            return True
        if name.startswith("Gantry"):
            return self.median(name) <= PATIENCE * self.median("Gantry")
        return not self.is_out(name) and self.median(name) <= PATIENCE * self.best_peer()[1]

    def speedup(self, name="Gantry"):
        """A lower bound, if no peer finished."""
        return min(self.best_peer()[1], LONGEST_RUN) / self.median(name)

    def floor(self, name):
        cores = contenders.BY_SDK[self.sdk][name].cores
        pairs = zip(self.runs[name], self.alone or itertools.repeat(Run(0)), strict=False)
        return statistics.median(floors.floor(run, alone, cores) for run, alone in pairs)

    def cell(self, name):
        first, seconds = self.runs[name][0], [run.seconds for run in self.runs[name]]
        if first.problem:
            return f"over {first.seconds:.1f}" if first.problem == "stopped" else first.problem
        digits = 1 if min(seconds) >= 1 else 2
        spread = f" ±{(max(seconds) - min(seconds)) / 2:.{digits}f}" if len(seconds) > 1 else ""
        return f"{self.median(name):.{digits}f}{spread}"

    def row(self):
        ours = self.runs["Gantry"]
        cpu, peak = (
            statistics.median(run.server_cpu for run in ours),
            max(run.server_peak for run in ours),
        )
        cells = [f"`{self.shape}`", f"{self.size:,}", *map(self.cell, self.runs)]
        cells += [f"{self.speedup():.2f}x", f"{cpu:.2f} s, {peak:.0f} MiB"]
        return f"| {' | '.join(cells)} |"


def race(sdk, shape, size, names, rounds):
    with tempfile.TemporaryDirectory() as folder:
        result = Race(sdk, shape, size, Path(folder))
        for _ in range(rounds):
            result.run_alone()
            for name in filter(result.is_contending, names):
                result.run(name)
    print(result.row(), flush=True)
    return result


def run(sdk, shapes, scale, runners, rounds, has_docker):
    names = [
        name
        for name, contender in contenders.BY_SDK[sdk].items()
        if not runners or name in ["Gantry", *runners]
        if has_docker or not contender.needs_docker
    ]
    title = f"{sdk.title()}, {'large' if scale >= 1 else 'small'}"
    print(f"\n| {title} | Size | {' | '.join(names)} | Speed-up | Server's CPU, peak |")
    print("|---" * (len(names) + 4) + "|")
    races = [
        race(sdk, shape, catalog.size_of(shape, sdk, scale), names, rounds) for shape in shapes
    ]
    for name in (name for name in names if name.startswith("Gantry")):
        mean = statistics.geometric_mean(race.speedup(name) for race in races)
        above = statistics.geometric_mean(race.median(name) / race.floor(name) for race in races)
        print(f"\nGeometric mean of {name}: {mean:.2f}x")
        print(f"It takes {above:.2f} times its floor, at which it would be {mean * above:.2f}x")
        firsts = [race.runs[name][0] for race in races]
        cpu, server = sum(run.all_cpu for run in firsts), sum(run.server_cpu for run in firsts)
        capacity = contenders.CORES * sum(run.seconds for run in firsts)
        shares = f"SDK {(cpu - server) / capacity:.0%}, server {server / capacity:.0%}"
        print(f"Of the cores' time: {shares}, idle {1 - cpu / capacity:.0%}", flush=True)
