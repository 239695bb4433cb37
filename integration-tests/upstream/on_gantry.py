"""A pytest plugin that sends every pipeline of Beam's own tests to a real Gantry server."""

import collections

import apache_beam.pipeline
import pytest
from apache_beam.options.pipeline_options import PortableOptions
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.testing.test_pipeline import TestPipeline
from upstream.exclusions import EXCLUDED

from support.server import running_server


class LoopbackRunner(PortableRunner):
    """LOOPBACK, because these tests collect their results in the submitter's globals."""

    endpoint = None

    def run_pipeline(self, pipeline, options):
        options.view_as(PortableOptions).job_endpoint = self.endpoint
        options.view_as(PortableOptions).environment_type = "LOOPBACK"
        return super().run_pipeline(pipeline, options)


def pytest_addoption(parser):
    parser.addoption("--as-streaming", action="store_true", help="submit with --streaming")


def pytest_configure(config):
    """Before collection, because some tests decide at import whether they apply."""
    streaming = " --streaming" * config.getoption("as_streaming")
    TestPipeline.pytest_test_pipeline_options = f"--runner=PortableRunner{streaming}"
    # Also for tests that name a runner, or whose options name none.
    apache_beam.pipeline.create_runner = lambda name: LoopbackRunner()


@pytest.fixture(scope="session", autouse=True)
def gantry():
    with running_server() as server:
        LoopbackRunner.endpoint = server.endpoint
        yield server


@pytest.fixture(autouse=True)
def note_use_of_gantry(request, gantry):
    def job_ids():
        return {
            job.job_id for job in gantry.jobs.GetJobs(beam_job_api_pb2.GetJobsRequest()).job_info
        }

    before = job_ids()
    yield
    request.node.user_properties.append(("ran_a_job", bool(job_ids() - before)))


def pytest_collection_modifyitems(items):
    for item in items:
        name = f"{item.parent.name}::{item.name}"
        if name in EXCLUDED:
            item.add_marker(pytest.mark.skip(reason=f"Excluded: {EXCLUDED[name]}"))


def pytest_terminal_summary(terminalreporter):
    teardowns = terminalreporter.stats.get("", [])
    ran = collections.Counter(dict(report.user_properties).get("ran_a_job") for report in teardowns)
    terminalreporter.write_line(f"{ran[True]} of these tests ran a job on Gantry.")
