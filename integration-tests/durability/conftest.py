import pytest

from support.server import running_server


@pytest.fixture
def server():
    with running_server("--workers=2") as server:
        yield server
