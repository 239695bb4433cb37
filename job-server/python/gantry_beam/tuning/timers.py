"""Leaves out a timer's setting when it repeats the one before, as most settings do."""

from typing import Any

from apache_beam.runners.worker import bundle_processor
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

# Keys of these types are equal only if their encodings are.
_EXACT_KEYS = (int, str, bytes)


def install() -> None:
    bundle_processor.FnApiUserStateContext = _Context


class _Timer(bundle_processor.OutputTimer):
    _last: Any = None

    def set(self, ts: Any, dynamic_timer_tag: str = "") -> None:
        # Other times may be equal and yet round to different microseconds.
        is_exact = type(ts) is int or type(ts) is Timestamp
        setting = (type(ts), ts, dynamic_timer_tag, self._paneinfo) if is_exact else None
        if setting is None or setting != self._last:
            super().set(ts, dynamic_timer_tag)
            self._last = setting

    def clear(self, dynamic_timer_tag: str = "") -> None:
        self._last = None
        super().clear(dynamic_timer_tag)


class _Context(bundle_processor.FnApiUserStateContext):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._timers: dict[Any, _Timer] = {}

    def get_timer(self, timer_spec: Any, key: Any, window: Any, timestamp: Any, pane: Any) -> Any:
        # A processing-time timer holds the watermark at each element's own timestamp.
        if timer_spec.time_domain != TimeDomain.WATERMARK:
            return super().get_timer(timer_spec, key, window, timestamp, pane)
        if type(key) not in _EXACT_KEYS:
            # It may encode like one of the others, as NumPy's integers do.
            self._timers.clear()
            return super().get_timer(timer_spec, key, window, timestamp, pane)
        timer = self._timers.get((timer_spec.name, key, window))
        if timer is None:
            timer = super().get_timer(timer_spec, key, window, timestamp, pane)
            timer.__class__ = _Timer
            self._timers[timer_spec.name, key, window] = timer
        timer._paneinfo = pane
        return timer

    def reset(self) -> None:
        super().reset()
        self._timers = {}
