"""Takes less time over each element."""

from __future__ import annotations

import operator
from typing import Any

from apache_beam.coders import coder_impl, coders
from apache_beam.runners.worker import bundle_processor

# Output is copied several times on its way out, which is far cheaper while it fits in CPU cache.
_FLUSH_BYTES = 1 << 20


def install() -> None:
    bundle_processor.DataOutputOperation.process = _write_output
    coders.StrUtf8Coder._create_impl = _text_coder


def _write_output(sink: Any, element: Any) -> None:
    stream = sink.output_stream
    sink.windowed_coder_impl.encode_to_stream(element, stream, True)
    if stream.size() > _FLUSH_BYTES:
        stream.flush()


def _text_coder(coder: Any) -> Any:
    if type(coder) is not coders.StrUtf8Coder:
        return coders.Coder._create_impl(coder)
    encode = operator.methodcaller("encode", "utf-8")
    return coder_impl.CallbackCoderImpl(encode, bytes.decode, coder.estimate_size)
