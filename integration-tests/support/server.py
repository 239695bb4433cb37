"""Runs the real ``gantry serve``."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import psutil
from apache_beam.portability.api import beam_job_api_pb2_grpc

BINARY = os.environ.get("GANTRY_BINARY") or str(Path(sys.executable).with_name("gantry"))


class Server:
    def __init__(self, *flags, folder):
        self.data_dir = Path(folder, "data")
        self.log = Path(folder, "server.log")
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [BINARY, "serve", "--job-port=0", f"--data-dir={self.data_dir}", *flags],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        with self.process.stdout as output:
            greeting = output.readline()
        assert "--job_endpoint=" in greeting, self.log.read_text()
        self.endpoint = f"127.0.0.1:{greeting.rpartition(':')[2].strip()}"
        self.channel = grpc.insecure_channel(self.endpoint)
        self.jobs = beam_job_api_pb2_grpc.JobServiceStub(self.channel)

    def loopback_flags(self):
        return [
            "--runner=PortableRunner",
            f"--job_endpoint={self.endpoint}",
            "--environment_type=LOOPBACK",
        ]

    def process_flags(self):
        return ["--runner=gantry_beam.GantryRunner", f"--job_endpoint={self.endpoint}"]

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def stop(self):
        self.channel.close()
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(30)


@contextlib.contextmanager
def running_server(*flags):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(*flags, folder=folder)
        try:
            yield server
        finally:
            server.stop()
            assert "panicked" not in server.log.read_text(), server.log.read_text()


def wait_for(condition, seconds=60):
    """Returns the first true result of ``condition``."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.02)
    return result
