"""Beam's model, on Gantry, with the worker in a process of its own."""

import re
import signal
import subprocess

import grpc
import pytest
from apache_beam.portability.api import (
    beam_fn_api_pb2,
    beam_fn_api_pb2_grpc,
    beam_job_api_pb2,
    beam_runner_api_pb2,
)
from sdks.services import running

from harness import programs
from support.server import wait_for

SELF_CHECKING = {
    "batch": "closures combines fusion large_group lifecycle side_inputs windows",
    "keyed": "state timers",
    "splitting": "between_elements within_an_element",
    "streams": "retried_state running_state side_input triggers windows",
}


@pytest.mark.parametrize(
    "name",
    [f"{module}::{name}" for module, names in SELF_CHECKING.items() for name in names.split()],
)
def test_a_pipeline_that_checks_its_own_result(case, name):
    assert "panicked" not in case(name).stderr


def jobs_named(server, name):
    jobs = server.jobs.GetJobs(beam_job_api_pb2.GetJobsRequest()).job_info
    return [job.job_id for job in jobs if job.job_name == name]


def user_metrics(server, job_id, kind="committed"):
    reply = server.jobs.GetJobMetrics(beam_job_api_pb2.GetJobMetricsRequest(job_id=job_id))
    infos = getattr(reply.metrics, kind)
    return {(i.labels["PTRANSFORM"], i.labels["NAME"]) for i in infos if "NAME" in i.labels}


def test_metrics_and_logs_reach_the_runner_and_the_submitter(case, server):
    finished = case("batch::metrics", "--job_name=metrics")
    assert finished.stdout == "410 Some(Summary { count: 4, sum: 10, min: 1, max: 4 }) Some(7)\n"
    assert sorted(finished.stderr.splitlines()) == [f"measured {n}" for n in (1, 2, 3, 4)]
    (job,) = jobs_named(server, "metrics")
    assert user_metrics(server, job) == {
        ("Measure", "counter"),
        ("Measure", "distribution"),
        ("Measure", "gauge"),
        ("Afterwards", "counter"),
    }


@pytest.fixture
def endless(server, request):
    """A stream whose windows are closing: its submitter and its job's id."""
    name = request.node.name
    command = [
        programs.CASES,
        "streams::endless",
        f"--job_name={name}",
        *programs.in_process(server),
    ]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            (job,) = wait_for(lambda: jobs_named(server, name))
            wait_for(lambda: "counter" in dict(user_metrics(server, job)).values())
            yield process, job
        finally:
            process.kill()


def test_draining_ends_a_source_and_loses_nothing(server, endless):
    process, job = endless
    server.jobs.Drain(beam_job_api_pb2.DrainJobRequest(job_id=job))
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    summed, read = re.match(r"(\d+) Some\(Summary \{ count: (\d+)", output).groups()
    assert summed == read


def test_a_loopback_pool_starts_no_worker_without_its_token(server):
    flags = ["streams::endless", "--job_name=pool", f"--job_endpoint={server.endpoint}"]
    with running([programs.CASES, *flags]):
        (job,) = wait_for(lambda: jobs_named(server, "pool"))
        reply = server.jobs.GetPipeline(beam_job_api_pb2.GetJobPipelineRequest(job_id=job))
        (environment,) = reply.pipeline.components.environments.values()
        address = beam_runner_api_pb2.ExternalPayload.FromString(environment.payload).endpoint.url
        assert address.startswith("127.0.0.1:")
        with grpc.insecure_channel(address) as channel:
            pool = beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolStub(channel)
            with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
                pool.StartWorker(beam_fn_api_pb2.StartWorkerRequest(worker_id="stranger"))
        server.jobs.Cancel(beam_job_api_pb2.CancelJobRequest(job_id=job))


def test_ctrl_c_cancels_the_job(server, endless):
    process, job = endless
    process.send_signal(signal.SIGINT)
    assert "the job did not finish: it is CANCELLED" in process.communicate()[1]
    state = server.jobs.GetState(beam_job_api_pb2.GetJobStateRequest(job_id=job)).state
    assert state == beam_job_api_pb2.JobState.CANCELLED


@pytest.mark.parametrize(
    "name, reason",
    [
        ("assertion", r"missing: \[3\]; unexpected: \[2\]"),
        ("error", "in 'Prices/Parse': bad price: invalid digit"),
        ("panic", r"in 'Divide': panicked at \S+failing.rs:\d+:\d+: attempt to divide by zero"),
        ("unclaimed", r"in 'Idler': it returned without claiming the offsets 0\.\.5"),
        ("unrepeatable", "this worker built a different pipeline"),
    ],
)
def test_a_failure_names_its_transform_and_cause(case, name, reason):
    errors = case(f"failing::{name}", succeeds=False).stderr
    assert re.search(reason, errors.partition("the job failed")[2]), errors


def test_a_bundle_that_panics_is_retried_and_counts_once(case, tmp_path):
    assert case("failing::panic_once", tmp_path / "marker").stdout.startswith("100 ")
    assert (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "mistake, reason",
    [
        ("empty windows", "in 'WindowInto': a window's size, period or gap must be at least"),
        ("endless group", "GroupByKey': an unbounded collection needs windows or a trigger"),
        ("endless files", "in 'WriteText/Write': its input is unbounded"),
        ("mixed windows", "in 'Flatten': its inputs have different windows"),
        ("session side input", "in 'Process': a side input needs global, fixed or sliding windows"),
    ],
)
def test_a_mistake_is_refused_before_submission(case, server, mistake, reason):
    assert reason in case("failing::mistake", mistake, "--job_name=mistake", succeeds=False).stderr
    assert not jobs_named(server, "mistake")


def test_the_example_of_a_stateful_stream(server):
    finished = programs.run(
        programs.SENSORS, "--sensors=2", "--ticks=40", *programs.in_process(server)
    )
    assert sorted((finished.stdout + finished.stderr).splitlines()) == [
        "sensor 0 fell silent after 10 readings",
        "sensor 1 fell silent after 20 readings",
    ]
