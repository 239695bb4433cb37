"""Remembers what Beam works out again for each transform, in the submitter and in workers."""

import functools
import types
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import core

_read_parameters, _parse_view = core.get_function_args_defaults, PipelineOptions.view_as


def install() -> None:
    core.get_function_args_defaults = _parameters
    PipelineOptions.view_as = _view_as


@functools.wraps(_read_parameters)
def _parameters(function: Any) -> Any:
    # Most calls are for the thirty methods that every DoFn inherits. Users' own may change.
    if type(function) is not types.MethodType or not _is_inherited(function.__func__):
        return _read_parameters(function)
    names, defaults = _method_parameters(function.__func__)
    return list(names), list(defaults)


def _is_inherited(function: Any) -> bool:
    return function is getattr(core.DoFn, getattr(function, "__name__", ""), None)


@functools.cache
def _method_parameters(function: Any) -> Any:
    return _read_parameters(types.MethodType(function, object()))


@functools.wraps(_parse_view)
def _view_as(options: Any, cls: Any) -> Any:
    if cls.__module__ != PipelineOptions.__module__:
        return _parse_view(options, cls)
    names = _option_names(cls)
    # Beam keeps the value that the first view parsed, so later ones parse the flags in vain.
    if not vars(names).keys() <= options._all_options.keys():
        return _parse_view(options, cls)
    view = object.__new__(cls)
    vars(view).update(
        _flags=options._flags, _visible_options=names, _all_options=options._all_options
    )
    return view


@functools.cache
def _option_names(cls: Any) -> Any:
    return cls([])._visible_options
