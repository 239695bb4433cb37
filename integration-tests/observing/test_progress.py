import contextlib
import os
import pty
import select
import subprocess
import sys
import termios

import psutil

from observing import pipelines
from observing.tools import ask, until
from support.server import BINARY

WAITS_FOR_FILE = """
import sys
from observing import pipelines
from support.pipelines import pipeline
p = pipeline("--runner=gantry_beam.GantryRunner", "--environment_type=LOOPBACK")
pipelines.stuck(p, sys.argv[1]).wait_until_finish()
"""


@contextlib.contextmanager
def watching(command, is_terminal, **variables):
    """Yields the process, and a function that gives all that it has written to standard error."""
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    if is_terminal:
        termios.tcsetwinsize(theirs, (40, 160))
    written, environment = bytearray(), {**os.environ, "TERM": "xterm", **variables}

    def read():
        while select.select([ours], [], [], 0)[0]:
            written.extend(os.read(ours, 1 << 16))
        return written.decode(errors="replace")

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as child:
        try:
            yield child, read
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


def test_watching_draws_bars_in_a_terminal_and_plain_lines_in_a_pipe(server, tmp_path):
    result = pipelines.stuck(pipelines.in_test(server), tmp_path / "release")
    until(lambda: ask(server, "status", result.job_id())["job"]["progress"])
    command = [BINARY, "status", "--watch", f"--job-port={server.port}", result.job_id()]
    with watching(command, True) as (first, bars), watching(command, False) as (second, lines):
        until(lambda: "█" in bars() and " waiting  " in bars() and "% done" in lines())
        (tmp_path / "release").touch()
        until(lambda: bars() and first.poll() is not None)
        for child in (first, second):
            assert b" is DONE after " in child.stdout.read() and child.wait() == 0
        assert lines().startswith("RUNNING for ") and "\x1b" not in lines() and "\r" not in lines()


def test_gantry_runner_draws_a_bar_and_opens_no_web_port(tmp_path):
    command = [sys.executable, "-c", WAITS_FOR_FILE, tmp_path / "release"]
    with watching(command, True) as (child, written):
        until(lambda: "░" in written() and "% done" in written())
        (private,) = [
            p for p in psutil.Process(child.pid).children() if "serve-private" in p.cmdline()
        ]
        only_for_workers = [s for s in private.net_connections() if s.status == "LISTEN"]
        assert len(only_for_workers) == 1
        (tmp_path / "release").touch()
        until(lambda: written() and child.poll() is not None)
        assert child.returncode == 0


def test_gantry_runner_writes_lines_to_a_pipe_and_has_a_dashboard_if_asked(tmp_path):
    command = [sys.executable, "-c", WAITS_FOR_FILE, tmp_path / "release"]
    variables = {"GANTRY_PROGRESS_AFTER": "0", "GANTRY_WEB_PORT": "0"}
    with watching(command, False, **variables) as (child, written):
        until(lambda: "RUNNING for " in written())
        assert "dashboard is at http://127.0.0.1:" in written() and "\x1b" not in written()
        (tmp_path / "release").touch()
        assert child.wait() == 0
