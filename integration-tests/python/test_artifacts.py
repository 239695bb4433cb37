import functools
import hashlib
import os
import random
from pathlib import Path

import apache_beam as beam
import grpc
import pytest
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_artifact_api_pb2 as api
from apache_beam.portability.api import beam_artifact_api_pb2_grpc, beam_job_api_pb2
from apache_beam.portability.api import beam_runner_api_pb2 as model
from apache_beam.runners.portability import artifact_service
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.environments import ExternalEnvironment

from support import protos
from support.pipelines import pipeline
from support.pool import idle_pool
from support.server import running_server, wait_for


def artifact(path, name="data.bin", sha256=""):
    return model.ArtifactInformation(
        type_urn=common_urns.artifact_types.FILE.urn,
        type_payload=model.ArtifactFilePayload(path=str(path), sha256=sha256).SerializeToString(),
        role_urn=common_urns.artifact_roles.STAGING_TO.urn,
        role_payload=model.ArtifactStagingToRolePayload(staged_name=name).SerializeToString(),
    )


def prepare_with(server, *artifacts, pool="pool:1"):
    proto = protos.small_proto(ExternalEnvironment(pool, artifacts=artifacts))
    return protos.prepare(server, proto, num_workers=1)


def stage(server, token):
    artifact_service.offer_artifacts(
        beam_artifact_api_pb2_grpc.ArtifactStagingServiceStub(server.channel),
        artifact_service.ArtifactRetrievalService(functools.partial(open, mode="rb")),
        token,
    )


def test_a_staged_file_reaches_workers_after_the_original_is_gone(server, tmp_path):
    content = random.Random(0).randbytes(9 << 20)
    (tmp_path / "model.bin").write_bytes(content)
    (tmp_path / "empty").touch()
    files = [f"--files_to_stage={tmp_path / name}" for name in ("model.bin", "empty")]

    def digest(name):
        staged = Path(os.environ["SEMI_PERSISTENT_DIRECTORY"], "staged", name)
        return hashlib.sha256(staged.read_bytes()).hexdigest()

    p = pipeline(*server.process_flags(), *files)
    expected = [hashlib.sha256(data).hexdigest() for data in (content, b"")]
    assert_that(p | beam.Create(["model.bin", "empty"]) | beam.Map(digest), equal_to(expected))
    result = p.run()
    (tmp_path / "model.bin").unlink()
    result.wait_until_finish()


def test_equal_files_are_stored_once_for_their_own_jobs_only_and_then_removed(tmp_path):
    for name, content in [("a", b"same"), ("b", b"same"), ("c", b"another job's")]:
        (tmp_path / name).write_bytes(content)
    with running_server() as server, idle_pool() as pool:
        jobs = []
        for names in ("ab", "c"):
            files = [artifact(tmp_path / name, name) for name in names]
            prepared = prepare_with(server, *files, pool=pool.address)
            stage(server, prepared.staging_session_token)
            jobs.append((protos.run(server, prepared), pool.started.get(timeout=10)))
        assert len(list(server.data_dir.rglob("artifact-*"))) == 2

        def fetch(worker, content):
            digest = hashlib.sha256(content).hexdigest()
            channel = grpc.insecure_channel(worker.artifact_endpoint.url)
            chunks = beam_artifact_api_pb2_grpc.ArtifactRetrievalServiceStub(channel).GetArtifact(
                api.GetArtifactRequest(artifact=artifact(digest, sha256=digest)),
                metadata=[("worker_id", worker.worker_id)],
            )
            return b"".join(chunk.data for chunk in chunks)

        assert fetch(jobs[0][1], b"same") == b"same"
        with pytest.raises(grpc.RpcError, match="no such artifact"):
            fetch(jobs[0][1], b"another job's")
        for job_id, _ in jobs:
            server.jobs.Cancel(beam_job_api_pb2.CancelJobRequest(job_id=job_id))
        wait_for(lambda: not list(server.data_dir.rglob("artifact-*")), 10)


def test_a_wrong_hash_stops_the_job_from_running(server, tmp_path):
    (tmp_path / "wheel").write_bytes(b"changed")
    prepared = prepare_with(server, artifact(tmp_path / "wheel", sha256="0" * 64))
    with pytest.raises(grpc.RpcError, match="wheel' has SHA-256"):
        stage(server, prepared.staging_session_token)
    with pytest.raises(grpc.RpcError, match="have not been staged"):
        protos.run(server, prepared)


def test_a_wrong_token_stages_nothing(server):
    with pytest.raises(grpc.RpcError, match="belongs to no prepared job"):
        stage(server, "a guess")


@pytest.mark.parametrize("name", ["../outside", "/absolute", "inside/../../outside"])
def test_a_name_cannot_leave_the_staging_folder(server, name):
    with pytest.raises(grpc.RpcError, match="leads out of the staging folder"):
        prepare_with(server, artifact("file", name))
