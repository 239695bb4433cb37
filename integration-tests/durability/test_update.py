import json

import apache_beam as beam
import pytest
from apache_beam.transforms import userstate

from durability.streams import Follow, Stream
from support.server import wait_for


def mapping(**names):
    return f"--transform_name_mapping={json.dumps(names)}"


class OtherCoder(beam.DoFn):
    LAST = userstate.ReadModifyWriteStateSpec("last", beam.coders.StrUtf8Coder())

    def process(self, pair, last=beam.DoFn.StateParam(LAST)):
        yield pair[1]


class NoTimer(beam.DoFn):
    def process(self, pair, last=beam.DoFn.StateParam(Follow.LAST)):
        yield pair[1]


def test_an_update_keeps_state_timers_and_positions_under_new_names(server, tmp_path):
    flags = [*server.process_flags(), "--update"]
    first = Stream(tmp_path, *server.process_flags()).goes_on()
    second = Stream(tmp_path, *flags, version="second").goes_on()
    assert first.result.wait_until_finish() == "UPDATED"
    third = Stream(tmp_path, *flags, mapping(Follow="Track"), version="third", name="Track")
    server.restart()
    third.goes_on()
    assert (second.result.state, set(third.versions())) == ("UPDATED", {"first", "second", "third"})
    third.drain_and_check()
    assert server.files("gantry-jobs") == []


def test_an_incompatible_update_is_refused_by_name_and_the_old_job_goes_on(server, tmp_path):
    stream = Stream(tmp_path, *server.process_flags()).goes_on()
    for change, reason in [
        ({"name": "Track"}, "'Follow' has data, but the pipeline no longer has it"),
        ({"follow": OtherCoder()}, "'Follow' cannot keep its data: the coder of its state 'last'"),
        ({"follow": NoTimer()}, "'Follow' cannot keep its data: its timer 'ts-release' is gone"),
    ]:
        with pytest.raises(ValueError, match=reason):
            Stream(tmp_path, *server.process_flags(), "--update", **change)
    stream.goes_on().drain_and_check()
    with pytest.raises(ValueError, match="one running job with the --job_name 'stream'"):
        Stream(tmp_path, *server.process_flags(), "--update")
    assert server.files("gantry-jobs") == []


def test_a_snapshot_starts_any_number_of_jobs_until_it_is_deleted(server, tmp_path):
    original = Stream(tmp_path, *server.process_flags()).goes_on()
    snapshot = server.command("snapshot", original.id).stdout.strip()
    original.goes_on().result.cancel()
    server.restart()
    flags = [*server.process_flags(), f"--create_from_snapshot={snapshot}"]
    for version in ("second", "third"):
        copy = Stream(tmp_path, *flags, version=version).goes_on()
        assert (copy.versions()[0], copy.versions()[-1]) == ("first", version)
        copy.result.cancel()
    assert server.command("snapshot").stdout.startswith(f"{snapshot}\t20")
    assert server.command("snapshot", "--delete", snapshot).returncode == 0
    assert server.files("gantry-snapshots") == []
    for name in (snapshot, "../gantry-jobs"):
        assert "there is no snapshot" in server.command("snapshot", "--delete", name).stderr
    with pytest.raises(ValueError, match="there is no snapshot"):
        Stream(tmp_path, *flags)


def test_fixed_code_starts_from_where_user_code_failed_the_job(server, tmp_path):
    broken = Stream(tmp_path, *server.process_flags(), follow=Follow(poison=555))
    with pytest.raises(RuntimeError, match=f"(?s)cannot stand 555.*snapshot={broken.id}"):
        broken.result.wait_until_finish()
    server.restart()
    flags = [*server.process_flags(), f"--create_from_snapshot={broken.id}"]
    fixed = Stream(tmp_path, *flags, version="fixed")
    wait_for(lambda: len(fixed.versions()) > 8)
    assert fixed.versions()[0] == "first"
    fixed.drain_and_check()
