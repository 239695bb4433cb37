"""``GantryRunner`` in a process of its own: what workers inherit, and what outlives it."""

import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from support.server import running_server, wait_for

PRELUDE = """
import logging, os, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
import apache_beam as beam
p = beam.Pipeline(argv=["--runner=gantry_beam.GantryRunner", *sys.argv[1:]])
"""
STUCK = """
def stuck(_):
    os.symlink(f"/proc/{os.getpid()}", "started")
    sum(range(10**12))  # Holds the GIL, so the worker cannot notice anything.

with p:
    p | beam.Impulse() | beam.Map(stuck)
"""


def start(folder, body, *flags, **variables):
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(body))
    (folder / "temp").mkdir(exist_ok=True)
    return subprocess.Popen(
        [sys.executable, "job.py", *flags],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder / "temp"), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


@pytest.fixture(autouse=True)
def end_stuck_submitters():
    yield
    for child in psutil.Process().children():
        if "job.py" in child.cmdline():
            child.kill()


def finish(submitter):
    output, errors = submitter.communicate(timeout=90)
    assert submitter.returncode == 0, errors
    return output, errors


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("shared", [False, True], ids=["private server", "shared server"])
def test_workers_start_as_the_submitter_did_and_reach_its_terminal(server, tmp_path, shared):
    folder = tmp_path / "my jobs é"
    (folder / "lib").mkdir(parents=True)
    (folder / "lib" / "helper.py").write_text("def shout(text): return text.upper()")
    (folder / "greeting.txt").write_text("hello")
    body = """
        sys.path.append("lib")
        os.environ["AUDIENCE"] = "world"
        import helper

        def greet(_):
            print(helper.shout(open("greeting.txt").read()), os.environ["AUDIENCE"], sys.executable)
            logging.warning("mind the gap")

        with p:
            p | beam.Impulse() | beam.Map(greet)
    """
    output, errors = finish(start(folder, body, *[f"--job_endpoint={server.endpoint}"] * shared))
    assert output == f"HELLO world {sys.executable}\n"
    assert errors.count("mind the gap") == 1 and "harness" not in errors


def test_heavy_printing_arrives_whole_even_if_the_script_never_waits(tmp_path):
    body = """
        thousands = p | beam.Create(range(0, 200_000, 1000))
        thousands | beam.FlatMap(lambda n: range(n, n + 1000)) | beam.Map(print)
        p.run()
    """
    output, _ = finish(start(tmp_path, body))
    assert sorted(map(int, output.splitlines())) == list(range(200_000))
    assert not list((tmp_path / "temp").glob("gantry-*"))


def test_a_bad_setting_is_named(tmp_path):
    submitter = start(tmp_path, "p | beam.Impulse()\np.run()", GANTRY_MEMORY="12")
    assert "as in 512MiB" in submitter.communicate(timeout=60)[1] and submitter.returncode == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_there_is_a_worker_a_core_and_none_outlives_the_submitter(tmp_path, ending):
    submitter = start(tmp_path, STUCK)
    wait_for((tmp_path / "started").is_symlink)
    server, *workers = psutil.Process(submitter.pid).children(recursive=True)
    assert len(workers) == len(os.sched_getaffinity(0))
    workers.append(psutil.Process(int((tmp_path / "started").readlink().name)))
    listening = [s.laddr.ip for s in server.net_connections() if s.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"]
    os.killpg(submitter.pid, ending)
    submitter.communicate(timeout=15)
    wait_for(lambda: not any(map(is_alive, [server, *workers])), 5)
    assert not list((tmp_path / "temp").glob("gantry-*"))


def test_workers_die_with_a_killed_server(tmp_path):
    with running_server() as server:
        flags = [f"--job_endpoint={server.endpoint}", "--job_server_timeout=5"]
        submitter = start(tmp_path, STUCK, *flags)
        wait_for((tmp_path / "started").is_symlink)
        workers = server.workers()
        server.process.kill()
        wait_for(lambda: not any(map(is_alive, workers)), 5)
        submitter.communicate(timeout=30)
        assert submitter.returncode == 1


REPORT_ORIGIN = """
    import atexit, numpy, random
    numpy.random.random()
    atexit.register(print, "the submitter exits")

    def report(_):
        import __main__, builtins, psutil
        origin = "forked" if "job.py" in psutil.Process().cmdline() else "new"
        assert not hasattr(__main__, "report")
        builtins.unclosed = open(f"worker-{os.getpid()}", "w")
        builtins.unclosed.write(f"{origin} {random.random()} {numpy.random.random()}")
        # Keeps this worker busy until the other one has taken the other element.
        while len([name for name in os.listdir() if name.startswith("worker-")]) < 2:
            time.sleep(0.01)

    try:
        with p:
            for label in "ab":
                p | label >> beam.Impulse() | label * 2 >> beam.Map(report)
    finally:
        print("the submitter unwinds")
"""


@pytest.mark.parametrize(
    ("line", "origin"),
    [
        ("pass", "forked"),
        ("import psutil", "new"),
        ("held = open('job.py')", "new"),
        ("import threading; threading.Thread(target=signal.pause, daemon=True).start()", "new"),
    ],
    ids=["only Beam", "another library", "an open file", "a thread"],
)
def test_workers_are_forked_only_when_that_makes_no_difference(tmp_path, line, origin):
    output, errors = finish(start(tmp_path, f"    {line}{REPORT_ORIGIN}", GANTRY_WORKERS="2"))
    assert output == "the submitter unwinds\nthe submitter exits\n" and "Traceback" not in errors
    first, second = (path.read_text().split() for path in tmp_path.glob("worker-*"))
    assert first[0] == second[0] == origin and first[1] != second[1] and first[2] != second[2]


@pytest.mark.parametrize(
    ("death", "cause"),
    [("os._exit(7)", "exit status: 7"), ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL")],
)
def test_a_forked_workers_death_is_reported_as_it_was(tmp_path, death, cause):
    submitter = start(tmp_path, f"with p: p | beam.Impulse() | beam.Map(lambda _: {death})")
    errors = submitter.communicate(timeout=90)[1]
    assert submitter.returncode == 1 and cause in errors.rpartition("RuntimeError")[2]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_job_that_has_ended_leaves_no_call_open(tmp_path, server, is_shared):
    body = """
        import gc, grpc
        with p:
            p | beam.Impulse()
        print(sum(isinstance(it, grpc.Call) and it.is_active() for it in gc.get_objects()))
    """
    flags = [f"--job_endpoint={server.endpoint}"] if is_shared else []
    assert finish(start(tmp_path, body, *flags))[0] == "0\n"
