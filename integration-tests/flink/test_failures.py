"""What a job on Flink comes to when something dies, and how it is stopped."""

import re
import signal
import time

import apache_beam as beam
import pytest
from containers.engine import docker
from observing.tools import ask, browser, finding, open_page, until
from playwright.sync_api import expect

from flink import images, pipelines, rest
from flink.pipelines import Folder, on_flink
from support import jobs
from support.server import wait_for

pytestmark = pytest.mark.timeout(400)
ENDLESS = 2**40


def state(server, job_id):
    return ask(server, "status", job_id)["job"]["state"]


def restarts(job_id):
    return len(rest.about(job_id, "exceptions")["exceptionHistory"]["entries"])


def completed_checkpoints(job_id):
    return rest.about(job_id, "checkpoints")["counts"]["completed"]


def held_join(server, folder):
    """Returns once both TaskManagers are in the middle of it."""
    result = pipelines.join(on_flink(endpoint=server.endpoint), folder, folder.hold).run()
    until(lambda: len(folder.hosts()) == 2)
    return result


def test_a_batch_job_is_exact_and_goes_on_without_a_killed_task_manager(cluster, server):
    folder = Folder(cluster)
    result = held_join(server, folder)
    cluster.compose("kill", "flink-taskmanager-2")
    try:
        # Flink 2 runs all stages at once, and so needs all its slots.
        if not images.VERSION.startswith("1."):
            cluster.compose("start", "flink-taskmanager-2")
        folder.release()
        assert result.wait_until_finish() == "DONE"
        assert folder.lines() == pipelines.JOINED
        assert restarts(result.job_id()) > 0
        assert "A task failed on Flink" in jobs.messages(server, result)
        pool = cluster.compose("ps", "--quiet", "flink-pool-2")
        until(lambda: "gantry_beam.worker" not in docker("top", pool))
    finally:
        cluster.compose("start", "flink-taskmanager-2")


def test_a_stream_is_exact_after_a_task_manager_is_killed(cluster, server):
    folder = Folder(cluster)

    def slowly(number):
        time.sleep(0 if (folder.path / "released").exists() else 0.02)
        return number

    given = on_flink("--streaming", "--checkpointing_interval=1000", endpoint=server.endpoint)
    result = pipelines.stream(given, folder, 1500, slowly).run()
    until(folder.lines)
    before = completed_checkpoints(result.job_id())
    until(lambda: completed_checkpoints(result.job_id()) > before)
    cluster.compose("kill", "flink-taskmanager-1")
    try:
        assert len(folder.lines()) < 15
        assert "restarting" in finding(server, result.job_id(), "flink")[0]["text"]
    finally:
        cluster.compose("start", "flink-taskmanager-1")
    folder.release()
    assert result.wait_until_finish() == "DONE"
    assert folder.lines() == pipelines.stream_result(1500)
    assert rest.about(result.job_id(), "checkpoints")["counts"]["restored"] > 0


def test_an_error_in_user_code_fails_the_job_with_its_traceback(server):
    with (
        pytest.raises(RuntimeError, match=r"ZeroDivisionError.*while running 'Invert'") as raised,
        on_flink("--parallelism=1", endpoint=server.endpoint) as p,
    ):
        p | beam.Create([0]) | "Invert" >> beam.Map(lambda number: 1 / number)
    assert "org.apache.flink" not in str(raised.value)
    assert restarts(ask(server, "status")["job"]["id"]) >= 4


def test_a_worker_that_cannot_start_fails_the_job_with_its_output(server, tmp_path):
    (broken := tmp_path / "broken-1.0-py3-none-any.whl").write_text("not a wheel")
    with (
        pytest.raises(RuntimeError, match="packages cannot be installed"),
        on_flink("--parallelism=1", f"--extra_package={broken}", endpoint=server.endpoint) as p,
    ):
        p | beam.Impulse() | beam.Map(print)


