import itertools
import json
import os

import apache_beam as beam
import pytest
from apache_beam.io.external.generate_sequence import GenerateSequence
from apache_beam.testing.util import assert_that, equal_to
from sdks import examples

from containers.compose import ENDPOINT, USER, compose_cluster
from containers.engine import docker
from support import jobs
from support.pipelines import pipeline
from support.server import wait_for


@pytest.fixture(scope="module")
def cluster():
    with compose_cluster() as cluster:
        cluster.scale(1)
        yield cluster


def test_a_word_count_of_a_host_file_is_written_back_to_the_host(cluster):
    jobs.check_wordcount(cluster.files, "--runner=PortableRunner", f"--job_endpoint={ENDPOINT}")
    assert {shard.stat().st_uid for shard in cluster.files.glob("counts-*")} == {USER}


def test_java_and_go_jobs_run_on_the_java_worker(cluster):
    examples.check_java(ENDPOINT, cluster.files)
    examples.check_go(ENDPOINT, cluster.files)


def test_python_calls_a_transform_of_the_expansion_service(cluster):
    with pipeline(*jobs.docker_flags(ENDPOINT)) as p:
        numbers = p | GenerateSequence(1, 101, expansion_service="127.0.0.1:8097")
        sums = numbers | beam.WithKeys(lambda number: number % 2) | beam.CombinePerKey(sum)
        assert_that(sums, equal_to([(0, 2550), (1, 2500)]))


def test_scaling_up_puts_all_workers_to_work_and_scaling_back_loses_nothing(cluster):
    job = jobs.SequenceJob(*jobs.docker_flags(ENDPOINT))
    wait_for(job.done_by_worker)
    cluster.scale(3)
    wait_for(lambda: len({name.split()[0] for name in job.active_workers()}) == 3)
    cluster.scale(1)
    wait_for(lambda: len(job.active_workers()) == 1)
    job.drain_and_check()


def test_the_job_api_and_the_dashboard_are_on_loopback_and_out_of_the_workers_reach(cluster):
    (server,) = json.loads(docker("inspect", cluster.compose("ps", "--quiet", "server")))
    assert server["Config"]["User"] == "10001:10001"
    assert [
        port["HostIp"]
        for ports in server["NetworkSettings"]["Ports"].values()
        for port in ports or ()
    ] == ["127.0.0.1"] * 2
    addresses = [network["IPAddress"] for network in server["NetworkSettings"]["Networks"].values()]

    def can_connect(address):
        import socket

        with socket.socket() as connection:
            connection.settimeout(2)
            return connection.connect_ex(address) == 0, "GANTRY_POOL_SECRET" in os.environ

    with pipeline(*jobs.docker_flags(ENDPOINT)) as p:
        reached = (
            p
            | beam.Create([("server", 8098), *itertools.product(addresses, (8099, 8074))])
            | beam.Map(can_connect)
        )
        assert_that(reached, equal_to([(True, False), *[(False, False)] * 2 * len(addresses)]))
