import pytest
from apache_beam.internal.cloudpickle import cloudpickle


@pytest.fixture(autouse=True)
def send_dofns_by_value(request):
    """A container cannot import the tests."""
    cloudpickle.register_pickle_by_value(request.module)
