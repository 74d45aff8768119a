"""PyTorch's `Tracer`. A search is one custom operator, with rules for its shapes and for `vmap`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, cast

import array_api_compat.torch as xp
import torch
from torch.fx.experimental import symbolic_shapes

from .aliases import Array
from .libraries import with_known_axes
from .mapped import over_leading_axes
from .torch_derivatives import attach_settled, with_derivatives_of
from .torch_shapes import shapes_of_results
from .tracer import TRACEABLE, WATCHED, Arrays, Job, Watched, has_tangent, is_plain_tensor
from .trees import arrays_in, count_problems, where_problems, with_arrays

# An operator takes only tensors and simple values, so all else goes by name.
_JOBS: dict[str, Job] = {}
_CODES: dict[str, tuple[Any, ...]] = {}
_CLASSES = ModuleType("classes")
_RESULT_CODES: dict[str, tuple[Any, ...]] = {}
_WATCHED: dict[str, Watched] = {}
_MISSES = itertools.count(1)


def _search(job: str, arrays: list[torch.Tensor], elements_each: int) -> list[torch.Tensor]:
    # Results may share no memory, and must be laid out as their fakes are.
    results = arrays_in(_JOBS[job](arrays, elements_each))
    return [result.clone(memory_format=torch.contiguous_format) for result in results]


# A search waits for the GPU, so no CUDA graph may capture it. PyTorch 2.7 has no way to say so.
_TAGS = {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
_operator = torch.library.custom_op("lsq_xp::search", _search, mutates_args=(), **_TAGS)


def _fake(job: str, arrays: list[Array], _: int) -> list[Array]:
    count, (empty, shapes) = count_problems(tuple(arrays)), shapes_of_results(_JOBS[job], arrays)
    return [
        arrays[0].new_empty((count, *shape), dtype=getattr(torch, each.dtype.name))
        for each, shape in zip(arrays_in(empty), shapes, strict=True)
    ]


def _mapped(
    info: object,
    axes: tuple[None, list[int | None], None],
    job: str,
    arrays: list[Array],
    size: int,
) -> tuple[list[Array], list[int]]:
    moved = [
        a[None] if axis is None else a.movedim(axis, 0)
        for a, axis in zip(arrays, axes[1], strict=True)
    ]
    results = over_leading_axes(xp, lambda flat: _operator(job, flat, size), moved, 1)
    return results, [0] * len(results)


_operator.register_fake(_fake)
_operator.register_vmap(_mapped)


def _is_tracked(tensor: Array) -> bool:
    functorch = torch._C._functorch
    while functorch.is_batchedtensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    recorded = tensor.requires_grad and torch.is_grad_enabled()
    return bool(recorded or functorch.is_gradtrackingtensor(tensor) or has_tangent(tensor))


class TorchTracer:
    def detach(self, array: Array) -> Array:
        return array.detach()

    def run(self, job: Job, arrays: Sequence[Array], elements_each: int) -> object:
        values = [array.detach() for array in arrays]
        if all(map(is_plain_tensor, values)):
            return job(values, elements_each)
        _JOBS[name := f"{job!r} {hash(job)}"] = job
        results = _operator(name, values, elements_each)
        return with_arrays(shapes_of_results(job, values)[0], results)

    def may_differentiate(self, arrays: Iterable[Array]) -> bool:
        return any(map(_is_tracked, arrays))

    def attach(self, values: Arrays, surrogate: Callable[..., Arrays], inputs: Arrays) -> Arrays:
        return with_derivatives_of(values, surrogate(*inputs))

    def attach_settled(
        self,
        values: Arrays,
        surrogate: Callable[..., Arrays],
        inputs: Arrays,
        pullback: Callable[..., Arrays | None] | None = None,
    ) -> Arrays:
        return attach_settled(values, surrogate, inputs, pullback)

    def where_rarely(self, chosen: Array, rare: Callable[[], Arrays], usual: Arrays) -> Arrays:
        if is_plain_tensor(chosen) and not chosen.any():
            return usual
        return where_problems(xp, chosen, rare(), usual)

    def forbid(self, values: Arrays, inputs: Arrays, message: str) -> Arrays:
        if self.may_differentiate(inputs):
            raise ValueError(message)
        return values


def _encode(node: Any, tensors: list[Array]) -> tuple[Any, ...]:
    """Describe a value by constants alone, and put its tensors on the list."""
    if isinstance(node, torch.Tensor):
        tensors.append(node)
        return ("tensor",)
    if isinstance(node, int | float):
        return "constant", symbolic_shapes.guard_scalar(node)
    if isinstance(node, tuple | list):
        return "sequence", type(node), tuple([_encode(each, tensors) for each in node])
    if isinstance(node, slice):
        bounds = node.start, node.stop, node.step
        return "sequence", slice, tuple([_encode(each, tensors) for each in bounds])
    if isinstance(node, dict):
        return "keywords", dict, tuple([(key, _encode(node[key], tensors)) for key in node])
    if hasattr(node, "__dataclass_fields__"):
        fields = [
            (f.name, _encode(getattr(node, f.name), tensors)) for f in dataclasses.fields(node)
        ]
        return "keywords", type(node), tuple(fields)
    if isinstance(node, partial):
        return "constant", node, _encode((node.func, node.args, node.keywords), [])
    if isinstance(node, FunctionType) and _marks(node, node):
        # Each version of Dynamo guards on one of these.
        return "constant", node, id(node), cast(Any, node)._lsq_xp_mark
    return "constant", node


def _marks(function: FunctionType, again: FunctionType) -> bool:
    """Give the function a mark to guard on, if it needs one. Dynamo compares only its code.

    One that the compiled function defines is made anew for each argument, from guarded values.
    """
    if function is not again:
        if any(_holds_values(cell.cell_contents) for cell in function.__closure__ or ()):
            raise TypeError(
                f"{function.__name__} closes over another function, whose changes torch.compile "
                "would miss; define it outside the compiled function."
            )
        return False
    if _holds_values(function):
        vars(function)["_lsq_xp_mark"] = hex(id(function))
    return _holds_values(function)


def _holds_values(value: object) -> bool:
    return type(value) is FunctionType and any(
        (value.__closure__, value.__defaults__, value.__kwdefaults__)
    )


def _decode(code: tuple[Any, ...], tensors: list[Array]) -> Any:
    """Rebuild the value that `_encode` described, taking its tensors off the list."""
    if code[0] == "tensor":
        return tensors.pop(0)
    if code[0] == "constant":
        return code[1]
    if code[0] == "keywords":
        return code[1](**{key: _decode(each, tensors) for key, each in code[2]})
    children = [_decode(each, tensors) for each in code[2]]
    if code[0] == "named":
        return getattr(_CLASSES, code[1])(*children)
    return code[1](children) if code[1] in (tuple, list) else code[1](*children)


def _name_of(code: tuple[Any, ...]) -> str:
    _CODES[name := f"call_{id(code)}"] = code
    return name


def _by_name(code: tuple[Any, ...]) -> tuple[Any, ...]:
    """Replace the code's classes by names, as Dynamo cannot call one that is inside a constant."""
    if code[0] != "sequence":
        return code
    kind = code[1] if code[1] is not tuple else _tuple
    setattr(_CLASSES, name := f"{kind.__name__}_{id(kind)}", kind)
    return "named", name, tuple(map(_by_name, code[2]))


