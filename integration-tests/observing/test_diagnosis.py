"""``gantry status`` names the transform at fault."""

import pytest
from apache_beam.transforms.environments import ExternalEnvironment

from observing import pipelines
from observing.tools import ask, finding, until
from support import protos
from support.pool import idle_pool


def problems(finished):
    return [line for line in finished.stdout.splitlines() if line.startswith("Problem:")]


def test_a_stuck_dofn_is_named_among_those_fused_with_it(server, tmp_path):
    result = pipelines.stuck(pipelines.in_process(server), tmp_path / "release")
    job = result.job_id()
    until(lambda: finding(server, job, "stuck")[0]["transform"] == "Call service")
    finished = server.command("status", job)
    assert finished.returncode == 4
    assert "'Call service' has made no progress for" in problems(finished)[0]

    (worker,) = ask(server, "workers", job, "--stacks")
    assert worker["language"] == "Python" and "in wait_for_file" in worker["stacks"]

    (tmp_path / "release").touch()
    assert result.wait_until_finish() == "DONE"
    finished = server.command("status", job)
    assert finished.returncode == 0 and not problems(finished)
    assert "'Call service'" in finding(server, job, "time")[0]["text"]


def test_hot_keys_are_named_with_their_transforms(server):
    result = pipelines.hot_keys(pipelines.in_test(server))
    result.wait_until_finish()
    stages = ask(server, "status", result.job_id())["execution"]["stages"]
    assert {stage["name"]: stage["hot_key"] for stage in stages if stage["hot_key"]} == {
        "Count visits": {"key": '"whale"', "share": pytest.approx(0.75, abs=0.02)},
        "Group visits": {"key": '(7, "whale")', "share": pytest.approx(0.75, abs=0.02)},
    }
    count, group = sorted(problems(server.command("status", result.job_id())))
    assert "'Count visits' has a hot key: \"whale\"" in count and "'Group visits'" in group


def test_a_hot_key_that_holds_a_stream_up_is_named_while_it_runs(server):
    job = pipelines.hot_stream(pipelines.in_test(server, "--streaming")).job_id()
    expected = "Problem: 'Count visits' has a hot key: \"whale\" has"
    assert until(lambda: expected in server.command("status", job).stdout)


def test_a_source_that_never_advances_its_watermark_is_named(server):
    result = pipelines.frozen_source(pipelines.in_test(server, "--streaming"))
    job = result.job_id()

    def only_it_is_blamed():
        return [one["transform"] for one in finding(server, job, "watermark")] == ["Read orders"]

    until(only_it_is_blamed)
    until(lambda: "watermark of 'Read orders' has not" in server.command("status", job).stdout)
    stages = ask(server, "status", job)["execution"]["stages"]
    holds = {stage["name"]: stage["hold"] for stage in stages}
    assert holds["Read orders"]["cause"] == "source" and holds["Join"]["cause"] == "upstream"


def test_a_timer_a_side_input_and_missing_workers_are_named(server):
    held = pipelines.held_back(pipelines.in_test(server, "--streaming")).job_id()
    with idle_pool() as pool:
        proto = protos.small_proto(ExternalEnvironment(pool.address))
        unserved = protos.run(server, protos.prepare(server, proto, num_workers=1))
        assert "worker is connected" in finding(server, unserved, "no_workers")[0]["text"]
        server.command("cancel", unserved)

    def is_blamed(transform, cause):
        found = finding(server, held, "watermark")
        return any(one["transform"] == transform and cause in one["text"] for one in found)

    until(lambda: is_blamed("Remind", "a timer that has not fired"))
    until(lambda: is_blamed("Convert", "waits for a side input"))


def test_a_straggler_is_named(server, tmp_path):
    result = pipelines.straggler(pipelines.in_test(server, "--streaming"), tmp_path / "release")
    try:
        until(lambda: finding(server, result.job_id(), "straggler")[0]["transform"] == "Expand")
    finally:
        (tmp_path / "release").touch()
    result.wait_until_finish()
