"""Takes less time over each element."""

from typing import Any

from apache_beam.runners.worker import bundle_processor

# Output is copied several times on its way out, which is far cheaper while it fits in CPU cache.
_FLUSH_BYTES = 1 << 20


def install() -> None:
    bundle_processor.DataOutputOperation.process = _write_output


def _write_output(sink: Any, element: Any) -> None:
    stream = sink.output_stream
    sink.windowed_coder_impl.encode_to_stream(element, stream, True)
    if stream.size() > _FLUSH_BYTES:
        stream.flush()
