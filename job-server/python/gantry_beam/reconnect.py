"""Follows a job on a shared server through that server's restarts."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.portability.api import beam_job_api_pb2_grpc

_LOGGER = logging.getLogger(__name__)
_PAUSE = 0.1
_CHANNEL_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Or the channel would share a connection, and its long back-off, with others.
    ("grpc.use_local_subchannel_pool", 1),
]


class PatientJobService:
    """The Job API's calls on a running job. Each waits up to ``patience`` seconds for a server."""

    def __init__(self, endpoint: str, patience: float) -> None:
        channel = grpc.insecure_channel(endpoint, _CHANNEL_OPTIONS)
        self._jobs, self._patience = beam_job_api_pb2_grpc.JobServiceStub(channel), patience

    def __getattr__(self, method: str) -> Callable[[Any], Any]:
        return functools.partial(self._call, getattr(self._jobs, method))

    def _call(self, method: Callable[[Any], Any], request: Any) -> Any:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return method(request)
            except grpc.RpcError as error:
                if not _is_outage(error) or time.monotonic() > deadline:
                    raise
            time.sleep(_PAUSE)

    def states(self, job_id: str) -> Iterator[api.JobStateEvent]:
        return self._follow(self._jobs.GetStateStream, api.GetJobStateRequest(job_id=job_id))

    def messages(self, job_id: str) -> Iterator[api.JobMessagesResponse]:
        """A server replays its messages from the start. Those already seen are left out."""
        request, latest = api.JobMessagesRequest(job_id=job_id), ""

        def unseen(request: api.JobMessagesRequest) -> Iterator[api.JobMessagesResponse]:
            nonlocal latest
            seen_up_to = latest
            for entry in self._jobs.GetMessageStream(request):
                if not "" < entry.message_response.time <= seen_up_to:
                    latest = max(latest, entry.message_response.time)
                    yield entry

        return self._follow(unseen, request)

    def _follow(self, open_stream: Callable[[Any], Iterator[Any]], request: Any) -> Iterator[Any]:
        while True:
            try:
                yield from open_stream(request)
                return
            except grpc.RpcError as error:
                if not _is_outage(error):
                    raise
            _LOGGER.warning("The job's server has gone away. Waiting for it to come back.")
            self.GetState(api.GetJobStateRequest(job_id=request.job_id))


def _is_outage(error: grpc.RpcError) -> bool:
    return error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
