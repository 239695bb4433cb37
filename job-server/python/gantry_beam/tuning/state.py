"""Sends a bundle's state writes together, where Beam's handler waits for each key's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from apache_beam.coders import coder_impl
from apache_beam.portability.api import beam_fn_api_pb2 as api
from apache_beam.runners.worker import sdk_worker

# Gantry reads an append to this key as a series of length-prefixed state requests.
_BATCH_KEY = api.StateKey(runner=api.StateKey.Runner(key=b"gantry:writes:v1"))
_BATCH_BYTES = 1 << 20


class BatchingStateHandler(sdk_worker.GrpcStateHandler):
    @contextlib.contextmanager
    def process_instruction_id(self, bundle_id: str) -> Iterator[None]:
        with super().process_instruction_id(bundle_id):
            self._context.writes = coder_impl.create_OutputStream()
            yield
            self._flush()

    def get_raw(self, state_key: api.StateKey, continuation_token: bytes | None = None) -> Any:
        self._flush()
        return super().get_raw(state_key, continuation_token)

    def append_raw(self, state_key: api.StateKey, data: bytes) -> Any:
        append = api.StateAppendRequest(data=data)
        return self._write(api.StateRequest(state_key=state_key, append=append))

    def clear(self, state_key: api.StateKey) -> Any:
        return self._write(api.StateRequest(state_key=state_key, clear=api.StateClearRequest()))

    def _write(self, request: api.StateRequest) -> Any:
        self._context.writes.write(request.SerializeToString(), True)
        if self._context.writes.size() >= _BATCH_BYTES:
            self._flush()
        return sdk_worker._Future.done()

    def _flush(self) -> None:
        if self._context.writes.size():
            batch = api.StateAppendRequest(data=self._context.writes.get())
            self._context.writes = coder_impl.create_OutputStream()
            self._blocking_request(api.StateRequest(state_key=_BATCH_KEY, append=batch))
