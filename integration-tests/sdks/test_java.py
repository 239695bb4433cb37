import json
import subprocess

import pytest
from apache_beam.portability.api import beam_job_api_pb2
from upstream.exclusions import JAVA_EXCLUDED, JAVA_RACES, JAVA_RUN_ALONE, JAVA_RUN_APART

from sdks import examples, java_suite, services
from sdks.java_suite import CROSS_LANGUAGE, all_but, only
from sdks.toolchains import EXAMPLES, java, output_of
from support import agents
from support.jobs import LICENSE, license_counts, written_counts
from support.server import BINARY, Server, running_server

LOOPBACK = ["--defaultEnvironmentType=LOOPBACK"]
PROCESS = [
    "--defaultEnvironmentType=PROCESS",
    f"--defaultEnvironmentConfig={json.dumps({'command': BINARY}, separators=(',', ':'))}",
]


def portable(server):
    return ["--runner=PortableRunner", f"--jobEndpoint={server.endpoint}"]


def check(outcomes, **expected):
    failures = [f"{name}: {why[:1500]}" for name, (_, why) in outcomes.items() if why]
    assert not failures, "\n\n".join(failures)
    assert java_suite.tally(outcomes) == expected


@pytest.mark.timeout(900)
def test_validates_runner(server):
    elsewhere = [*JAVA_EXCLUDED, *JAVA_RUN_ALONE, *JAVA_RUN_APART]
    wanted = all_but(elsewhere, within=f"(?!{CROSS_LANGUAGE})")
    # Beam itself ignores two.
    check(java_suite.run(server.endpoint, wanted), passed=389, ignored=2)


def test_validates_runner_tests_that_need_streaming_or_many_slots():
    with running_server("--workers=100") as server:
        outcomes = java_suite.run(server.endpoint, only(JAVA_RUN_APART), "--streaming")
        for _ in range(2):
            if lost := [name for name in JAVA_RACES if outcomes[name][1]]:
                outcomes |= java_suite.run(server.endpoint, only(lost), "--streaming")
    check(outcomes, passed=2)


def test_validates_runner_tests_that_need_a_single_slot():
    with running_server("--workers=1") as server:
        check(java_suite.run(server.endpoint, only(JAVA_RUN_ALONE)), passed=1)


@pytest.mark.timeout(600)
def test_validates_runner_tests_that_call_python():
    with (
        services.python_expansion_service() as expansion,
        agents.server_with_pools("--allow-pools=localhost:*") as server,
        agents.pool(server, image="apache/beam_python*"),
    ):
        port = [f"-DexpansionPort={expansion.rpartition(':')[2]}"]
        wanted = all_but(JAVA_EXCLUDED, within=CROSS_LANGUAGE)
        check(java_suite.run(server.endpoint, wanted, properties=port, at_once=1), passed=9)


def test_the_example_in_a_process(server, tmp_path):
    examples.check_java(server.endpoint, tmp_path, *PROCESS)


def test_the_example_under_maven_in_loopback(server, tmp_path):
    flags = [*portable(server), *LOOPBACK, f"--input={LICENSE}", f"--output={tmp_path}/counts"]
    quoted = " ".join(f"'{flag}'" for flag in flags)
    output_of("mvn", "-q", "compile", "exec:java", f"-Dexec.args={quoted}", cwd=EXAMPLES / "java")
    assert written_counts(tmp_path) == license_counts()


def test_sql_with_a_scalar_and_an_aggregate_function(server):
    output_of(*java("gantry.Pipelines", "sqlFunctions", *portable(server), *LOOPBACK))


def test_entries_of_a_multimap_with_an_opaque_coder_and_metrics_under_short_ids(server):
    printed = output_of(*java("gantry.Pipelines", "multimapEntries", *portable(server), *PROCESS))
    assert "added=3" in printed.splitlines()


@pytest.mark.parametrize("environment", [LOOPBACK, PROCESS], ids=["loopback", "process"])
def test_a_job_ends_after_its_teardown_and_no_log_line_is_lost(environment: list[str]) -> None:
    with running_server() as server:
        command = java("gantry.Pipelines", "slowTeardown", *portable(server), *environment)
        submitter = subprocess.run(command, capture_output=True, text=True, check=True)
        (job,) = server.jobs.GetJobs(beam_job_api_pb2.GetJobsRequest()).job_info
        logs = server.command("logs", job.job_id).stdout
    assert "Torn down" in logs and "Failed to handle" not in logs
    assert "The job has ended" in submitter.stderr


def test_a_worker_that_keeps_its_log_is_awaited_only_until_its_teardown(server: Server) -> None:
    flags = [*portable(server), *LOOPBACK, "--enableLogViaFnApi=false"]
    command = java("gantry.Pipelines", "slowTeardown", *flags)
    # The server gives up on a teardown after 30 s.
    log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=29).stderr
    assert log.index("Torn down") < log.index("The job has ended")


def test_a_worker_whose_jars_lack_the_harness_says_so(server):
    flags = [*portable(server), *PROCESS, f"--filesToStage={java()[2].split(':')[0]}"]
    done = subprocess.run(java("gantry.Pipelines", "multimapEntries", *flags), capture_output=True)
    assert b"Could not find or load main class org.apache.beam.fn.harness.FnHarness" in done.stderr
