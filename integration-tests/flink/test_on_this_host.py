"""A cluster as Flink's download starts it: on loopback, with its default settings and no pool."""

import os
import sys

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to
from sdks.services import running

from flink import images, rest, stock
from flink.pipelines import on_flink
from support import jobs
from support.server import BINARY, running_server

pytestmark = pytest.mark.timeout(400)
MASTER = "127.0.0.1:8181"
JARS = f"--flink-jars={images.JARS}"


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    def start(script):
        settings = ["-D", "rest.port=8181", "-D", "taskmanager.numberOfTaskSlots=2"]
        program, folder = images.PARTS / "flink" / "bin" / script, str(tmp_path_factory.mktemp("f"))
        variables = os.environ | {"FLINK_LOG_DIR": folder, "FLINK_PID_DIR": folder}
        variables["JAVA_HOME"] = str(images.JDK)
        return running([program, "start-foreground", *settings], env=variables)

    with start("jobmanager.sh"), start("taskmanager.sh"):
        rest.wait_for_free_slots(MASTER)
        yield f"--flink-master={MASTER}"


def squares(server, *flags):
    rest.wait_for_free_slots(MASTER)
    with on_flink(*flags, endpoint=server.endpoint) as p:
        assert_that(p | beam.Create(range(3)) | beam.Map(lambda n: n * n), equal_to([0, 1, 4]))
    return jobs.messages(server, p.result)


def test_each_missing_part_is_named_until_the_job_runs(master):
    with running_server(master, JARS) as server:
        with pytest.raises(ValueError, match="execution.checkpointing.dir"):
            squares(server, "--streaming")
        with pytest.raises(RuntimeError, match="Run `gantry flink-pool`"):
            squares(server)
        with running([BINARY, "flink-pool", f"--python={sys.executable}"], 50000):
            messages = squares(server)
        assert "with parallelism 2" in messages and "restart-strategy.type" in messages


def test_loopback_works_through_beams_stock_job_server(master, tmp_path):
    with (
        running(stock.command(8199, tmp_path), 8199),
        running_server(master, "--flink-job-endpoint=127.0.0.1:8199") as server,
    ):
        assert "The job is on Flink" in squares(server, "--environment_type=LOOPBACK")
