"""Shortcuts for timestamps of whole microseconds, which Beam treats like those of any precision."""

from typing import Any

from apache_beam.utils.timestamp import Timestamp

_DIGITS = 6
_MICROS_A_SECOND = 10**_DIGITS
_general_init, _general_micros = Timestamp.__init__, Timestamp.micros.fget


def install() -> None:
    Timestamp.__init__ = _init
    Timestamp.micros = property(_micros)


def _init(
    timestamp: Any,
    seconds: Any = 0,
    subseconds: Any = 0,
    precision: Any = _DIGITS,
    *,
    micros: Any = None,
) -> None:
    if type(seconds) is type(subseconds) is int and precision is _DIGITS and micros is None:
        timestamp._precision = _DIGITS
        timestamp._seconds = seconds + subseconds // _MICROS_A_SECOND
        timestamp._subseconds = subseconds % _MICROS_A_SECOND
    else:
        _general_init(timestamp, seconds, subseconds, precision, micros=micros)


def _micros(timestamp: Any) -> Any:
    if timestamp._precision == _DIGITS:
        return timestamp._seconds * _MICROS_A_SECOND + timestamp._subseconds
    return _general_micros(timestamp)
