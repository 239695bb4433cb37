import contextlib
import os
import signal
import socket
import subprocess
import time

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from containers.engine import BEAM_IMAGE, ROOT, build, docker, run
from support import jobs, packages
from support.pipelines import pipeline
from support.server import Server, running_server, wait_for


def containers():
    return docker("ps", "--all", "--quiet", "--filter=label=gantry.job").split()


@pytest.fixture(autouse=True)
def no_container_is_left():
    yield
    assert not containers()


def derive(folder, tag, line):
    (folder / "Dockerfile").write_text(f"FROM {BEAM_IMAGE}\n{line}\n")
    build(tag, folder)
    return tag


def run_one(server, function, *, image=None, flags=(), expect=None):
    with pipeline(*jobs.docker_flags(server.endpoint, image), "--max_num_workers=1", *flags) as p:
        output = p | beam.Impulse() | beam.Map(function)
        if expect is not None:
            assert_that(output, equal_to([expect]))
    assert not containers()
    return p.result


def failure(server, function=len, attempts=1, **arguments):
    start = time.monotonic()
    with pytest.raises((RuntimeError, ValueError)) as raised:
        run_one(server, function, **arguments)
    assert time.monotonic() - start < 15 * attempts
    # A job that fails does not wait for a replacement that the engine is still creating.
    wait_for(lambda: not containers(), 10)
    return str(raised.value)


def test_word_count_on_a_private_server(tmp_path, monkeypatch):
    monkeypatch.setenv("GANTRY_DOCKER_MOUNT", f"{tmp_path}:{tmp_path}")
    jobs.check_wordcount(tmp_path, "--runner=gantry_beam.GantryRunner", "--environment_type=DOCKER")


def test_a_stateful_stream_survives_the_removal_of_a_container():
    with running_server("--workers=2") as server:
        job = jobs.SequenceJob(*jobs.docker_flags(server.endpoint))
        wait_for(lambda: len(job.done_by_worker()) == 2)
        assert docker("inspect", "--format={{.Path}}", containers()[0]) == "/opt/apache/beam/boot"
        docker("rm", "--force", containers()[0])
        wait_for(lambda: len(job.done_by_worker()) == 3)
        job.drain_and_check()


@pytest.mark.parametrize("runner", ["gantry_beam.GantryRunner", "PortableRunner"])
def test_only_gantrys_runner_tunes_the_workers_of_beams_image(runner):
    def tuned_by(_):
        from apache_beam.runners.worker import sdk_worker

        return sdk_worker.GrpcStateHandler.__module__.partition(".")[0]

    with running_server() as server:
        expected = "apache_beam" if runner == "PortableRunner" else "gantry_tuning"
        run_one(server, tuned_by, flags=[f"--runner={runner}"], expect=expected)


def test_a_custom_image_supplies_a_library_through_an_override():
    build("custom", ROOT / "docker" / "example", f"--build-arg=BEAM_IMAGE={BEAM_IMAGE}")
    with pytest.raises(ModuleNotFoundError):
        __import__("pig_latin")
    with running_server() as server:
        override = "--sdk_harness_container_image_overrides=.*python.*,custom"
        run_one(
            server,
            lambda _: __import__("pig_latin").translate("beam"),
            flags=[override],
            expect="eambay",
        )


def test_staged_packages_are_installed_once_for_each_content(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "requirements-cache"))
    installed = []
    with running_server("--docker-env=API_KEY=hunter22") as server:
        for edition in ("one", "one", "two"):
            flags = packages.all_three_kinds(tmp_path, edition)
            result = jobs.check_packages(edition, *jobs.docker_flags(server.endpoint), *flags)
            installed.append(jobs.messages(server, result).count("Successfully installed project"))
    assert installed == [1, 0, 1]
    images = docker("images", "--quiet", "gantry-packages").split()
    assert len(images) == 2 and "hunter22" not in docker(
        "inspect", "--format={{.Config.Env}}", *images
    )


def test_the_operators_settings_and_resource_hints_reach_the_container():
    settings = [
        "--docker-memory=1GiB",
        "--docker-cpus=1.5",
        "--docker-env=FLAVOUR=mint",
        "--docker-user=1234",
    ]
    with running_server(*settings) as server:
        p = pipeline(
            *jobs.docker_flags(server.endpoint),
            "--resource_hint=min_ram=256MiB",
            "--max_num_workers=1",
        )
        p | beam.Impulse() | beam.Map(lambda _: time.sleep(600))
        result = p.run()
        (container,) = wait_for(containers)
        fields = "{{with .HostConfig}}{{.Memory}} {{.MemoryReservation}} {{.NanoCpus}}{{end}}"
        fields += " {{.Config.User}} {{.Config.Env}}"
        found = docker("inspect", f"--format={fields}", container)
        assert found.startswith(f"{2**30} {2**28} 1500000000 1234") and "FLAVOUR=mint" in found
        result.cancel()
        assert not containers()
        assert "--docker-memory is 1.0 GiB" in failure(
            server, flags=["--resource_hint=min_ram=8GiB"]
        )


