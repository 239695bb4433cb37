"""Java's client asks for a job's state in the same way whether or not it waits for the end."""

import contextlib
import time
from collections.abc import Iterator

import grpc
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.portability.api import beam_job_api_pb2_grpc as services
from apache_beam.transforms.environments import ExternalEnvironment

from support import protos
from support.pool import idle_pool
from support.server import Server

SLEEP = 3


@contextlib.contextmanager
def endless_job(server: Server) -> Iterator[tuple[services.JobServiceStub, api.GetJobStateRequest]]:
    agent = [("grpc.primary_user_agent", "grpc-java-netty")]
    with idle_pool() as pool, grpc.insecure_channel(server.endpoint, agent) as channel:
        java = services.JobServiceStub(channel)
        prepared = protos.prepare(server, protos.small_proto(ExternalEnvironment(pool.address)))
        job_id = java.Run(api.RunJobRequest(preparation_id=prepared.preparation_id)).job_id
        try:
            yield java, api.GetJobStateRequest(job_id=job_id)
        finally:
            cancel(server, job_id)


def cancel(server: Server, job_id: str) -> None:
    server.jobs.Cancel(api.CancelJobRequest(job_id=job_id))


def test_a_wait_straight_after_run_is_answered_when_the_job_ends(server: Server) -> None:
    with endless_job(server) as (java, request):
        answer = java.GetState.future(request)
        time.sleep(SLEEP + 1)
        cancel(server, request.job_id)
        assert answer.result().state == api.JobState.CANCELLED


def test_a_lone_question_is_answered_at_once_and_one_a_sleep_later_is_held(server: Server) -> None:
    with endless_job(server) as (java, request):
        time.sleep(1)
        lone = java.GetState.future(request)
        assert lone.result(timeout=SLEEP - 1).state == api.JobState.RUNNING
        time.sleep(SLEEP)
        answer = java.GetState.future(request)
        time.sleep(1)
        cancel(server, request.job_id)
        assert answer.result().state == api.JobState.CANCELLED


def test_a_held_answer_comes_before_the_clients_deadline(server: Server) -> None:
    with endless_job(server) as (java, request):
        assert java.GetState(request, timeout=4).state == api.JobState.RUNNING
