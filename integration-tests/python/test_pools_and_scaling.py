"""Autoscaling, fair shares, and pools that come and go. The pools here are local processes."""

import re
import socket
import ssl
import time

import apache_beam as beam
import pytest
from apache_beam.transforms.periodicsequence import PeriodicImpulse

from support import jobs
from support.agents import SECRET, pool, server_with_pools
from support.pipelines import pipeline
from support.server import running_server, wait_for


def failure(server, image):
    with (
        pytest.raises(RuntimeError) as raised,
        pipeline(*jobs.docker_flags(server.endpoint, image)) as p,
    ):
        p | beam.Impulse() | beam.Map(len)
    return str(raised.value)


def test_pools_join_leave_and_die_while_a_job_runs():
    with server_with_pools() as server:
        job = jobs.SequenceJob(*jobs.docker_flags(server.endpoint, "team/worker"))
        with pool(server) as first, pool(server) as second:
            wait_for(lambda: len(job.active_workers()) == 2)
            first.terminate()
            assert first.wait(30) == 0
            second.kill()
        with pool(server):
            wait_for(lambda: len(job.done_by_worker()) == 3)
            job.drain_and_check()
        lost = set(re.findall(r"worker \d+ was lost", jobs.messages(server, job.result)))
        assert len(lost) <= 1, "only the killed pool's worker is lost"


def test_a_pool_with_a_wrong_or_weak_secret_is_turned_away():
    with server_with_pools() as server:
        for secret, reason in [
            (SECRET[::-1], "a different pool secret"),
            ("password", "at least 24"),
        ]:
            with pool(server, secret=secret) as agent:
                assert reason in agent.communicate(timeout=10)[1] and agent.returncode != 0
        assert "has joined" not in server.log.read_text()


def test_the_server_checks_the_pools_certificate_too():
    """A client that trusts any server still cannot get in without the secret."""

    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with server_with_pools() as server:
        host, port = server.pool_address.split(":")
        connection = context.wrap_socket(
            socket.create_connection((host, int(port)), 10), server_hostname="agent.gantry.invalid"
        )
        with connection, pytest.raises(ssl.SSLError, match="certificate required"):
            connection.recv(1)


def test_an_image_that_no_pool_serves_and_a_pool_whose_workers_crash_are_named():
    crash = ["sh", "-c", "echo libfoo is missing; exit 7"]
    with server_with_pools("--worker-start-timeout=2") as server, pool(server, command=crash):
        wait_for(lambda: "has joined" in server.log.read_text())
        assert (
            "No pool serves the image 'other'. Those that have joined serve [\"team/*\"]"
            in failure(server, "other")
        )
        error = failure(server, "team/worker")
        assert "exit status: 7" in error and "libfoo is missing" in error


def test_workers_grow_with_the_backlog_and_shrink_when_idle(tmp_path):
    def work(_):
        time.sleep(0 if (tmp_path / "rest").exists() else 0.05)

    with running_server("--workers=4", "--worker-idle-timeout=3") as server:
        p = pipeline(
            *server.process_flags(), "--streaming", "--num_workers=1", "--max_num_workers=3"
        )
        ticks = p | PeriodicImpulse(fire_interval=1)
        ticks | beam.FlatMap(lambda _: range(100)) | beam.Reshuffle() | beam.Map(work)
        result = p.run()
        counts = set()
        wait_for(lambda: counts.add(len(server.workers())) or 3 in counts)
        (tmp_path / "rest").touch()
        wait_for(lambda: counts.add(len(server.workers())) or len(server.workers()) == 1)
        assert max(counts) == 3
        result.cancel()


def test_two_busy_jobs_share_the_workers():
    def workers_of(job):
        # These bundles take seconds, so a busy worker need not have committed anything lately.
        living = {str(worker.pid) for worker in server.workers()}
        return len(living & {name.split()[1] for name in job.done_by_worker()})

    with running_server("--workers=4") as server:
        first = jobs.SequenceJob(*server.process_flags(), seconds_per_element=0.03)
        wait_for(lambda: workers_of(first) == 4)
        second = jobs.SequenceJob(*server.process_flags(), seconds_per_element=0.03)
        wait_for(lambda: workers_of(first) == workers_of(second) == 2)
        second.drain_and_check()
        wait_for(lambda: workers_of(first) == 4)
        first.drain_and_check()