@contextlib.contextmanager
def registry(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (folder / "users").write_text(run("htpasswd", "-Bbn", "tester", "open sesame"))
    (folder / "config.yml").write_text(
        "version: 0.1\nlog: {level: error, accesslog: {disabled: true}}\n"
        f"http: {{addr: '{address}'}}\n"
        f"storage: {{filesystem: {{rootdirectory: {folder}/blobs}}}}\n"
        f"auth: {{htpasswd: {{realm: test, path: {folder}/users}}}}\n"
    )
    with subprocess.Popen(["docker-registry", "serve", folder / "config.yml"]) as process:
        try:
            yield address
        finally:
            process.terminate()


def test_an_image_is_pulled_with_the_users_login(tmp_path):
    with registry(tmp_path) as address, running_server() as server:

        def log_in():
            command = ["docker", "login", "--username=tester", "--password-stdin", address]
            return not subprocess.run(command, input=b"open sesame", capture_output=True).returncode

        wait_for(log_in)
        image = derive(tmp_path, f"{address}/team/worker", "ENV ORIGIN=registry")
        docker("push", image)
        docker("rmi", image)
        assert f"cannot pull the image '{address}/team/absent'" in failure(
            server, image=f"{address}/team/absent"
        )
        docker("logout", address)
        assert "no basic auth credentials" in failure(server, image=image)
        assert log_in()
        result = run_one(server, lambda _: os.getenv("ORIGIN"), image=image, expect="registry")
        assert f"Pulling {image}" in jobs.messages(server, result)


def test_a_crashing_entrypoint_gives_its_exit_code_and_output(tmp_path):
    image = derive(
        tmp_path, "crashing", 'ENTRYPOINT ["sh", "-c", "echo libfoo is missing; exit 7"]'
    )
    with running_server() as server:
        error = failure(server, image=image)
    assert "exit code 7" in error and "libfoo is missing" in error


def test_running_out_of_memory_is_named():
    with running_server("--docker-memory=400MiB") as server:
        error = failure(server, lambda _: len(b"x" * (2 << 30)), attempts=4)
    assert "ran out of memory, at the --docker-memory limit of 400.0 MiB" in error


def test_an_absent_engine_is_named(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path}/nothing.sock")
        server = Server(folder=tmp_path)
    try:
        assert "cannot reach a Docker engine" in failure(server)
    finally:
        server.stop()


def test_a_restarted_server_removes_what_a_killed_one_left(tmp_path):
    server = Server(folder=tmp_path)
    jobs.SequenceJob(*jobs.docker_flags(server.endpoint))
    wait_for(containers)
    server.process.send_signal(signal.SIGKILL)
    server.stop()
    with running_server():
        time.sleep(1)
        assert containers(), "another server's containers must stay"
    left, server = set(containers()), Server(folder=tmp_path)
    try:
        # The job resumes in new containers.
        wait_for(lambda: containers() and left.isdisjoint(containers()), 30)
    finally:
        server.stop()


def test_a_container_cannot_use_a_job_api_that_listens_on_its_network():
    gateway = docker(
        "network", "inspect", "--format={{(index .IPAM.Config 0).Subnet}}", "bridge"
    ).replace("0/16", "1")
    with running_server("--job-host=0.0.0.0", "--allow-images=apache/beam_*") as server:
        address = f"{gateway}:{server.endpoint.rpartition(':')[2]}"

        def list_jobs(_):
            import grpc
            from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc

            try:
                beam_job_api_pb2_grpc.JobServiceStub(grpc.insecure_channel(address)).GetJobs(
                    beam_job_api_pb2.GetJobsRequest()
                )
            except grpc.RpcError as error:
                return error.details()

        run_one(server, list_jobs, expect="workers cannot use the Job API")
        assert "--allow-images" in failure(server, image="unlisted")


def test_a_server_in_a_container_starts_sibling_containers():
    engine = os.environ["DOCKER_HOST"].removeprefix("unix://")
    docker("network", "create", "siblings")
    flags = [
        "--network=siblings",
        "--user=0",
        f"--volume={engine}:/var/run/docker.sock",
        "--publish=127.0.0.1:18099:8099",
    ]
    server = docker("run", "--detach", "--rm", *flags, "gantry-server", "serve", "--allow-images=*")
    try:
        wait_for(lambda: "listening" in docker("logs", server))
        with pipeline(*jobs.docker_flags("127.0.0.1:18099")) as p:
            assert_that(p | beam.Create([1, 2]) | beam.CombineGlobally(sum), equal_to([3]))
    finally:
        docker("stop", server)
