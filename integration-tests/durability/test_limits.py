import apache_beam as beam
import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.portability.api import beam_runner_api_pb2

from support.pipelines import Count, pipeline
from support.server import running_server


def refusal(server, pipeline_proto):
    with pytest.raises(grpc.RpcError) as raised:
        server.jobs.Prepare(api.PrepareJobRequest(pipeline=pipeline_proto))
    return raised.value.details()


def nested(count):
    proto = beam_runner_api_pb2.Pipeline(root_transform_ids=["0"])
    for level in range(count):
        proto.components.transforms[str(level)].subtransforms.append(str(level + 1))
    return proto


def test_pipelines_that_are_too_deep_too_long_or_too_large(server):
    assert "limit of 1000 composites" in refusal(server, nested(2000))
    assert "100001 transforms, and the limit is 100000" in refusal(server, nested(100_001))
    large = beam_runner_api_pb2.Pipeline()
    large.components.coders["large"].spec.payload = bytes(512 << 20)
    assert "the limit is: 536870912 bytes" in refusal(server, large)


def test_prepared_and_running_jobs():
    def start():
        p = pipeline(*server.process_flags(), "--streaming", "--environment_type=LOOPBACK")
        p | Count(8)
        return p.run()

    with running_server("--most-jobs=2") as server:
        running = [start(), start()]
        with pytest.raises(ValueError, match="2 running jobs, which is its --most-jobs limit"):
            start()
        for result in running:
            result.cancel()
        empty = beam_runner_api_pb2.Pipeline()
        for _ in range(2):
            server.jobs.Prepare(api.PrepareJobRequest(pipeline=empty))
        assert "2 prepared jobs, which is its --most-jobs limit" in refusal(server, empty)


def test_artifacts(tmp_path):
    (tmp_path / "large.tar.gz").write_bytes(bytes(2 << 20))
    with running_server("--largest-artifact=1MiB") as server:
        p = pipeline(*server.process_flags(), f"--extra_package={tmp_path / 'large.tar.gz'}")
        p | beam.Impulse() | beam.Map(len)
        with pytest.raises(ValueError, match="large.tar.gz.*--largest-artifact limit of 1.0 MiB"):
            p.run()
        assert server.files("gantry-scratch") == []
