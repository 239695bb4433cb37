import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.transforms.environments import DockerEnvironment, ExternalEnvironment

from support import protos
from support.pipelines import Seen, collect, pipeline
from support.pool import idle_pool
from support.server import BINARY, running_server


def refusal(server, proto, **options):
    with pytest.raises(grpc.RpcError) as raised:
        protos.prepare(server, proto, **options)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    return raised.value.details()


def test_a_job_from_prepare_to_cancel(server):
    with idle_pool() as pool:
        proto = protos.small_proto(ExternalEnvironment(pool.address))
        prepared = protos.prepare(
            server, proto, job_name="tally", db_password="hunter22", num_workers=1
        )
        with pytest.raises(grpc.RpcError) as raised:
            next(server.jobs.GetStateStream(api.GetJobStateRequest(job_id=prepared.preparation_id)))
        assert raised.value.code() == grpc.StatusCode.NOT_FOUND

        job_id = protos.run(server, prepared)
        assert protos.run(server, prepared) == job_id
        worker_id = pool.started.get(timeout=10).worker_id
        assert (
            server.jobs.GetState(api.GetJobStateRequest(job_id=job_id)).state
            == api.JobState.RUNNING
        )
        assert server.jobs.GetPipeline(api.GetJobPipelineRequest(job_id=job_id)).pipeline == proto
        (info,) = (
            j for j in server.jobs.GetJobs(api.GetJobsRequest()).job_info if j.job_id == job_id
        )
        assert (info.job_name, info.pipeline_options["beam:option:db_password:v1"]) == (
            "tally",
            "********",
        )

        assert (
            server.jobs.Cancel(api.CancelJobRequest(job_id=job_id)).state == api.JobState.CANCELLED
        )
        assert pool.stopped.get_nowait() == worker_id
    states = ["STARTING", "RUNNING", "CANCELLING", "CANCELLED"]
    assert protos.transcript(server, job_id) == (states, [])
    replayed = server.jobs.GetStateStream(api.GetJobStateRequest(job_id=job_id))
    assert [api.JobState.Enum.Name(event.state) for event in replayed] == states


def test_several_jobs_run_at_once(server):
    shared = Seen()
    shared.add(threading.Barrier(3))

    def job(number):
        with pipeline(*server.loopback_flags()) as p:
            return collect(
                p | beam.Create([number]) | beam.Map(lambda n: (shared.items[0].wait(30), n)[1])
            )

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(job, range(3))) == [[0], [1], [2]]


def test_malformed_pipelines_are_refused_at_prepare_by_name(server):
    def damaged(damage):
        proto = protos.small_proto()
        (transform,) = (
            t for t in proto.components.transforms.values() if t.unique_name == "Count bytes"
        )
        damage(proto, transform)
        return refusal(server, proto)

    def close_cycle(_, transform):
        transform.inputs["None"] = transform.outputs["None"]

    assert "a cycle through transform 'Count bytes'" in damaged(close_cycle)
    assert "'Count bytes' cannot run: collection 'gone'" in damaged(
        lambda _, t: t.inputs.update(x="gone")
    )
    assert "'beam:requirement:magic'" in damaged(
        lambda p, _: p.requirements.append("beam:requirement:magic")
    )
    assert "num_workers is 'many'" in refusal(server, protos.small_proto(), num_workers="many")


def test_an_unknown_environment_is_refused_with_the_remedy(server):
    proto = protos.small_proto(DockerEnvironment("image"))
    for environment in proto.components.environments.values():
        environment.urn = "example:env:mainframe"
    reason = refusal(server, proto)
    assert "'Count bytes'" in reason and "example:env:mainframe" in reason and "LOOPBACK" in reason


def test_two_servers_cannot_share_a_data_folder_or_a_port(tmp_path):
    with running_server() as first:
        port = first.endpoint.rpartition(":")[2]
        for flags, remedy in [
            (["--job-port=0", f"--data-dir={first.data_dir}"], "--data-dir"),
            ([f"--job-port={port}", f"--data-dir={tmp_path}"], "--job-port"),
        ]:
            second = subprocess.run(
                [BINARY, "serve", *flags], capture_output=True, text=True, timeout=10
            )
            assert second.returncode == 1 and remedy in second.stderr
        assert first.data_dir.stat().st_mode & 0o077 == 0
