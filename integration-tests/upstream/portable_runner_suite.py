"""Beam's ``PortableRunnerTest``, with nothing changed but the server and the environment."""

import pytest
from apache_beam.options.pipeline_options import PortableOptions
from apache_beam.runners.portability import portable_runner_test


class GantryTest(portable_runner_test.PortableRunnerTest):
    @pytest.fixture(autouse=True)
    def use_server(self, gantry):
        type(self)._job_endpoint = gantry.endpoint

    def create_options(self):
        options = super().create_options()
        options.view_as(PortableOptions).environment_type = "LOOPBACK"
        return options
