"""A handle on a submitted job."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import grpc
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability import portable_runner
from apache_beam.runners.runner import PipelineState

from gantry_beam import progress
from gantry_beam.reconnect import PatientJobService


def _is_not_printed(entry: beam_job_api_pb2.JobMessagesResponse) -> bool:
    """Prints what a shared server's workers printed. Everything else is left for the log."""
    message = entry.message_response
    stream = {"stdout": sys.stdout, "stderr": sys.stderr}.get(message.message_id.partition("-")[0])
    if stream is not None:
        print(message.message_text, end="", file=stream, flush=True)
    return stream is None


def _read_to_the_end(
    states: Iterator[beam_job_api_pb2.JobStateEvent],
) -> Iterator[beam_job_api_pb2.JobStateEvent]:
    """Beam stops reading at the last state, and gRPC can deadlock on an open call at exit."""
    for event in states:
        if event.state in portable_runner.TERMINAL_STATES:
            with contextlib.suppress(grpc.RpcError):
                next(states, None)
        yield event


class GantryResult(portable_runner.PipelineResult):
    endpoint: str

    @classmethod
    def replacing(
        cls, result: portable_runner.PipelineResult, shared: PatientJobService | None
    ) -> GantryResult:
        job_id, messages, states = result._job_id, result._message_stream, result._state_stream
        if shared:
            for unread in (messages, states):
                if isinstance(unread, grpc.Call):
                    unread.cancel()
            messages, states = shared.messages(job_id), shared.states(job_id)
        cleanup = [result._cleanup] if result._cleanup_callbacks else ()
        jobs = shared or result._job_service
        messages, states = filter(_is_not_printed, messages), _read_to_the_end(states)
        return cls(jobs, job_id, messages, states, cleanup)

    def job_id(self) -> str:
        return str(self._job_id)

    def drain(self) -> None:
        """Stops the sources. The job ends as DRAINED once what they read has been processed."""
        self._job_service.Drain(beam_job_api_pb2.DrainJobRequest(job_id=self._job_id))

    def metrics(self) -> Any:
        # The base class keeps its first answer, however long the job runs on.
        self._metrics = None
        return super().metrics()

    def wait_until_finish(self, duration: float | None = None) -> Any:
        try:
            with progress.shown(self.endpoint, self._job_id):
                return super().wait_until_finish(duration)
        except KeyboardInterrupt:
            self.cancel()
            raise
        except RuntimeError:
            if self._state not in (PipelineState.DRAINED, PipelineState.UPDATED):
                raise
            return self._state
