import pytest

from observing.tools import browser, open_page
from support.server import running_server


@pytest.fixture(scope="session", autouse=True)
def without_docker(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{tmp_path_factory.mktemp('docker')}/absent")
        yield


@pytest.fixture(scope="session")
def shared_server(without_docker):
    with running_server("--workers=1") as server:
        yield server


@pytest.fixture
def server(shared_server):
    yield shared_server
    for line in shared_server.command("jobs", "--ended=0").stdout.splitlines()[1:]:
        shared_server.command("cancel", line.split()[0])


@pytest.fixture(scope="session")
def chromium():
    with browser() as started:
        yield started


@pytest.fixture
def page(chromium):
    with open_page(chromium) as opened:
        yield opened
