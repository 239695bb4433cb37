"""Java and Go in containers whose entrypoints are Beam's own boot programs."""

import shutil

import pytest
from sdks import examples

from containers.engine import GO_IMAGE, boot_program, build
from support.server import running_server


@pytest.fixture
def server(tmp_path):
    with running_server(f"--docker-mount={tmp_path}:{tmp_path}") as server:
        yield server


def test_java(server, tmp_path):
    examples.check_java(server.endpoint, tmp_path)


def test_go(server, tmp_path):
    shutil.copy(boot_program("go"), tmp_path / "boot")
    (tmp_path / "Dockerfile").write_text(
        'FROM test-base\nCOPY boot /opt\nENTRYPOINT ["/opt/boot"]\n'
    )
    build(GO_IMAGE, tmp_path)
    examples.check_go(server.endpoint, tmp_path)
