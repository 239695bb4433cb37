"""The private server of this process, which lives exactly as long as the process does."""

import atexit
import importlib.metadata
import os
import socket
import subprocess
import sys
import threading

import grpc
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc

_CHANNEL_OPTIONS = [
    # gRPC's default for a Unix socket is its escaped path, which is not a valid authority.
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", -1),
]
_JobState = beam_job_api_pb2.JobState
_ENDED = (_JobState.DONE, _JobState.FAILED, _JobState.CANCELLED, _JobState.DRAINED)


def binary() -> str:
    """The ``gantry`` that was installed with this package, whatever is on PATH."""
    if override := os.environ.get("GANTRY_BINARY"):
        return override
    for file in importlib.metadata.files("gantry-beam") or ():
        if file.name == "gantry":
            return str(file.locate())
    raise RuntimeError("The gantry binary is missing; reinstall gantry-beam.")


class PrivateServer:
    def __init__(self) -> None:
        # The server stops when this socket closes, which even SIGKILL does.
        self._lifeline, theirs = socket.socketpair()
        with theirs:
            # In its own session, Ctrl-C interrupts only this process, which may carry on.
            self._process = subprocess.Popen(
                [binary(), "serve-private"], stdin=theirs.fileno(), start_new_session=True
            )
        with self._lifeline.makefile() as reply:
            endpoint = reply.readline().strip()
        if not endpoint:
            raise RuntimeError(
                f"Gantry's server exited with status {self._process.wait()}; "
                "its reason is on standard error."
            )
        self.endpoint = endpoint
        self.channel = grpc.insecure_channel(endpoint, _CHANNEL_OPTIONS)
        self.jobs = beam_job_api_pb2_grpc.JobServiceStub(self.channel)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait_for_jobs(self) -> None:
        for job in self.jobs.GetJobs(beam_job_api_pb2.GetJobsRequest()).job_info:
            if job.state not in _ENDED:
                print(f"Waiting for {job.job_id}. Ctrl-C cancels it.", file=sys.stderr)
                request = beam_job_api_pb2.JobMessagesRequest(job_id=job.job_id)
                for entry in self.jobs.GetMessageStream(request):
                    message = entry.message_response
                    if message.importance == beam_job_api_pb2.JobMessage.JOB_MESSAGE_ERROR:
                        print(message.message_text, file=sys.stderr)

    def disown(self) -> None:
        self._lifeline.close()

    def stop(self) -> None:
        self.disown()
        self._process.wait()


_lock = threading.Lock()
_server: PrivateServer | None = None


def private_server() -> PrivateServer:
    global _server
    with _lock:
        if _server is None or not _server.is_running():
            _server = PrivateServer()
        return _server


@atexit.register
def _stop_at_exit() -> None:
    if _server is None or not _server.is_running():
        return
    try:
        # A script that calls run() and never waits would lose its results. One that crashed, or
        # an interactive session, has set last_value or ps1.
        if not hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
            _server.wait_for_jobs()
    finally:
        _server.stop()


def _forget_in_child() -> None:
    """A forked child must neither keep its parent's server alive nor stop it."""
    global _lock, _server
    if _server is not None:
        _server.disown()
    _lock, _server = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_in_child)
