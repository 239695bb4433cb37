import pytest

from sdks.services import java_expansion_service
from support.server import running_server


@pytest.fixture(scope="module")
def server():
    with running_server("--workers=2") as server:
        yield server


@pytest.fixture(scope="session")
def service():
    with java_expansion_service() as address:
        yield address
