import json
import os
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as api
from apache_beam.transforms.environments import ProcessEnvironment

from observing import pipelines
from observing.pipelines import HOSTILE
from observing.tools import ask, program, until
from support.pipelines import pipeline
from support.server import BINARY, running_server


def gantry(*arguments, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run([BINARY, *arguments], capture_output=True, text=True, env=environment)


def save(p, file, *artifacts):
    worker = file.with_name("worker")
    worker.write_text(f'#!/bin/sh\nexec {sys.executable} -m gantry_beam.worker "$@"\n')
    worker.chmod(0o755)
    environment = ProcessEnvironment(str(worker), artifacts=artifacts)
    file.write_bytes(p.to_runner_api(default_environment=environment).SerializeToString())
    return str(file)


@pytest.fixture
def unanswered():
    """The flag for a port that is ours, and has no listener."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"--job-port={held.getsockname()[1]}"


def test_a_saved_pipeline_runs_with_its_artifacts_and_is_remembered(tmp_path):
    (tmp_path / "prices.txt").write_text("tea")
    artifact = api.ArtifactInformation(
        type_urn=common_urns.artifact_types.FILE.urn,
        type_payload=api.ArtifactFilePayload(path=f"{tmp_path}/prices.txt").SerializeToString(),
    )
    file = save(pipelines.short(pipeline()), tmp_path / "sales.pb", artifact)
    with running_server("--workers=1", "--log-format=json") as server:
        finished = server.command("run", file, "-o", "region=north")
        assert finished.returncode == 0 and " is DONE after " in finished.stdout, finished.stderr
        server.restart()

        (job,) = ask(server, "jobs")
        assert (job["name"], job["state"]) == ("sales", "DONE")
        status = ask(server, "status")
        assert status["options"] == {"region": "north"}
        assert {t["name"]: t["elements_out"] for t in status["transforms"]}["Measure"] == 3
        assert all(stage["is_done"] for stage in status["execution"]["stages"])
        assert {m["name"]: m["text"] for m in ask(server, "metrics", "sales")} == {
            "limit": "7",
            "orders": "3",
            "sizes": "mean 3.00, from 1 to 6, count 3",
        }
        assert server.command("explain", "sales").stdout == gantry("explain", file).stdout != ""
        log = [json.loads(line) for line in server.log.read_text().splitlines()]
        assert [line["message"] for line in log if line.get("job") == job["id"]][-1] == "DONE"

        (tmp_path / "prices.txt").unlink()
        finished = server.command("run", file)
        assert finished.returncode == 1 and "prices.txt" in finished.stderr


def test_users_text_stays_text_and_secrets_are_masked(server):
    flags = [
        f"--job_name={HOSTILE}",
        "--shop_password=open-sesame",
        "--shop_url=postgres://shop:hunter-two@db/sales?ssl=1&access_token=let-me-in",
        '--shop_settings={"user": "shop", "apiKey": "top-hush"}',
        "--experiments=enable_data_sampling",
    ]
    note = f"{HOSTILE} open-sesame hunter-two"
    result = pipelines.failing(pipelines.in_process(server, *flags), HOSTILE, note)
    job = result.job_id()
    followed = server.command("logs", job, "--follow")
    assert "cake has no price <img" in followed.stdout and "\\u{1b}[31m" in followed.stdout

    for command in (["jobs"], ["status", job], ["logs", job], ["explain", job]):
        for form in ([], ["--json"]):
            output = server.command(*command, *form).stdout
            assert "<img src=x" in output
            for hidden in ("\x1b", "\x9b", "open-sesame", "hunter-two", "let-me-in", "top-hush"):
                assert hidden not in output, command
    assert "\x1b" not in server.log.read_text()

    status = ask(server, "status", job)
    assert status["job"]["name"] == HOSTILE and "cake has no price" in status["error"]
    assert status["options"]["shop_url"] == (
        "postgres://shop:********@db/sales?ssl=1&access_token=********"
    )
    assert [sample for sample in status["execution"]["samples"] if sample["has_failed"]] == [
        {"transform": HOSTILE, "has_failed": True, "element": "{'item': 'cake', 'price': 'free'}"}
    ]
    assert server.command("status", job).returncode == 3
    errors = server.command("logs", job, "--level=error", "--search=VALUEERROR", "--json")
    assert [json.loads(line)["level"] for line in errors.stdout.splitlines()] == ["error"]

    dot = server.command("explain", job, "--dot").stdout
    drawn = subprocess.check_output([program("dot"), "-Tsvg"], input=dot, text=True)
    escaped = HOSTILE.replace("\x1b", "\\u{1b}").replace("\x9b", "\\u{9b}")
    assert escaped in ElementTree.fromstring(drawn).itertext()


@pytest.mark.parametrize(("verb", "state"), [("drain", "DRAINED"), ("cancel", "CANCELLED")])
def test_a_stream_is_stopped_by_name(server, verb, state):
    result = pipelines.stream(pipelines.in_test(server, "--streaming", f"--job_name=to-{verb}"))
    until(lambda: any(worker["bundles"] for worker in ask(server, "workers", f"to-{verb}")))
    finished = server.command(verb, f"to-{verb}")
    assert finished.returncode == 0 and f"({result.job_id()}) is {state}" in finished.stdout
    again = server.command(verb, f"to-{verb}")
    assert again.returncode == 1 and f"already ended as {state}" in again.stderr


def test_a_workers_log_is_followed_until_the_job_ends(server):
    result = pipelines.stream(pipelines.in_process(server, "--streaming"))
    command = [
        BINARY,
        "logs",
        "-f",
        "--search=measured",
        f"--job-port={server.port}",
        result.job_id(),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        first = follower.stdout.readline()
        result.cancel()
        assert follower.stdout.read() == "" and follower.wait() == 0
    assert " warning Measured <img src=x" in first and "\x1b" not in first


def test_each_kind_of_trouble_has_its_exit_code(server, unanswered, tmp_path):
    (tmp_path / "text").write_text("not a pipeline")
    for finished, code, cause in [
        (gantry("explain", str(tmp_path / "text")), 1, "is not Beam's Pipeline message"),
        (server.command("run", str(tmp_path / "absent")), 1, "cannot read"),
        (server.command("cancel", ""), 2, "a value is required"),
        (server.command("run", "file", "-o", "streaming"), 2, "NAME=VALUE"),
        (server.command("logs", "nobody"), 5, "there is no job 'nobody'"),
        (gantry("jobs", unanswered), 6, "no server answers at 127.0.0.1:"),
    ]:
        assert (finished.returncode, cause in finished.stderr) == (code, True), finished.stderr


def test_doctor_tells_what_is_absent_from_what_is_broken(server, unanswered, tmp_path):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    finished = gantry("doctor", f"--job-port={server.port}", "--json", PATH=path)
    checks = {check["name"]: check for check in json.loads(finished.stdout)}
    assert checks["dashboard"]["detail"] == server.dashboard
    assert checks["Python"]["detail"].startswith("Beam 2.")
    assert (checks["server"]["verdict"], checks["Docker"]["verdict"]) == ("ok", "absent")

    finished = gantry("doctor", unanswered, TMPDIR=str(tmp_path / "absent"))
    assert finished.returncode == 1
    assert "set TMPDIR" in finished.stdout and "`gantry serve` starts one" in finished.stdout


def test_bash_completes_commands():
    script = f"""source <({BINARY} completions bash)
        COMP_WORDS=(gantry dr); COMP_CWORD=1; _gantry gantry dr gantry; echo ${{COMPREPLY[@]}}"""
    assert subprocess.check_output(["bash", "-c", script], text=True) == "drain\n"
