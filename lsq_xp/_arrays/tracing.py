"""Arrays whose values cannot be read, or that expect a gradient.

A search runs on plain values, out of the framework's sight. Its results then borrow the derivatives
of a *surrogate*: a plain formula whose derivatives at this point are those of the solution.

A solution has no such formula, but it is the fixed point of a Newton step whose matrix is held at
its plain value. That step's derivative by the point is zero there, so each repetition makes one
more order of derivatives right. A surrogate gives the step, and the tracer repeats it as needed.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar

import array_api_compat as compat

from .aliases import Array
from .libraries import on_their_gpu

Arrays = tuple[Array, ...]
Step = Callable[[Arrays], Arrays]
Settle = Callable[[Step, Arrays], Arrays]
"""``settle(step, point)`` is that fixed point of `step`, as a function of its closure."""
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
TRACEABLE: dict[str, Callable[..., Any]] = {}


class Job(Protocol):
    """A hashable function of arrays whose first axis counts problems, or is 1 where shared."""

    def __hash__(self) -> int: ...

    def __call__(self, arrays: Sequence[Array]) -> Any: ...

    def on_no_problems(self, shapes: Sequence[tuple[int, ...]], dtypes: Sequence[str]) -> Any:
        """The result in NumPy arrays of no problems, which shows all other axes and the dtypes."""


class Tracer(Protocol):
    def detach(self, array: Array) -> Array: ...

    def run(self, job: Job, arrays: Sequence[Array]) -> Any:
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
    """With `times` given, a `Settle` that is right to that order."""
    for _ in range(times):
        point = step(point)
    return point


def tracer_for(arrays: Iterable[Array]) -> Tracer | None:
    for array in arrays:
        if compat.is_torch_array(array):
            torch = sys.modules["torch"]
            if torch._C._is_tracing():
                raise TypeError(
                    "torch.jit.trace cannot record lsq_xp's calls, and would keep this answer for "
                    "every input; use torch.compile, or call lsq_xp outside the traced function."
                )
            if (
                (array.requires_grad and torch.is_grad_enabled())
                or not is_plain_tensor(array)
                or has_tangent(array)
            ):
                from .torch_tracing import TorchTracer

                return TorchTracer()
        elif "jax" in sys.modules and isinstance(array, sys.modules["jax"].core.Tracer):
            from .jax_tracing import JaxTracer

            return JaxTracer()
    return None


def plain_autograd(arrays: Sequence[Any]) -> Tracer | None:
    """PyTorch's tracer, if these are all its tensors and only a backward pass will follow them."""
    torch = sys.modules.get("torch")
    for x in arrays:
        if torch is None or type(x) not in (torch.Tensor, torch.nn.Parameter):
            return None
        is_usual = x.layout is torch.strided and not x.is_nested and (x.is_cpu or x.is_cuda)
        if not is_usual or not is_plain_tensor(x) or has_tangent(x):
            return None
    return tracer_for(arrays)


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


def detached(array: Array) -> Array:
    tracer = tracer_for([array])
    return tracer.detach(array) if tracer else array


def traceable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let `torch.compile` trace a function by running it, and not by reading its bytecode."""
    name = f"{function.__module__}.{function.__qualname__}"
    TRACEABLE[name] = function = on_their_gpu(function)

    @wraps(function)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        torch = sys.modules.get("torch")
        if torch is None or not torch.compiler.is_dynamo_compiling():
            return function(*arguments, **options)
        from .torch_tracing import call_in_graph

        result: Result = call_in_graph(name, arguments, options)
        return result

    return wrapper