def _tuple(*children: object) -> tuple[object, ...]:
    return children


def _code_of_result(name: str) -> tuple[Any, ...]:
    return _by_name(_RESULT_CODES[name])


def _call(name: str, *tensors: Array) -> tuple[Array, ...]:
    def run(tensors: Iterable[Array]) -> object:
        function, arguments, options = _decode(_CODES[name], list(tensors))
        watched: Watched = []
        token = WATCHED.set(watched)
        try:
            result = TRACEABLE[function](*arguments, **options)
        finally:
            WATCHED.reset(token)
        _WATCHED.setdefault(name, watched)
        return result

    try:
        result = run(tensors)
    except Exception:
        # Either the call needs lengths that are numbers, or its message should show them.
        result = run(with_known_axes(tensor, 0) for tensor in tensors)
    results: list[Array] = []
    _RESULT_CODES[name] = _encode(result, results)
    return tuple(results)


def _staleness(name: str) -> int:
    """Zero if the caller's code still does what it did when that call was traced.

    No other answer is given twice, as a guard expects whatever it got first.
    """
    if name not in _WATCHED:
        raise AttributeError(name)
    # Guards run with `__torch_function__` turned off, and a curve is read through it.
    with suppress(Exception), cast(Any, torch._C)._EnableTorchFunction():
        if all(repr(read()) == then for read, then in _WATCHED[name]):
            return 0
    return next(_MISSES)


# Dynamo guards on a module's attribute by getting it again at each call.
_STALE = ModuleType("stale")
vars(_STALE)["__getattr__"] = _staleness

torch.compiler.assume_constant_result(_marks)
torch.compiler.assume_constant_result(_name_of)
torch.compiler.assume_constant_result(_code_of_result)
torch.compiler.allow_in_graph(_call)


def call_in_graph(
    function: str, arguments: tuple[object, ...], options: Mapping[str, object]
) -> Any:
    """Make a public call as one node of Dynamo's graph. Dynamo reads this, but not `_call`."""
    tensors: list[Array] = []
    seed, data = options.get("seed"), arguments[-1] if arguments else None
    is_symbol = isinstance(seed, int) and not symbolic_shapes.has_static_value(seed)
    if is_symbol and isinstance(data, torch.Tensor):
        # As a constant, each new seed would be compiled for.
        options = {**options, "seed": data.new_full((), seed, dtype=torch.int64)}
    name = _name_of(_encode((function, arguments, options), tensors))
    results = list(_call(name, *tensors))
    if getattr(_STALE, name):
        raise ValueError(
            "The curve or model does something else each time it is read, so torch.compile cannot "
            "keep it; pass what changes, such as random numbers, as another input."
        )
    return _decode(_code_of_result(name), results)
