import json
import re
import subprocess

import pytest
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from upstream.exclusions import GO_EXCLUDED

from sdks import examples
from sdks.toolchains import BEAM_GO, go_program, output_of
from support.server import BINARY, running_server, wait_for

# The first build of Beam's module takes minutes.
pytestmark = pytest.mark.timeout(900)

LOOPBACK = ["--environment_type=LOOPBACK"]
PROCESS = ["--environment_type=PROCESS", f"--environment_config={json.dumps({'command': BINARY})}"]


def primitives(server, *flags):
    suite = go_program(f"{BEAM_GO}/go/test/integration/primitives", tests=True)
    return [suite, "-test.v", "--runner=universal", f"--endpoint={server.endpoint}", *flags]


def test_primitives(server):
    skip = f"-test.skip=^({'|'.join([*GO_EXCLUDED, 'TestDrain'])})$"
    outcomes = re.findall(r"^ *--- (\w+): ", output_of(*primitives(server, skip, *LOOPBACK)), re.M)
    assert outcomes == ["PASS"] * 76


def test_the_primitive_that_runs_until_it_is_drained():
    def has_claimed_something(job_id):
        messages = server.jobs.GetMessageStream(job_api.JobMessagesRequest(job_id=job_id))
        return any("Claimed position" in entry.message_response.message_text for entry in messages)

    with running_server() as server:
        command = primitives(server, "-test.run=^TestDrain$", *LOOPBACK)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as test:
            (job,) = wait_for(lambda: server.jobs.GetJobs(job_api.GetJobsRequest()).job_info)
            assert has_claimed_something(job.job_id)
            server.jobs.Drain(job_api.DrainJobRequest(job_id=job.job_id))
            assert "--- PASS: TestDrain" in test.communicate()[0]
        ended = server.jobs.GetState(job_api.GetJobStateRequest(job_id=job.job_id))
        assert ended.state == job_api.JobState.DRAINED


@pytest.mark.parametrize("environment", [LOOPBACK, PROCESS], ids=["loopback", "process"])
def test_the_example(server, tmp_path, environment):
    examples.check_go(server.endpoint, tmp_path, *environment)


def test_go_groups_what_java_has_keyed(server, service):
    flags = [f"--endpoint={server.endpoint}", f"--expansion_service={service}", *LOOPBACK]
    output_of(go_program("./crosslanguage"), *flags)
