"""Jobs whose DoFns travel by value, for workers that cannot import the tests."""

import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import apache_beam as beam
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.metrics import Metrics
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import userstate

import support.pipelines
from support.pipelines import Count, metric, pipeline

for module in (sys.modules[__name__], support.pipelines):
    cloudpickle.register_pickle_by_value(module)

LICENSE = Path(__file__).parents[2] / "LICENSE"
LICENSE_WORDS = Counter(re.findall(r"[\w']+", LICENSE.read_text()))


def docker_flags(endpoint, image=None):
    """With no image, the SDK asks for its default one."""
    return [
        "--runner=gantry_beam.GantryRunner",
        f"--job_endpoint={endpoint}",
        "--environment_type=DOCKER",
        "--experiments=disable_logging_submission_environment",
        *([f"--environment_config={image}"] if image else []),
    ]


def check_wordcount(folder, *flags):
    """Runs Beam's example on a file in ``folder``, which the workers must be able to reach."""
    (folder / "input.txt").write_text(LICENSE.read_text())
    files = [f"--input={folder}/input.txt", f"--output={folder}/counts"]
    subprocess.run(
        [sys.executable, "-m", "apache_beam.examples.wordcount", *files, *flags], check=True
    )
    assert written_counts(folder) == license_counts()


def license_counts(counts=LICENSE_WORDS):
    return sorted(f"{word}: {count}" for word, count in counts.items())


def written_counts(folder):
    shards = folder.glob("counts*")
    return sorted(line for shard in shards for line in shard.read_text().splitlines())


def check_packages(edition, *flags):
    """Runs a job on ``packages.all_three_kinds``. Returns its result."""
    with pipeline(*flags) as p:
        names = (
            p
            | beam.Create(["required", "extra", "project"])
            | beam.Map(lambda name: __import__(name).NAME)
        )
        assert_that(names, equal_to(["required", "extra", f"project {edition}"]))
    return p.result


def messages(server, result):
    request = beam_job_api_pb2.JobMessagesRequest(job_id=result.job_id())
    return "\n".join(e.message_response.message_text for e in server.jobs.GetMessageStream(request))


class _CheckSequence(beam.DoFn):
    LAST = userstate.ReadModifyWriteStateSpec("last", beam.coders.VarIntCoder())

    def __init__(self, seconds):
        self.seconds = seconds

    def process(self, pair, last=beam.DoFn.StateParam(LAST)):
        time.sleep(self.seconds)
        if last.read() == (pair[1] - 40 if pair[1] >= 40 else None):
            Metrics.counter("test", "in sequence").inc()
        last.write(pair[1])
        Metrics.counter("by worker", f"{socket.gethostname()} {os.getpid()}").inc()


class SequenceJob:
    """A stateful stream in which a lost or repeated element, or stale state, breaks a sequence."""

    def __init__(self, *flags, seconds_per_element=0.01):
        p = pipeline(*flags, "--streaming")
        (
            p
            | Count(8)
            | beam.WithKeys(lambda number: number % 40)
            | beam.ParDo(_CheckSequence(seconds_per_element))
        )
        self.result = p.run()

    def done_by_worker(self):
        assert self.result.state == "RUNNING", self.result.wait_until_finish()
        counters = self.result.metrics().query()["counters"]
        return {
            c.key.metric.name: c.committed
            for c in counters
            if c.key.metric.namespace == "by worker" and c.committed
        }

    def active_workers(self):
        before = self.done_by_worker()
        time.sleep(2)
        return [name for name, count in self.done_by_worker().items() if count != before.get(name)]

    def drain_and_check(self):
        self.result.drain()
        assert self.result.wait_until_finish() == "DRAINED"
        read = metric(self.result, "counters", "read").committed
        assert metric(self.result, "counters", "in sequence").committed == read > 0
