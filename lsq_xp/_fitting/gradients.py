"""RANSAC is differentiated as the fit to its inliers, which are held fixed."""

import math
from typing import Any

from .._arrays.aliases import Array
from .._arrays.trees import map_arrays, repeat_problems
from .._kernels.rows import Selection
from .._linalg.implicit import with_gradients
from .call import FitCall
from .least_squares import fit_problems


def as_fit_to(call: FitCall, inliers: Array, result: Any) -> Any:
    """`inliers` is ``(problems, rows)``, or ``(problems, slots, rows)`` for a result with slots."""
    xp, slots = call.inputs.xp, tuple(inliers.shape[:-1])

    def merged(array: Array) -> Array:
        return xp.reshape(array, (math.prod(slots), *array.shape[len(slots) :]))

    data, weights = repeat_problems(xp, (call.data, call.selection.weights), math.prod(slots[1:]))
    selection = Selection(weights, merged(inliers))
    shown = map_arrays(merged, (result.params, result.rss))
    params, rss, _, status = call.solve(fit_problems, call.model, data, selection, shown[0])
    found = with_gradients(call.inputs, call.model, data, selection, (params, rss, status), shown)
    params, rss = map_arrays(lambda array: xp.reshape(array, (*slots, *array.shape[1:])), found)
    return result._replace(params=params, rss=rss)