def test_a_stream_is_seen_and_cancelled_and_goes_on_from_its_checkpoint(cluster, server):
    def start(folder, *more):
        given = ["--streaming", "--checkpointing_interval=1000", "--job_name=totals", *more]
        p = on_flink(*given, endpoint=server.endpoint)
        return pipelines.stream(p, folder, ENDLESS).run().job_id()

    first, second = Folder(cluster), Folder(cluster)
    job_id = start(first)
    queued = on_flink(endpoint=server.endpoint)
    queued | beam.Impulse()
    queued = queued.run().job_id()
    until(first.lines)
    before = completed_checkpoints(job_id)
    until(lambda: completed_checkpoints(job_id) > before + 1)
    assert "cannot drain" in server.command("drain", job_id).stderr
    assert "flink savepoint" in server.command("snapshot", job_id).stderr

    until(lambda: "slots to come free" in server.command("logs", queued).stdout)
    assert ask(server, "cancel", queued)["job"]["state"] == "CANCELLED"
    assert not rest.jobs_for(queued)

    with browser() as chromium, open_page(chromium) as page:
        page.goto(f"{server.dashboard}/#/{job_id}")
        link = page.get_by_role("link", name="Open in Flink")
        expect(link).to_have_attribute("href", re.compile(rest.about(job_id)["jid"]))
        expect(page.get_by_role("button", name="drain")).to_be_hidden()
        page.get_by_role("button", name="cancel").click()
        expect(page.locator("h1 .state")).to_have_text("CANCELLED")
    assert rest.about(job_id)["state"] == "CANCELED"

    rest.wait_for_free_slots()
    start(second, re.search(r"--savepoint_path=[^,]+", server.command("logs", job_id).stdout)[0])
    until(lambda: len(second.lines()) > 1)
    assert not (second.path / "out-0").exists()
    last = max(int(path.name[4:]) for path in second.path.glob("out-*"))
    assert set(pipelines.stream_result(last)) <= {*first.lines(), *second.lines()}


def test_a_restarted_server_follows_its_job_again(cluster, server):
    folder = Folder(cluster)
    job_id = held_join(server, folder).job_id()
    for how in (signal.SIGKILL, signal.SIGTERM):
        server.restart(how)
        until(lambda: state(server, job_id) == "RUNNING")
    server.stop()
    folder.release()
    until(lambda: rest.about(job_id)["state"] == "FINISHED")
    server.start()
    until(lambda: state(server, job_id) == "DONE")
    assert folder.lines() == pipelines.JOINED
    assert len(rest.jobs_for(job_id)) == 1
    assert [metric["value"] for metric in ask(server, "metrics", job_id)] == [50]


def test_a_job_is_submitted_after_a_restart_only_if_flink_cannot_have_it(cluster, server):
    for worker in server.workers():
        worker.kill()
    job_id = pipelines.join(on_flink(endpoint=server.endpoint), Folder(cluster)).run().job_id()
    handover = server.data_dir / "gantry-jobs" / job_id / "handover"
    # Beam's job server takes seconds to start.
    server.stop(signal.SIGKILL)
    assert not handover.exists()
    server.start()
    wait_for(handover.exists)
    # And it takes seconds to translate a pipeline.
    server.restart()
    until(lambda: state(server, job_id) == "FAILED")
    assert "has not submitted it again" in ask(server, "status", job_id)["error"]
    assert not rest.jobs_for(job_id)


def test_a_cluster_that_is_away_and_has_lost_the_job_is_reported_as_such(cluster, server):
    job_id = held_join(server, Folder(cluster)).job_id()
    cluster.compose("kill", "flink-jobmanager")
    try:
        assert "state is unknown" in finding(server, job_id, "flink")[0]["text"]
        assert state(server, job_id) == "RUNNING"
    finally:
        cluster.compose("start", "flink-jobmanager")
    until(lambda: state(server, job_id) == "FAILED")
    assert "does not know the job" in ask(server, "status", job_id)["error"]
    assert not rest.jobs_for(job_id)
