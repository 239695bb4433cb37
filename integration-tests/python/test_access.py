"""Who may reach what. Every address here is a server or a mock that the test started."""

import os
import subprocess
import sys

import grpc
import psutil
import pytest
from apache_beam.portability.api import (
    beam_fn_api_pb2,
    beam_fn_api_pb2_grpc,
    beam_job_api_pb2,
    beam_job_api_pb2_grpc,
    beam_provision_api_pb2,
    beam_provision_api_pb2_grpc,
)
from apache_beam.transforms.environments import ExternalEnvironment, ProcessEnvironment

from support import protos
from support.pool import idle_pool
from support.server import running_server

AS_NOBODY = """
import os, sys, grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
os.seteuid(65534)
try:
    health_pb2_grpc.HealthStub(grpc.insecure_channel(sys.argv[1])).Check(health_pb2.HealthCheckRequest())
except grpc.RpcError as error:
    print(error.code().name, error.details())
"""


def status_of(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    return raised.value.code()


def test_by_default_it_listens_on_loopback_only(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"] * 3


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_turned_away(server):
    output = subprocess.check_output([sys.executable, "-c", AS_NOBODY, server.endpoint], text=True)
    assert output.startswith("PERMISSION_DENIED") and "the user who started it" in output


def test_workers_need_their_id_and_cannot_reach_the_job_api(server):
    with idle_pool() as pool:
        proto = protos.small_proto(ExternalEnvironment(pool.address))
        job_id = protos.run(server, protos.prepare(server, proto, num_workers=1))
        worker = pool.started.get(timeout=10)
        channel = grpc.insecure_channel(worker.control_endpoint.url)

        def provision(worker_id):
            stub = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
            request = beam_provision_api_pb2.GetProvisionInfoRequest()
            return stub.GetProvisionInfo(request, metadata=[("worker_id", worker_id)])

        assert provision(worker.worker_id).info.metadata["job_id"] == job_id
        assert status_of(lambda: provision("worker 1")) == grpc.StatusCode.UNAUTHENTICATED
        control = beam_fn_api_pb2_grpc.BeamFnControlStub(channel)
        assert status_of(lambda: next(control.Control(iter([])))) == grpc.StatusCode.UNAUTHENTICATED
        guess = beam_fn_api_pb2.GetProcessBundleDescriptorRequest(process_bundle_descriptor_id="0")
        assert (
            status_of(lambda: control.GetProcessBundleDescriptor(guess))
            == grpc.StatusCode.NOT_FOUND
        )
        cancel = beam_job_api_pb2.CancelJobRequest(job_id=job_id)
        jobs = beam_job_api_pb2_grpc.JobServiceStub(channel)
        assert status_of(lambda: jobs.Cancel(cancel)) == grpc.StatusCode.UNIMPLEMENTED

        server.jobs.Cancel(cancel)
        assert status_of(lambda: provision(worker.worker_id)) == grpc.StatusCode.UNAUTHENTICATED


def test_off_loopback_jobs_use_only_what_the_operator_lists():
    with running_server("--job-host=0.0.0.0", "--allow-pools=listed:1") as server:
        assert protos.prepare(
            server, protos.small_proto(ExternalEnvironment("listed:1"))
        ).preparation_id
        for environment, flag in [
            (ExternalEnvironment("unlisted:1"), "--allow-pools"),
            (ProcessEnvironment("/bin/true"), "--allow-processes"),
        ]:
            with pytest.raises(grpc.RpcError, match=flag):
                protos.prepare(server, protos.small_proto(environment))
