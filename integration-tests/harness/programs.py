"""Runs the Rust programs that `make test-harness` builds."""

import contextlib
import os
import subprocess
from pathlib import Path

from apache_beam.utils.subprocess_server import pick_port
from sdks.services import running
from sdks.toolchains import prism

from support.jobs import LICENSE, LICENSE_WORDS, license_counts, written_counts
from support.server import BINARY

ROOT = Path(__file__).parents[2]
BUILT = ROOT / "target" / "debug"
BOOT = BUILT / "gantry-rust-boot"
CASES = BUILT / "gantry-sdk-cases"
SENSORS = BUILT / "examples" / "sensors"
WORDCOUNT = BUILT / "examples" / "wordcount"
VARIABLES = {**os.environ, "GANTRY_BINARY": BINARY, "RUST_BACKTRACE": "0"}


def run(*command, succeeds=True, **arguments):
    arguments = {"env": VARIABLES, "timeout": 120, **arguments}
    finished = subprocess.run(command, capture_output=True, text=True, **arguments)
    assert (finished.returncode == 0) == succeeds, finished.stdout + finished.stderr
    return finished


def in_process(server):
    return [f"--job_endpoint={server.endpoint}", "--environment_type=PROCESS"]


@contextlib.contextmanager
def expansion_service(program, *flags):
    """Yields its address."""
    command = [program, "expansion-service", "--port=0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            yield service.stdout.readline().split()[-1]
        finally:
            service.terminate()


def prism_server(**arguments):
    (port,) = pick_port(None)
    return running(
        [prism(), f"--job_port={port}", "--serve_http=false", "--log_level=error"],
        port,
        **arguments,
    )


def check_counts(folder, counts=LICENSE_WORDS):
    assert written_counts(folder) == license_counts(counts)


def check_wordcount(folder, *flags, program=WORDCOUNT):
    """The workers must be able to reach ``folder``, which is not their working directory."""
    text = LICENSE.read_text()
    (folder / "input.txt").write_text(text)
    finished = run(program, "--input=input.txt", "--output=counts", *flags, cwd=folder)
    check_counts(folder)
    assert finished.stdout == f"Empty lines: {text.splitlines().count('')}\n"
