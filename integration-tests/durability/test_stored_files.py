import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.portability.api import beam_job_api_pb2 as api

from durability.samples import FORMATS
from durability.streams import Stream
from support import agents
from support.pipelines import pipeline
from support.server import BINARY, Server, wait_for


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def overwrite(path):
    path.write_bytes(b"x" * path.stat().st_size)


@pytest.mark.parametrize(
    ("name", "damage", "reason"),
    [
        ("job", flip_last_byte, "job is damaged: it fails its checksum"),
        ("checkpoint", flip_last_byte, "checkpoint is damaged: it fails its checksum"),
        ("checkpoint", overwrite, "checkpoint is damaged: it is not a file of Gantry's"),
        ("segment-*", overwrite, r"segment-\d+ is damaged: a block fails its checksum"),
        ("segment-*", lambda path: path.write_bytes(b""), "is damaged: it is too short"),
        ("checkpoint", Path.unlink, "its checkpoint is missing"),
        ("segment-*", Path.unlink, "is damaged: No such file"),
    ],
)
def test_damage_fails_the_job_by_name_and_deletes_nothing(server, tmp_path, name, damage, reason):
    stream = Stream(tmp_path, *server.process_flags()).goes_on()
    server.stop()
    for path in server.data_dir.glob(f"gantry-jobs/*/{name}"):
        damage(path)
    server.start()
    with pytest.raises(RuntimeError, match=reason):
        stream.result.wait_until_finish()
    assert server.files(f"gantry-snapshots/{stream.id}")


def test_a_folder_of_a_later_release_or_of_a_running_server_is_left_alone(server, tmp_path):
    def refusal():
        command = [BINARY, "serve", "--job-port=0", f"--data-dir={server.data_dir}"]
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stderr

    stream = Stream(tmp_path, *server.process_flags()).goes_on()
    assert "another server has it" in refusal()
    server.stop(signal.SIGKILL)
    (record,) = server.data_dir.glob("gantry-jobs/*/job")
    original = record.read_bytes()
    record.write_bytes(original[:7] + b"\x09" + original[8:])
    assert "format version 9, which needs a later release" in refusal()
    record.write_bytes(original)
    server.start()
    stream.goes_on().drain_and_check()


def test_a_full_disk_fails_the_job_that_filled_it_and_no_other():
    """Mounting the small file system needs root."""

    def shuffle(megabytes):
        with pipeline(*server.process_flags()) as p:
            noise = beam.Map(lambda key: (key, __import__("os").urandom(1 << 20)))
            p | beam.Create(range(megabytes)) | noise | beam.GroupByKey() | beam.Map(len)

    folder = Path(tempfile.mkdtemp())
    (folder / "data").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder / "data"], check=True)
    server = Server("--memory=4MiB", folder=folder)
    try:
        with pytest.raises(RuntimeError, match="data folder: No space left on device"):
            shuffle(60)
        shuffle(2)
    finally:
        server.stop()
        subprocess.run(["umount", folder / "data"], check=True)
        shutil.rmtree(folder)


@pytest.mark.parametrize("sample", sorted(FORMATS.iterdir()), ids=lambda path: path.name)
def test_a_data_folder_of_each_format_opens_whole(tmp_path, sample):
    shutil.copytree(sample, tmp_path / "data")
    (snapshot,) = (sample / "gantry-snapshots").iterdir()
    # The sample's job waits for a pool that serves its image.
    server = Server(*agents.FLAGS, "--allow-processes", folder=tmp_path)
    try:
        expected = [("ended", api.JobState.DONE), ("stream", api.JobState.RUNNING)]
        jobs = server.jobs
        wait_for(
            lambda: (
                sorted((j.job_name, j.state) for j in jobs.GetJobs(api.GetJobsRequest()).job_info)
                == expected
            )
        )
        for name, origin in [
            ("update", "--update"),
            ("copy", f"--create_from_snapshot={snapshot.name}"),
        ]:
            (tmp_path / name).mkdir()
            # Its DoFn fails unless each key goes on just where the stored state says.
            Stream(tmp_path / name, *server.process_flags(), origin).goes_on().result.cancel()
            assert not (tmp_path / name / "0").exists()
    finally:
        server.stop()
