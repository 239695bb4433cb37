"""Reads and writes a bundle's state together, where Beam's handler waits for each key's."""

import collections
import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import objsize
from apache_beam.coders import coder_impl
from apache_beam.portability.api import beam_fn_api_pb2 as api
from apache_beam.runners.worker import sdk_worker, statecache

# Gantry reads an append to this key as a series of length-prefixed state requests.
_BATCH_KEY = api.StateKey(runner=api.StateKey.Runner(key=b"gantry:writes:v1"))
_BATCH_BYTES = 1 << 20
# Followed by a bag's name, this key gives that bag for each key and window of the bundle.
_READ_AHEAD = b"gantry:reads:v1:"
# A bundle that misses the cache less often than this has most of its keys there.
_MISSES_BEFORE_READING_AHEAD = 3

_ATOMS = frozenset({bool, bytes, float, int, str, type(None)})


def install() -> None:
    statecache.get_deep_size = _weigh_all
    sdk_worker.GrpcStateHandler = _BatchingStateHandler


class _BatchingStateHandler(sdk_worker.GrpcStateHandler):
    @contextlib.contextmanager
    def process_instruction_id(self, bundle_id: str) -> Iterator[None]:
        with super().process_instruction_id(bundle_id):
            self._context.writes = coder_impl.create_OutputStream()
            self._context.bags, self._context.misses = {}, collections.Counter()
            yield
            self._flush()

    def get_raw(self, state_key: api.StateKey, continuation_token: bytes | None = None) -> Any:
        if state_key.HasField("bag_user_state") and not continuation_token:
            name = state_key.bag_user_state.user_state_id
            self._context.misses[name] += 1
            if self._context.misses[name] == _MISSES_BEFORE_READING_AHEAD:
                self._read_ahead(name)
            if (data := self._take_bag(state_key)) is not None:
                return data, None
        self._flush()
        return super().get_raw(state_key, continuation_token)

    def append_raw(self, state_key: api.StateKey, data: bytes) -> Any:
        append = api.StateAppendRequest(data=data)
        return self._write(api.StateRequest(state_key=state_key, append=append))

    def clear(self, state_key: api.StateKey) -> Any:
        return self._write(api.StateRequest(state_key=state_key, clear=api.StateClearRequest()))

    def _read_ahead(self, name: str) -> None:
        key = api.StateKey(runner=api.StateKey.Runner(key=_READ_AHEAD + name.encode()))
        stream = coder_impl.create_InputStream(self.get_raw(key)[0])
        while stream.size():
            address = name, stream.read_all(True), stream.read_all(True)
            self._context.bags[address] = stream.read_all(True)

    def _take_bag(self, state_key: api.StateKey) -> Any:
        bag = state_key.bag_user_state
        return self._context.bags.pop((bag.user_state_id, bag.key, bag.window), None)

    def _write(self, request: api.StateRequest) -> Any:
        if self._context.bags:
            self._take_bag(request.state_key)
        self._context.writes.write(request.SerializeToString(), True)
        if self._context.writes.size() >= _BATCH_BYTES:
            self._flush()
        return sdk_worker._Future.done()

    def _flush(self) -> None:
        if self._context.writes.size():
            batch = api.StateAppendRequest(data=self._context.writes.get())
            self._context.writes = coder_impl.create_OutputStream()
            self._blocking_request(api.StateRequest(state_key=_BATCH_KEY, append=batch))


def _weigh_all(*values: Any) -> int:
    """Beam passes a cache entry, or each of the elements that it adds to one."""
    return _weigh(values[0] if len(values) == 1 else list(values))


def _weigh(value: Any) -> int:
    """Beam's own weigher lists every loaded module first, which costs more than the cache saves."""
    if type(value) is sdk_worker.GlobalCachingStateHandler.ContinuationIterable:
        value = value.head
    if type(value) is list:
        inner = [part for item in value if type(item) is tuple for part in item]
        if (_ATOMS | {tuple}).issuperset(map(type, value)) and _ATOMS.issuperset(map(type, inner)):
            return sum(map(sys.getsizeof, [value, *value, *inner]))
    # Beam's filter already stops at modules, classes and functions.
    size: int = objsize.get_deep_size(
        value,
        get_size_func=statecache._size_func,
        get_referents_func=statecache._get_referents_func,
        filter_func=statecache._filter_func,
        exclude_modules_globals=False,
    )
    return size
