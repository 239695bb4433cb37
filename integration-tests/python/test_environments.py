import json
import os
import shlex
import signal
import sys
import time

import apache_beam as beam
import pytest
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as model
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.environments import (
    ExternalEnvironment,
    ProcessEnvironment,
    python_sdk_capabilities,
)

from support import protos
from support.pipelines import pipeline
from support.pool import idle_pool
from support.server import running_server, wait_for


def script(folder, body):
    path = folder / "boot"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def process_flags(server, folder):
    command = script(folder, f'exec {shlex.quote(sys.executable)} -m gantry_beam.worker "$@"')
    return [
        "--runner=PortableRunner",
        f"--job_endpoint={server.endpoint}",
        "--environment_type=PROCESS",
        f"--environment_config={json.dumps({'command': command, 'env': {'FLAVOUR': 'mint'}})}",
        "--experiments=disable_logging_submission_environment",
    ]


def failure(server, environment):
    job_id = protos.run(server, protos.prepare(server, protos.small_proto(environment)))
    states, (error,) = protos.transcript(server, job_id)
    assert states[-1] == "FAILED"
    return error


def test_a_process_environment_gets_its_variables(server, tmp_path):
    with pipeline(*process_flags(server, tmp_path)) as p:
        assert_that(
            p | beam.Create(["FLAVOUR"]) | beam.Map(lambda name: os.getenv(name)),
            equal_to(["mint"]),
        )


def test_any_of_takes_the_first_alternative_that_is_usable(server, tmp_path):
    def offer_alternatives(proto):
        for environment in proto.components.environments.values():
            choices = model.AnyOfEnvironmentPayload(
                environments=[model.Environment(urn="example:env"), environment]
            )
            urn = common_urns.environments.ANYOF.urn
            environment.CopyFrom(model.Environment(urn=urn, payload=choices.SerializeToString()))

    with protos.edited_pipeline(offer_alternatives, *process_flags(server, tmp_path)) as p:
        assert_that(
            p | beam.Create(["FLAVOUR"]) | beam.Map(lambda name: os.getenv(name)),
            equal_to(["mint"]),
        )


def test_a_worker_that_cannot_start_gives_its_last_output(server, tmp_path):
    error = failure(
        server, ProcessEnvironment(script(tmp_path, "echo libfoo is missing >&2; exit 7"))
    )
    assert "libfoo is missing" in error and "exit status: 7" in error


def test_a_missing_command_is_named(server):
    assert "cannot run '/no/such/boot'" in failure(server, ProcessEnvironment("/no/such/boot"))


def test_a_worker_that_never_connects_is_given_up_on(tmp_path):
    with running_server("--worker-start-timeout=1") as server:
        error = failure(server, ProcessEnvironment(script(tmp_path, "echo warming up; sleep 600")))
        assert "did not connect" in error and "warming up" in error
        assert not server.workers()


def test_a_pool_that_refuses_or_is_gone_is_named(server):
    with idle_pool(error="out of quota") as pool:
        assert "out of quota" in failure(server, ExternalEnvironment(pool.address))
    assert f"cannot reach the worker pool at {pool.address}" in failure(
        server, ExternalEnvironment(pool.address)
    )


def test_localhost_reaches_a_python_pool_whose_port_is_anothers_on_ipv4(server):
    with idle_pool("on IPv4") as other:
        capabilities = python_sdk_capabilities()
        environment = ExternalEnvironment(f"localhost:{other.port}", capabilities=capabilities)
        assert "on IPv4" in failure(server, environment)
        with idle_pool("on IPv6", "[::1]", other.port):
            assert "on IPv6" in failure(server, environment)


def test_a_signal_logs_the_stacks_of_workers(tmp_path):
    def stuck_in_user_code(_):
        (tmp_path / "started").touch()
        time.sleep(600)

    with running_server("--workers=1") as server:
        p = pipeline(*server.process_flags())
        p | beam.Impulse() | beam.Map(stuck_in_user_code)
        result = p.run()
        wait_for((tmp_path / "started").exists)
        server.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: "stuck_in_user_code" in server.log.read_text())
        result.cancel()
        assert not server.workers()


@pytest.mark.parametrize(("flag", "count"), [("--num_workers=3", 3), ("--max_num_workers=1", 1)])
def test_options_set_the_number_of_workers(flag, count):
    with running_server("--workers=2") as server:
        p = pipeline(*server.process_flags(), flag)
        p | beam.Impulse() | beam.Map(lambda _: time.sleep(600))
        result = p.run()
        wait_for(lambda: len(server.workers()) >= count)
        time.sleep(0.2)
        assert len(server.workers()) == count
        result.cancel()
