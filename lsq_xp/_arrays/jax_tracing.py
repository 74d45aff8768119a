"""JAX's `Tracer`. A search is one callback on the host, so it compiles in no time."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from .aliases import Array
from .mapped import over_leading_axes
from .tracing import Arrays, Job
from .trees import arrays_in, count_problems, with_arrays


@lru_cache(maxsize=256)
def _callback(job: Job, axes: int) -> Callable[..., list[Array]]:
    """JAX keeps what it compiled by the callback's identity."""

    def callback(*arrays: Array) -> list[Array]:
        on_host = [np.asarray(array) for array in arrays]
        mapped = on_host[0].ndim - axes
        return over_leading_axes(np, lambda flat: list(arrays_in(job(flat))), on_host, mapped)

    return callback


class JaxTracer:
    def detach(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def run(self, job: Job, arrays: Sequence[Array]) -> Any:
        empty = job.on_no_problems([a.shape for a in arrays], [a.dtype.name for a in arrays])
        count, canonical = count_problems(tuple(arrays)), jax.dtypes.canonicalize_dtype
        wanted = [
            jax.ShapeDtypeStruct((count, *x.shape[1:]), canonical(x.dtype))
            for x in arrays_in(empty)
        ]
        callback, values = _callback(job, arrays[0].ndim), map(self.detach, arrays)
        results = jax.pure_callback(callback, wanted, *values, vmap_method="expand_dims")
        return with_arrays(empty, results)

    def may_differentiate(self, arrays: Iterable[Array]) -> bool:
        """A function under `jit` may be differentiated after it has been traced."""
        return True

    def attach(
        self,
        values: Arrays,
        surrogate: Callable[..., Arrays],
        inputs: Arrays,
        pullback: Callable[..., Arrays | None] | None = None,
    ) -> Arrays:
        return tuple(map(_with_tangent_of, values, surrogate(*inputs)))

    def forbid(self, values: Arrays, inputs: Arrays, message: str) -> Arrays:
        def refuse(*_: Any) -> Any:
            raise ValueError(message)

        guarded = jax.custom_jvp(lambda values, inputs: values)
        guarded.defjvp(refuse)
        return tuple(guarded(values, inputs))


def _first(value: Array, surrogate: Array) -> Array:
    return value


# The surrogate's own value is never used, so the compiler drops it.
_with_tangent_of = jax.custom_jvp(_first)
_with_tangent_of.defjvp(lambda primals, tangents: (_with_tangent_of(*primals), tangents[1]))
