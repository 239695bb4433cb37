import pytest
from apache_beam.internal.cloudpickle import cloudpickle
from containers.compose import compose_cluster

from flink import images, rest
from support.server import running_server


@pytest.fixture(autouse=True)
def send_dofns_by_value(request):
    """A container cannot import the tests."""
    cloudpickle.register_pickle_by_value(request.module)


@pytest.fixture(scope="session")
def started_cluster():
    images.build_all()
    with compose_cluster(COMPOSE_PROFILES="flink") as cluster:
        cluster.scale(1)
        yield cluster


@pytest.fixture
def cluster(started_cluster):
    """The Compose cluster. Its server uses the job server in a container."""
    rest.wait_for_free_slots()
    yield started_cluster
    rest.cancel_all()


@pytest.fixture(scope="session")
def started_server(started_cluster):
    with running_server(f"--flink-master={rest.MASTER}") as server:
        yield server


@pytest.fixture
def server(cluster, started_server):
    """A server outside the cluster, which fetches and starts the job server itself."""
    return started_server
