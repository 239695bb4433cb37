"""Does the work on windows once for each stretch of time, where Beam does it for each element."""

import math
from typing import Any

from apache_beam.portability import common_urns
from apache_beam.runners import common
from apache_beam.runners.worker import bundle_processor, operation_specs, operations
from apache_beam.transforms import core, window
from apache_beam.utils import windowed_value
from apache_beam.utils.timestamp import Timestamp

_MOST_REMEMBERED = 10_000
_ALL_OF_TIME = 1 << 70


def install() -> None:
    creators = bundle_processor.BeamTransformFactory._known_urns
    assign = common_urns.primitives.ASSIGN_WINDOWS.urn
    creators[assign] = (_create_assignment, creators[assign][1])
    precombine = common_urns.combine_components.COMBINE_PER_KEY_PRECOMBINE.urn
    creators[precombine] = (_create_precombine, creators[precombine][1])


def _stretches(function: Any) -> tuple[int, int] | None:
    """The offset and length, in microseconds, of the stretches whose elements share all windows."""
    if type(function) is window.GlobalWindows:
        return -_ALL_OF_TIME // 2, _ALL_OF_TIME
    if type(function) is window.FixedWindows:
        return function.offset.micros, function.size.micros
    if type(function) is window.SlidingWindows:
        return function.offset.micros, math.gcd(function.size.micros, function.period.micros)
    return (0, 1) if type(function) is window.Sessions else None


def _create_assignment(
    factory: Any, transform_id: str, transform: Any, strategy: Any, consumers: Any
) -> Any:
    function = core.Windowing.from_runner_api(strategy, factory.context).windowfn
    if not (stretches := _stretches(function)):
        return bundle_processor.create_assign_windows(
            factory, transform_id, transform, strategy, consumers
        )
    operation = _Assignment(
        common.NameContext(transform.unique_name, transform_id),
        operation_specs.WorkerFlatten(None, [factory.get_only_output_coder(transform)]),
        factory.counter_factory,
        factory.state_sampler,
    )
    operation.function, (operation.offset, operation.length) = function, stretches
    operation.by_stretch = {}
    return factory.augment_oldstyle_op(operation, transform.unique_name, consumers)


class _Assignment(operations.Operation):
    def process(self, element: Any) -> None:
        micros = element.timestamp_micros
        stretch = (micros - self.offset) // self.length
        windows = self.by_stretch.get(stretch)
        if windows is None:
            if len(self.by_stretch) >= _MOST_REMEMBERED:
                self.by_stretch.clear()
            context = window.WindowFn.AssignContext(Timestamp(0, micros))
            windows = self.by_stretch[stretch] = tuple(self.function.assign(context))
        for _ in element.windows:
            self.output(windowed_value.create(element.value, micros, windows))


def _create_precombine(
    factory: Any, transform_id: str, transform: Any, payload: Any, consumers: Any
) -> Any:
    usual = bundle_processor.create_combine_per_key_precombine(
        factory, transform_id, transform, payload, consumers
    )
    windowing = factory.get_input_windowing(transform)
    if usual.is_default_windowing or usual.timestamp_combiner or not _stretches(windowing.windowfn):
        return usual
    operation = _SharedPrecombine(
        usual.name_context, usual.spec, factory.counter_factory, factory.state_sampler, windowing
    )
    operation.forget_windows()
    return factory.augment_oldstyle_op(operation, transform.unique_name, consumers)


class _WindowSet:
    """Stands for some windows in a key, and is hashed by its address, which is much quicker."""

    def __init__(self, windows: Any) -> None:
        self.windows = windows
        self.end = min(each.max_timestamp() for each in windows).micros


class _SharedPrecombine(operations.PGBKCVOperation):
    """Adds an element once for all its windows. The runner copies the accumulator to each."""

    def forget_windows(self) -> None:
        self.by_address: dict[int, _WindowSet] = {}
        self.by_value: dict[Any, _WindowSet] = {}

    def process(self, element: Any) -> None:
        # A set keeps its tuple alive, so no other has that address.
        if windows := self.by_address.get(id(element.windows)) or self._find(element.windows):
            with self.scoped_process_state:
                key, value = element.value
                self.add_key_value((windows, key), value, None)

    def _find(self, windows: Any) -> _WindowSet | None:
        if not windows:
            return None
        if len(self.by_value) >= _MOST_REMEMBERED:
            self.forget_windows()
        windows = tuple(windows)
        bounds = tuple([_bounds(each) for each in windows])
        if not (found := self.by_value.get(bounds)):
            found = self.by_value[bounds] = self.by_address[id(windows)] = _WindowSet(windows)
        return found

    def output_key(self, windows_and_key: Any, accumulator: Any, _: Any) -> None:
        windows, key = windows_and_key
        if self.combine_fn_compact:
            accumulator = self.combine_fn_compact(accumulator)
        self.output(windowed_value.create((key, accumulator), windows.end, windows.windows))


def _bounds(any_window: Any) -> Any:
    if type(any_window) is window.IntervalWindow:
        return any_window._start_micros, any_window._end_micros
    return any_window
