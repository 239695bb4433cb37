"""The word count in containers. It needs `containers.engine`, so it is run by name."""

import shutil

import pytest
from containers.compose import ENDPOINT, Cluster
from containers.engine import build

from harness import programs
from support.jobs import LICENSE
from support.server import BINARY, running_server


@pytest.fixture(scope="module", autouse=True)
def images(tmp_path_factory):
    """The project's Dockerfile, less the stage that compiles in a public Rust image."""
    folder = tmp_path_factory.mktemp("images")
    shutil.copy(programs.BOOT, folder)
    shutil.copy(BINARY, folder / "gantry")
    (folder / "Dockerfile").write_text("FROM scratch\nCOPY gantry* /dist/\n")
    build("test-rust-dist", folder)
    stages = (programs.ROOT / "sdk-harness" / "Dockerfile").read_text().split("\n\n")
    (folder / "Dockerfile").write_text("\n\n".join(s for s in stages if " AS dist\n" not in s))
    bases = ["--build-arg=DIST=test-rust-dist", "--build-arg=BASE=test-base"]
    build("gantry-rust-sdk:0.1.0", folder, "--target=sdk", *bases)
    build("gantry-rust-worker", folder, "--target=worker", *bases)


def test_on_the_servers_own_engine(tmp_path):
    with running_server(f"--docker-mount={tmp_path}:{tmp_path}") as server:
        flags = [f"--job_endpoint={server.endpoint}", "--environment_type=DOCKER"]
        programs.check_wordcount(tmp_path, *flags)
        unmounted = [f"--input={LICENSE}", f"--output={tmp_path}/never"]
        errors = programs.run(programs.WORDCOUNT, *unmounted, *flags, succeeds=False).stderr
        assert f"no file matches '{LICENSE}'" in errors


def test_in_the_compose_cluster(tmp_path):
    cluster = Cluster(tmp_path)
    try:
        cluster.compose("up", "--no-build", "--detach", "--wait", "rust-worker")
        programs.check_wordcount(
            cluster.files, f"--job_endpoint={ENDPOINT}", "--environment_type=DOCKER"
        )
    finally:
        print(cluster.compose("--profile=rust", "logs", "--tail=30"))
        cluster.compose("--profile=rust", "down", "--volumes")
