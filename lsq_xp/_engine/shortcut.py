"""Repeat a call without working out again what it has to do.

A small call spends nearly all its time on checks and shapes, which depend on no value. Most calls
then come down to one kernel, from views of the arguments to views of the results, and a look at its
certificates. A call that is seen to do just that leaves a shortcut for the next one like it.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from .._arrays.aliases import Array
from .._arrays.libraries import NUMPY, address_of, all_true, layout_of, strides_of, to_numpy
from .._arrays.options import current_fuse
from .._arrays.tracing import tracer_for
from .._arrays.trees import is_array, rebuild
from .signature import Runner

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MOST_SHORTCUTS = 256


@dataclass(slots=True)
class Log:
    """What the engine did during a call. It holds the arrays of one kernel at most."""

    from_host: Callable[[Array], Array] | None = None
    runs: int = 0
    run: tuple[Runner, list[Array], list[Array]] | None = None
    certificates: list[Array] = field(default_factory=list)

    def ran(self, runner: Runner, inputs: list[Array], outputs: list[Array]) -> None:
        self.runs += 1
        self.run = (runner, inputs, outputs) if self.runs == 1 else None

    def checked(self, certified: Array) -> None:
        if self.run:
            self.certificates.append(certified)

    def branched(self) -> None:
        self.runs, self.run = 2, None


current_log: ContextVar[Log | None] = ContextVar("log", default=None)


class _View(NamedTuple):
    """One of a list of arrays, reshaped."""

    source: int
    new_shape: tuple[int, ...]


class _NoViewError(Exception):
    pass


def _place(array: Array) -> object:
    if 0 in array.shape:
        return array.dtype
    steps = zip(strides_of(array), array.shape, strict=True)
    return array.dtype, address_of(array), [stride for stride, length in steps if length > 1]


def _view_of(sources: Sequence[Array], array: Array) -> _View:
    shape, size = tuple(array.shape), math.prod(array.shape)
    found = [
        number
        for number, source in enumerate(sources)
        if math.prod(source.shape) == size
        # The address comes first, as reshaping anything else might copy it.
        and (not size or address_of(source) == address_of(array))
        and _place(source.reshape(shape)) == _place(array)
    ]
    # Arguments that share their memory now need not do so next time.
    if not found or (size and len(found) > 1):
        raise _NoViewError
    return _View(found[0], shape)


def _builder(outputs: Sequence[Array], result: Any) -> Callable[[Sequence[Array]], Any]:
    """The function that makes such a result of such outputs."""
    if isinstance(result, tuple):
        kind, children = type(result), [_builder(outputs, child) for child in result]
        return lambda new: rebuild(kind, [child(new) for child in children])
    if not is_array(result):
        return lambda new: result
    source, shape = _view_of(outputs, result)
    return lambda new: new[source].reshape(shape)


def _shortcut(log: Log, given: list[Array], result: Any) -> Callable[[list[Array]], Any]:
    """It returns None if a certificate fails."""
    assert log.run is not None
    (run, arrays, outputs), from_host = log.run, log.from_host
    # An empty array is a view of anything, which says nothing about where it came from.
    if any(0 in array.shape for array in given):
        raise _NoViewError
    views = [_view_of(list(map(to_numpy, given)) if from_host else given, x) for x in arrays]
    certificates = [_view_of(outputs, each).source for each in log.certificates]
    build = _builder(list(map(from_host, outputs)) if from_host else outputs, result)

    def repeat(given: list[Array]) -> Any:
        given = list(map(to_numpy, given)) if from_host else given
        with NUMPY.errstate(all="ignore"):
            _, outputs = run([given[source].reshape(shape) for source, shape in views])
        # On a GPU, the kernel runs meanwhile.
        result = build(list(map(from_host, outputs)) if from_host else outputs)
        for number in certificates:
            if not all_true(outputs[number]):
                return None
        return result

    return repeat


SHORTCUTS: dict[Hashable, Callable[[list[Array]], Any]] = {}


def with_shortcuts(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a public call that, beside a lone kernel, reads values only through the engine."""

    @wraps(function)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        given: list[Array] = []
        facts: list[Any] = [function, current_fuse(), *options]
        for value in (*arguments, *options.values()):
            if (layout := layout_of(value)) is not None:
                given.append(value)
                facts.append(layout)
            elif is_array(value):
                return function(*arguments, **options)
            else:
                facts.append((type(value), value))
        try:
            repeat = SHORTCUTS.get(key := tuple(facts))
        except TypeError:
            return function(*arguments, **options)
        if not given or (type(given[0]) is not NUMPY.ndarray and tracer_for(given)):
            return function(*arguments, **options)

        if repeat is not None:
            if (repeated := repeat(given)) is not None:
                return repeated  # type: ignore[no-any-return]
            # Data that needed care once will probably need it again.
            SHORTCUTS.pop(key, None)

        token = current_log.set(log := Log())
        try:
            result = function(*arguments, **options)
        finally:
            current_log.reset(token)
        if log.run is not None:
            if len(SHORTCUTS) >= _MOST_SHORTCUTS:
                SHORTCUTS.clear()
            with suppress(_NoViewError):
                SHORTCUTS[key] = _shortcut(log, given, result)
        return result

    return wrapper
