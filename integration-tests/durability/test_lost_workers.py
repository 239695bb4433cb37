import os
import sys
import time

import apache_beam as beam
import pytest

from durability.streams import Stream
from support import agents, jobs
from support.pipelines import pipeline
from support.server import running_server, wait_for


def test_a_stream_rides_out_workers_that_cannot_start_and_reports_the_stall(server, tmp_path):
    script, outage = tmp_path / "worker", tmp_path / "outage"
    script.write_text(
        f"#!/bin/sh\n[ -e {outage} ] && echo >> {outage} && exit 3\n"
        f'exec {sys.executable} -m gantry_beam.worker "$@"\n'
    )
    script.chmod(0o755)
    process = ["--environment_type=PROCESS", f'--environment_config={{"command": "{script}"}}']
    stream = Stream(tmp_path, *server.process_flags(), *process, "--max_num_workers=1").goes_on()
    outage.touch()
    for worker in server.workers():
        worker.kill()
    wait_for(lambda: len(outage.read_text()) >= 5)
    outage.unlink()
    stream.goes_on().drain_and_check()
    assert "The job is stalled: it has lost 5 workers in a row" in stream.messages(server)


def test_a_hung_worker_is_replaced(tmp_path):
    with running_server("--workers=1", "--worker-hang-timeout=3") as server:
        stream = Stream(tmp_path, *server.process_flags()).goes_on()
        server.workers()[0].suspend()
        stream.goes_on().drain_and_check()
        assert "did not answer for 3s" in stream.messages(server)


@pytest.mark.parametrize("preemptible", [True, False])
def test_only_a_preemptible_workers_loss_costs_no_attempt(tmp_path, preemptible):
    def die_five_times(_):
        if len(os.listdir(tmp_path)) < 5:
            (tmp_path / str(os.getpid())).touch()
            os._exit(1)

    flags = ["--preemptible"] * preemptible
    with agents.server_with_pools() as server, agents.pool(server, *flags):
        p = pipeline(*jobs.docker_flags(server.endpoint, "team/worker"))
        p | beam.Impulse() | beam.Map(die_five_times)
        result = p.run()
        wait_for(lambda: result.state in ("DONE", "FAILED"))
        assert (result.state, len(os.listdir(tmp_path))) == (("FAILED", 4), ("DONE", 5))[
            preemptible
        ]


def test_a_cost_optimized_job_waits_for_idle_capacity_and_gives_way(tmp_path):
    def occupy(_):
        while not (tmp_path / "free").exists():
            time.sleep(0.05)

    def urgent_job():
        (tmp_path / "free").unlink(missing_ok=True)
        p = pipeline(*server.process_flags())
        p | beam.Impulse() | beam.Map(occupy)
        return p.run()

    def finish(result):
        (tmp_path / "free").touch()
        result.wait_until_finish()

    with running_server("--workers=1") as server:
        urgent = urgent_job()
        cheap = Stream(tmp_path, *server.process_flags(), "--flexrs_goal=COST_OPTIMIZED")
        time.sleep(3)
        assert (len(server.workers()), cheap.versions()) == (1, [])
        finish(urgent)
        cheap.goes_on()
        (worker,) = server.workers()
        urgent = urgent_job()
        wait_for(lambda: not worker.is_running())
        finish(urgent)
        cheap.goes_on().drain_and_check()
