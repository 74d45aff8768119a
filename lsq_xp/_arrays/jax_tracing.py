"""JAX's `Tracer`. A search is one callback, so it compiles in no time."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn, cast

import jax

from .aliases import Array
from .jax_search import Sized, search
from .tracer import Arrays, Job, Step, repeat
from .trees import where_problems, with_arrays


class JaxTracer:
    def detach(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def run(self, job: Job, arrays: Sequence[Array], elements_each: int) -> object:
        empty = job.on_no_problems([a.shape for a in arrays], [a.dtype.name for a in arrays])
        return with_arrays(empty, search(Sized(job, elements_each), list(map(self.detach, arrays))))

    def may_differentiate(self, arrays: Iterable[Array]) -> bool:
        """Always under `jit`, as a function there may be differentiated later."""
        return _known_order(tuple(arrays)) != 0

    def attach(self, values: Arrays, surrogate: Callable[..., Arrays], inputs: Arrays) -> Arrays:
        return tuple(map(_with_tangent_of, values, surrogate(*inputs)))

    def attach_settled(
        self,
        values: Arrays,
        surrogate: Callable[..., Arrays],
        inputs: Arrays,
        pullback: Callable[..., Arrays | None] | None = None,
    ) -> Arrays:
        order = _known_order(inputs)
        settle = _settle if order is None else partial(repeat, order)
        return self.attach(values, partial(surrogate, settle), inputs)

    def where_rarely(self, chosen: Array, rare: Callable[[], Arrays], usual: Arrays) -> Arrays:
        if isinstance(needed := _any_at_all(chosen), jax.core.Tracer):
            # Without the checkpoint, the other branch would fill in all that this one saves.
            zeros = tuple(map(jax.numpy.zeros_like, usual))
            found = jax.lax.cond(needed, jax.checkpoint(rare), lambda: zeros)
        else:
            found = rare() if needed else usual
        return where_problems(jax.numpy, chosen, found, usual)

    def forbid(self, values: Arrays, inputs: Arrays, message: str) -> Arrays:
        def refuse(*_: object) -> NoReturn:
            raise ValueError(message)

        guarded = jax.custom_jvp(lambda values, inputs: values)
        guarded.defjvp(refuse)
        return tuple(guarded(values, inputs))


# One answer for all that `vmap` maps over, since it runs both branches of a mapped condition.
_any_at_all = jax.custom_batching.custom_vmap(lambda flags: flags.any())
_any_at_all.def_vmap(lambda _size, _mapped, flags: (_any_at_all(flags), False))


def _known_order(inputs: Arrays) -> int | None:
    """The differentiations under way, or None if more may follow, as they may under `jit`.

    Outside `jit`, repeating a step takes half the time of `_settle`.
    """
    levels = set()
    for array in inputs:
        while isinstance(array, jax.core.Tracer):
            if (kind := type(array).__name__) in ("JVPTracer", "LinearizeTracer"):
                levels.add(id(array._trace))
                array = cast(Any, array).primal
            elif kind == "BatchTracer":
                array = cast(Any, array).val
            else:
                return None
    return len(levels)


def _settle(step: Step, point: Arrays) -> Arrays:
    """A `Settle` that is right to any order, by JAX's rules for a root and a linear solve.

    Those apply themselves again for each order asked for. Both solves are trivial: the point is
    known, and the gap's Jacobian is the identity there.
    """

    def gap(point: Arrays) -> Arrays:
        return tuple(old - new for old, new in zip(point, step(point), strict=True))

    def known(_: Step, given: Arrays) -> Arrays:
        return given

    solve = partial(jax.lax.custom_linear_solve, solve=known, transpose_solve=known)
    return tuple(jax.lax.custom_root(gap, point, known, solve))


def _first(value: Array, surrogate: Array) -> Array:
    return value


# The surrogate's own value is never used, so the compiler drops it.
_with_tangent_of = jax.custom_jvp(_first)
_with_tangent_of.defjvp(lambda primals, tangents: (_with_tangent_of(*primals), tangents[1]))
