import pytest

from support.pipelines import pipeline
from support.server import running_server


@pytest.fixture(scope="session")
def server():
    with running_server("--workers=2") as server:
        yield server


@pytest.fixture
def batch(server):
    """A pipeline whose worker is a thread of the test."""
    return pipeline(*server.loopback_flags(), "--allow_unsafe_triggers")


@pytest.fixture
def streaming(server):
    return pipeline(
        *server.process_flags(),
        "--environment_type=LOOPBACK",
        "--streaming",
        "--allow_unsafe_triggers",
    )


@pytest.fixture
def on_processes(server):
    """A pipeline with two worker processes."""
    return pipeline(*server.process_flags())
