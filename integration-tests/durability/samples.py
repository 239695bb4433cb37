"""Writes a sample data folder, once for each new format version. The released ones never change.

`python -m durability.samples v2` leaves a running job, a snapshot of it and an ended job.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import apache_beam as beam

from durability.streams import Stream
from support import agents, jobs
from support.pipelines import pipeline

FORMATS = Path(__file__).with_name("formats")

if __name__ == "__main__":
    with agents.server_with_pools("--history=1") as server, tempfile.TemporaryDirectory() as name:
        flags = jobs.docker_flags(server.endpoint, "team/worker")
        with agents.pool(server):
            stream = Stream(Path(name), *flags).goes_on()
            server.command("snapshot", stream.id).check_returncode()
            stream.goes_on()
        # The job that is kept never runs, and pickles would hold this machine's paths.
        with mock.patch("apache_beam.internal.pickler.dumps", return_value=b""):
            Stream(Path(name), *flags, "--update")
        with pipeline(*flags, "--job_name=ended") as p:
            p | beam.Impulse()
        server.stop()
        unwanted = shutil.ignore_patterns("gantry-scratch", "gantry.lock")
        shutil.copytree(server.data_dir, FORMATS / sys.argv[1], ignore=unwanted)
