"""The programs of each SDK, and the runners that they can be sent to."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from apache_beam.utils.subprocess_server import pick_port
from flink import images, stock
from harness import programs
from sdks.services import running
from sdks.toolchains import EXAMPLES, go_program, maven_jars

from support.jobs import docker_flags
from support.server import running_server, wait_for

HERE = Path(__file__).parent
CORES = len(os.sched_getaffinity(0))
RELEASE = programs.ROOT / "target" / "release"
CASES, RUST_WORDCOUNT = RELEASE / "gantry-sdk-cases", RELEASE / "examples" / "wordcount"
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
# Beam's loopback pool starts its processes with the `python` on the path.
os.environ["PATH"] = programs.VARIABLES["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), os.environ["PATH"]]
)
# What lasts for the whole run.
shared = contextlib.ExitStack()


class Contender(NamedTuple):
    """``serve`` is entered for each run, and gives the endpoint that fills ``{}`` in the flags."""

    flags: list[str]
    serve: Callable = contextlib.nullcontext
    needs_docker: bool = False
    cores: int = CORES


@functools.cache
def build_rust():
    targets = [
        "--package=gantry-sdk-cases",
        "--package=gantry-sdk",
        "--bins",
        "--example=wordcount",
    ]
    programs.run(
        "cargo", "build", "--release", "--locked", *targets, cwd=programs.ROOT, timeout=None
    )


def command(sdk, shape, size, folder, flags):
    """Word count reads ``text`` and writes ``counts-*``. The other shapes write ``total``."""
    files = [f"--input={folder}/text", f"--output={folder}/counts-all"]
    values, counts_words = [shape, str(size), f"{folder}/total"], shape == "wordcount"
    if sdk == "python":
        example = ["-m", "apache_beam.examples.wordcount", *files]
        return [
            sys.executable,
            *(example if counts_words else [HERE / "shapes.py", *values]),
            *flags,
        ]
    if sdk == "java":
        jars = os.pathsep.join([maven_jars(EXAMPLES / "java")[0], *maven_jars(HERE / "java")])
        main = ["WordCount", *files] if counts_words else ["Shapes", *values]
        return ["java", "--class-path", jars, *main, *flags]
    if sdk == "go":
        if counts_words:
            return [go_program(".", module=EXAMPLES / "go"), *files, *flags]
        return [go_program("./shapes"), *flags, *values]
    build_rust()
    return (
        [RUST_WORDCOUNT, *files, *flags]
        if counts_words
        else [CASES, "shapes::run", *values, *flags]
    )


@contextlib.contextmanager
def gantry(*flags: str) -> Iterator[str]:
    with running_server(*flags) as server:
        yield server.endpoint


@functools.cache
def _flink_server():
    images.download_jars()
    (port,) = pick_port(None)
    server = stock.command(port, shared.enter_context(tempfile.TemporaryDirectory()))
    endpoint = shared.enter_context(running(server, port, **_QUIET))
    process = next(child for child in psutil.Process().children() if child.cmdline() == server)
    with tempfile.TemporaryDirectory() as scratch:
        warm_up = [flag.format(endpoint) for flag in PYTHON["Flink"].flags]
        programs.run(*command("python", "join", 30_000, scratch, warm_up))
    return endpoint, process


@contextlib.contextmanager
def flink():
    """One warm JVM serves every run. It must fall idle before another runner's turn."""
    endpoint, process = _flink_server()
    yield endpoint
    wait_for(lambda: process.cpu_percent(0.3) < 10, seconds=300)


PRISM = functools.partial(programs.prism_server, **_QUIET)
# The shapes keep their files in temporary folders.
_TEMPORARY = tempfile.gettempdir()
_MOUNTING = functools.partial(gantry, f"--docker-mount={_TEMPORARY}:{_TEMPORARY}")
_LOOPBACK_PROCESSES = "--experiments=use_loopback_process_worker=True"
_PYTHON = ["--runner=PortableRunner", "--job_endpoint={}", "--environment_type=LOOPBACK"]
# Loopback workers need no jar, and staging them all would take every runner a second.
_JAVA = [
    "--runner=PortableRunner",
    "--jobEndpoint={}",
    "--defaultEnvironmentType=LOOPBACK",
    f"--filesToStage={HERE / 'java' / 'pom.xml'}",
]
# Java's worker takes a second to close its logging stream.
_JAVA_OWN_LOG = [*_JAVA, "--enableLogViaFnApi=false"]
_GO = ["--endpoint={}", "--environment_type=LOOPBACK"]
_RUST = ["--job_endpoint={}"]

PYTHON = {
    "Gantry": Contender(["--runner=gantry_beam.GantryRunner"]),
    "Gantry, LOOPBACK": Contender(_PYTHON, gantry, cores=1),
    "Gantry, LOOPBACK processes": Contender([*_PYTHON, _LOOPBACK_PROCESSES], gantry),
    "Gantry, Docker": Contender(docker_flags("{}"), _MOUNTING, needs_docker=True),
    "FnApiRunner": Contender(["--runner=FnApiRunner"]),
    "FnApiRunner, processes": Contender(
        [
            "--runner=FnApiRunner",
            "--direct_running_mode=multi_processing",
            f"--direct_num_workers={CORES}",
        ]
    ),
    "Prism": Contender(_PYTHON, PRISM),
    "Flink": Contender(
        [
            *_PYTHON,
            f"--parallelism={CORES}",
            f"--sdk_worker_parallelism={CORES}",
            _LOOPBACK_PROCESSES,
            "--experiments=pre_optimize=all",
        ],
        flink,
    ),
}
BY_SDK = {
    "python": PYTHON,
    "java": {
        "Gantry": Contender(_JAVA, gantry),
        "Gantry, own log": Contender(_JAVA_OWN_LOG, gantry),
        "Prism": Contender(_JAVA_OWN_LOG, PRISM),
        "DirectRunner": Contender(
            ["--runner=DirectRunner", "--enforceImmutability=false", "--enforceEncodability=false"]
        ),
        "Flink": Contender(_JAVA_OWN_LOG, flink),
    },
    "go": {
        "Gantry": Contender(_GO, gantry),
        "Prism": Contender(_GO, PRISM),
        "Flink": Contender([*_GO, f"--parallelism={CORES}"], flink),
    },
    "rust": {"Gantry": Contender(_RUST, gantry), "Prism": Contender(_RUST, PRISM)},
}
