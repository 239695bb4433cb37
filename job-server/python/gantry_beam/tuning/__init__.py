"""Settings that make Beam's harness faster in a worker of ours. None changes a result."""

from __future__ import annotations

import gc
import sys
from typing import Any

import apache_beam
import objsize
from apache_beam.runners.worker import bundle_processor, sdk_worker, statecache

from gantry_beam.state import BatchingStateHandler

# Most of this reaches into the harness's internals, so it is left out on an untested release.
KNOWS_THIS_BEAM = apache_beam.__version__.startswith("2.77.")

# A bundle holds many short-lived objects at once. Python's default of 700 rescans them constantly.
_ALLOCATIONS_PER_COLLECTION = 50_000
# Output is copied several times on its way out, which is far cheaper while it fits in CPU cache.
_FLUSH_BYTES = 1 << 20
_ATOMS = frozenset({bool, bytes, float, int, str, type(None)})


def apply() -> None:
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
    if KNOWS_THIS_BEAM:
        bundle_processor.DataOutputOperation.process = _write_output
        statecache.get_deep_size = _weigh
        sdk_worker.GrpcStateHandler = BatchingStateHandler


def _write_output(sink: Any, element: Any) -> None:
    """Flushes sooner than Beam's own method, and with one Python call less for each element."""
    stream = sink.output_stream
    sink.windowed_coder_impl.encode_to_stream(element, stream, True)
    if stream.size() > _FLUSH_BYTES:
        stream.flush()


def _weigh(value: Any) -> int:
    """Beam's own weigher lists every loaded module first, which costs more than the cache saves."""
    if type(value) is list and _ATOMS.issuperset(map(type, value)):
        return sys.getsizeof(value) + sum(map(sys.getsizeof, value))
    # Beam's filter already stops at modules, classes and functions.
    size: int = objsize.get_deep_size(
        value,
        get_size_func=statecache._size_func,
        get_referents_func=statecache._get_referents_func,
        filter_func=statecache._filter_func,
        exclude_modules_globals=False,
    )
    return size
