"""Build a batch from separate problems, and pick problems out of a result."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import cast

import numpy as np

from .aliases import Array, ArrayLike
from .inputs import accept
from .labels import check_items, check_mask, label_taken, read_labels
from .lazy import any_lazy
from .libraries import device_of, namespace_of, on_their_gpu, to_numpy, unsharded
from .results import is_of_a_matrix
from .tracing import traceable, tracer_for
from .trees import Tree, arrays_in, is_array, map_arrays


@traceable
def pad(arrays: Iterable[ArrayLike], /) -> tuple[Array, Array]:
    """Stack problems that have different numbers of rows.

    Parameters
    ----------
    arrays : sequence of arrays
        One array for each problem, with the rows first. All further axes must agree, in their
        labels too.

    Returns
    -------
    stacked : array, shape (problems, rows, ...)
        The arrays, each followed by zeros up to the length of the longest.
    where : bool array, shape (problems, rows)
        True for the rows that were given and not masked. Pass it on as ``where``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> stacked, where = lx.pad([[1.0, 2.0], [3.0]])
    >>> stacked
    array([[1., 2.],
           [3., 0.]])
    >>> where
    array([[ True,  True],
           [ True, False]])
    """
    named = {f"arrays[{i}]": array for i, array in enumerate(arrays)}
    if not named:
        raise ValueError("arrays is empty; pass at least one array.")
    check_items({name: read_labels(name, array) for name, array in named.items()})
    if any_lazy(named.values()):
        from .chunks import padded, without_rows

        example, _ = pad([without_rows(*each) for each in named.items()])
        return padded(named, example.dtype)
    return _padded(named)


@on_their_gpu
def _padded(named: Mapping[str, ArrayLike]) -> tuple[Array, Array]:
    inputs = accept(named, allow_complex=True)
    xp, device = inputs.xp, inputs.device
    arguments = list(inputs.arguments.values())
    item = tuple(arguments[0].array.shape[1:])
    for argument in arguments:
        shape = tuple(argument.array.shape)
        if not shape or shape[1:] != item:
            wanted = ", ".join(["rows", *map(str, item)])
            raise ValueError(
                f"{argument.name} has shape {shape}, unlike arrays[0]; pass shape ({wanted}), or "
                "correct arrays[0]."
            )

    lengths = [argument.array.shape[0] for argument in arguments]
    rows = max(lengths)
    zeros = xp.zeros((rows, *item), dtype=inputs.dtype, device=device)
    where = np.arange(rows) < np.asarray(lengths)[:, None]
    pieces = []
    for used, length, argument in zip(where, lengths, arguments, strict=True):
        pieces += [unsharded(argument.array), zeros[: rows - length, ...]]
        if argument.hidden is not None:
            used[:length] = ~argument.hidden.reshape(length, -1).any(axis=1)
    stacked = xp.reshape(xp.concat(pieces), (len(lengths), rows, *item))
    return inputs.give_back((stacked, xp.asarray(where, device=device)))


@traceable
def take(result: Tree, index: int | slice | ArrayLike, /) -> Tree:
    """Pick problems along the first batch axis of a result or of its ``params``.

    Parameters
    ----------
    result : result or params
    index : int, slice, sequence of ints or boolean mask
        An int drops the axis, as in indexing.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> fits = lx.fit(lx.Polynomial(1), [0, 1, 2], [[1, 2, 3], [1, 3, 5]])
    >>> lx.take(fits.params, 1).coef
    array([1., 2.])
    """
    if not hasattr(result, "_fields"):
        raise TypeError(f"result is a {type(result).__name__}; pass a result or its params.")
    arrays = list(arrays_in(result))
    # QR's factors are matrices. Everything else has a field of one number for each problem.
    if result.R.ndim == 2 if hasattr(result, "R") else any(array.ndim == 0 for array in arrays):
        raise ValueError("result holds a single problem; pass one with a batch axis.")
    if is_of_a_matrix(result) and arrays[-1].ndim == 1:
        raise ValueError(
            "result is that of one matrix b; index the last axis of its fields instead."
        )
    xp, count = namespace_of(arrays[0]), arrays[0].shape[0]
    if any_lazy([index]):
        raise TypeError("index is a Dask array, but decides the shape; pass index.compute().")
    if is_array(index) and tracer_for([index]):
        # Its values cannot be read, so the framework's own rules for indexing apply.
        return _taken(result, lambda array: array[index], None)
    message = (
        f"index is {index!r}; pass an int, a slice, ints or a boolean mask for {count} problems."
    )
    if isinstance(index, bool | tuple) or index is None:
        raise TypeError(message)
    check_mask(result, index)
    try:
        on_host = is_array(index) and not isinstance(index, Integral) and hasattr(index, "device")
        chosen = np.arange(int(count))[to_numpy(index) if on_host else index]
    except IndexError:
        raise ValueError(message) from None
    if any_lazy(arrays):
        return _taken(result, lambda array: array[chosen], chosen)
    flat = xp.asarray(np.ravel(chosen).tolist() or [0], device=device_of(arrays[0]))[: chosen.size]
    return _taken(
        result,
        lambda array: xp.reshape(xp.take(array, flat, axis=0), chosen.shape + array.shape[1:]),
        chosen,
    )


def _taken(result: Tree, pick: Callable[[Array], Array], chosen: Array | None) -> Tree:
    return cast(Tree, label_taken(map_arrays(lambda x: pick(unsharded(x)), result), result, chosen))
