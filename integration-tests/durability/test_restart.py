import os
import signal
import subprocess
import sys
import time

import apache_beam as beam
import pytest
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.testing.util import assert_that, equal_to

from durability.streams import Stream
from support import jobs, packages
from support.pipelines import Count, metric, pipeline
from support.server import running_server, wait_for


def state_of(server, job_id):
    state = server.jobs.GetState(api.GetJobStateRequest(job_id=job_id)).state
    return api.JobState.Enum.Name(state)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_stream_goes_on_under_its_id_with_its_state_and_metrics(server, tmp_path, how):
    stream = Stream(tmp_path, *server.process_flags()).goes_on()
    for _ in range(2):
        server.restart(how)
        stream.goes_on()
    count = stream.drain_and_check()
    counted = [metric(stream.result, "counters", name).committed for name in ("read", "recorded")]
    assert counted == [count, count]
    assert server.files("gantry-jobs") == []


def test_a_batch_job_keeps_its_finished_stages_and_its_artifacts(server, tmp_path):
    def first(number):
        with (tmp_path / "first").open("a") as log:
            print(number, file=log)
        return number % 2, number

    def second(group):
        (tmp_path / "reached").touch()
        while not (tmp_path / "restarted").exists():
            time.sleep(0.05)
        return __import__("extra").NAME, sum(group[1])

    flags = packages.all_three_kinds(tmp_path, "1")
    p = pipeline(*server.process_flags(), *flags)
    sums = p | beam.Create(range(10)) | beam.Map(first) | beam.GroupByKey() | beam.Map(second)
    assert_that(sums, equal_to([("extra", 20), ("extra", 25)]))
    result = p.run()
    wait_for((tmp_path / "reached").exists, seconds=120)
    server.restart()
    (tmp_path / "restarted").touch()
    assert result.wait_until_finish() == "DONE"
    assert sorted((tmp_path / "first").read_text().split()) == list("0123456789")


def test_a_bundle_is_finalized_only_once_no_restart_can_repeat_it(server, tmp_path):
    class Acknowledge(beam.DoFn):
        def process(self, number, finalizer=beam.DoFn.BundleFinalizerParam):
            path = tmp_path / f"acknowledged-{number}"
            if path.exists():
                (tmp_path / "read again").touch()
            finalizer.register(path.touch)

    p = pipeline(*server.process_flags(), "--streaming")
    p | Count(8) | beam.ParDo(Acknowledge())
    result = p.run()
    for _ in range(4):
        before = len(os.listdir(tmp_path))
        wait_for(lambda before=before: len(os.listdir(tmp_path)) > before + 50)
        server.restart()
    result.cancel()
    assert not (tmp_path / "read again").exists()


def test_a_drain_goes_on(server, tmp_path):
    def wait_at_the_end(_):
        while not (tmp_path / "restarted").exists():
            (tmp_path / "draining").touch()
            time.sleep(0.05)

    p = pipeline(*server.process_flags(), "--streaming", "--allow_unsafe_triggers")
    p | Count(8) | beam.WithKeys(0) | beam.CombinePerKey(sum) | beam.Map(wait_at_the_end)
    result = p.run()
    wait_for(lambda: result.metrics().query()["counters"])
    result.drain()
    wait_for((tmp_path / "draining").exists)
    server.restart()
    (tmp_path / "restarted").touch()
    assert result.wait_until_finish() == "DRAINED"


def test_history_outlives_the_server_up_to_its_limit():
    with running_server("--history=2") as server:
        results = []
        for name in ("a", "b", "c"):
            p = pipeline(
                *server.process_flags(), "--environment_type=LOOPBACK", f"--job_name={name}"
            )
            p | beam.Create([name]) | beam.Map(lambda name: 1 / (name != "c"))
            results.append(p.run())
            wait_for(lambda: results[-1].state in ("DONE", "FAILED"))
        server.restart()
        listed = server.jobs.GetJobs(api.GetJobsRequest()).job_info
        assert [(job.job_name, job.state) for job in listed] == [
            ("b", api.JobState.DONE),
            ("c", api.JobState.FAILED),
        ]
        assert "ZeroDivisionError" in jobs.messages(server, results[2])
        assert len(server.files("gantry-history")) == 4


def test_a_job_whose_loopback_client_is_gone_fails_with_that_reason(server):
    script = (
        "import sys, apache_beam as beam; from support.pipelines import *;"
        "p = pipeline(*sys.argv[1:]); p | Count(8); p.run().wait_until_finish()"
    )
    flags = [*server.loopback_flags(), "--streaming"]
    with subprocess.Popen([sys.executable, "-c", script, *flags]) as client:
        (job,) = wait_for(lambda: server.jobs.GetJobs(api.GetJobsRequest()).job_info)
        client.kill()
    server.restart()
    entries = server.jobs.GetMessageStream(api.JobMessagesRequest(job_id=job.job_id))
    assert "(LOOPBACK), which is gone" in "".join(e.message_response.message_text for e in entries)
    assert state_of(server, job.job_id) == "FAILED"
