"""Runs the real ``gantry serve``."""

import contextlib
import os
import re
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
        self.flags, self.port = flags, 0
        self.start()

    def start(self):
        """Starts it again on the same folder and port, once it has ended."""
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [
                    BINARY,
                    "serve",
                    f"--job-port={self.port}",
                    "--web-port=0",
                    f"--data-dir={self.data_dir}",
                    *self.flags,
                ],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        with self.process.stdout as output:
            greeting = output.readline()
        assert "--job_endpoint=" in greeting, self.log.read_text()
        self.port = int(greeting.rpartition(":")[2])
        self.endpoint = f"127.0.0.1:{self.port}"
        self.channel = grpc.insecure_channel(self.endpoint, [("grpc.use_local_subchannel_pool", 1)])
        self.jobs = beam_job_api_pb2_grpc.JobServiceStub(self.channel)

    @property
    def dashboard(self):
        return re.findall(r"dashboard is at (http://[\d.:]+)", self.log.read_text())[-1]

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

    def command(self, name, *arguments):
        """Runs a command of the binary that talks to this server."""
        command = [BINARY, name, f"--job-port={self.port}", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    def files(self, folder):
        return [path for path in (self.data_dir / folder).rglob("*") if path.is_file()]

    def stop(self, how=signal.SIGTERM):
        self.channel.close()
        self.process.send_signal(how)
        self.process.wait(30)

    def restart(self, how=signal.SIGKILL):
        self.stop(how)
        self.start()


@contextlib.contextmanager
def running_server(*flags):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(*flags, folder=folder)
        try:
            yield server
        finally:
            server.stop()
            assert "panicked" not in server.log.read_text(), server.log.read_text()


def wait_for(condition, seconds=60, pause=0.02):
    """Returns the first true result of ``condition``."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(pause)
    return result
