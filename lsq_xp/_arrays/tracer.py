"""What each framework's adapter provides for traced arrays, and what the adapters share.

A search runs on plain values, out of the framework's sight. Its results then borrow the derivatives
of a *surrogate*: a plain formula whose derivatives at this point are those of the solution.

A solution has no such formula, but it is the fixed point of a Newton step whose matrix is held at
its plain value. That step's derivative by the point is zero there, so each repetition makes one
more order of derivatives right. A surrogate gives the step, and the tracer repeats it as needed.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Protocol, cast

from .aliases import Array

Arrays = tuple[Array, ...]
Step = Callable[[Arrays], Arrays]
Settle = Callable[[Step, Arrays], Arrays]
"""``settle(step, point)`` is that fixed point of `step`, as a function of its closure."""
TRACEABLE: dict[str, Callable[..., object]] = {}
"""The public calls by name, for a graph or a worker that cannot hold a function."""
INSIDE_JAX: ContextVar[bool] = ContextVar("inside_jax", default=False)
"""Whether a program of JAX's is waiting for this search, and would never run a call of JAX."""
Watched = list[tuple[Callable[[], object], str]]
WATCHED: ContextVar[Watched | None] = ContextVar("watched", default=None)
"""While `torch.compile` traces a call: how to read the caller's code again, and what it said."""


class Job(Protocol):
    """A hashable function of arrays whose first axis counts problems, or is 1 where shared."""

    def __hash__(self) -> int: ...

    def __call__(self, arrays: Sequence[Array], elements_each: int) -> object:
        """The result, for problems of about so many elements."""

    def on_no_problems(self, shapes: Sequence[tuple[int, ...]], dtypes: Sequence[str]) -> object:
        """The result in NumPy arrays of no problems, which shows all other axes and the dtypes."""


class Tracer(Protocol):
    def detach(self, array: Array) -> Array: ...

    def run(self, job: Job, arrays: Sequence[Array], elements_each: int) -> object:
        """The job's result, which carries no gradient."""

    def may_differentiate(self, arrays: Iterable[Array]) -> bool: ...

    def attach(self, values: Arrays, surrogate: Callable[..., Arrays], inputs: Arrays) -> Arrays:
        """`values`, with the derivatives of ``surrogate(*inputs)``."""

    def attach_settled(
        self,
        values: Arrays,
        surrogate: Callable[..., Arrays],
        inputs: Arrays,
        pullback: Callable[..., Arrays | None] | None = None,
    ) -> Arrays:
        """`values`, with the derivatives of ``surrogate(settle, *inputs)``, for a `Settle`.

        `pullback(*cotangents)` may offer the first reverse derivative faster, from plain values.
        """

    def where_rarely(self, chosen: Array, rare: Callable[[], Arrays], usual: Arrays) -> Arrays:
        """``rare()`` for the `chosen` problems, else `usual`. It need not run if none is chosen."""

    def forbid(self, values: Arrays, inputs: Arrays, message: str) -> Arrays:
        """`values`, which raise if anyone differentiates them by the `inputs`."""


def repeat(times: int, step: Step, point: Arrays) -> Arrays:
    """Take the step so many times. With `times` bound, it is a `Settle` right to that order."""
    for _ in range(times):
        point = step(point)
    return point


def watch(read: Callable[[], object]) -> None:
    """Have a graph that is being compiled serve only as long as ``read()`` gives the same."""
    if (watched := WATCHED.get()) is not None:
        watched.append((read, repr(read())))


def outside_the_graph() -> AbstractContextManager[object]:
    """Let a caller's function compute with real tensors, where `torch.compile` would fake them."""
    if WATCHED.get() is None:
        return nullcontext()
    modes = sys.modules["torch.utils._python_dispatch"]
    return cast(AbstractContextManager[object], modes._disable_current_modes())


def has_tangent(tensor: Array) -> bool:
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def is_plain_tensor(tensor: Array) -> bool:
    """Whether its values can be read: it is not fake, on the meta device, or inside a transform."""
    torch = sys.modules["torch"]
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not tensor.is_meta
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._functorch.is_legacy_batchedtensor(tensor)
    )
