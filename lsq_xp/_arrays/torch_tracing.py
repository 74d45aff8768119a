"""PyTorch's `Tracer`. A search is one custom operator, with rules for its shapes and for `vmap`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import array_api_compat.torch as xp
import torch

from .aliases import Array
from .libraries import dtype_name
from .mapped import over_leading_axes
from .tracing import TRACEABLE, Arrays, Job, is_plain_tensor
from .trees import arrays_in, count_problems, map_arrays

# An operator takes only tensors and simple values, so jobs and models go by name.
_JOBS: dict[str, Job] = {}
_CONSTANTS: dict[str, Any] = {}


def _search(job: str, arrays: list[torch.Tensor]) -> list[torch.Tensor]:
    # Results may share no memory, and must be laid out as their fakes are.
    results = arrays_in(_JOBS[job](arrays))
    return [result.clone(memory_format=torch.contiguous_format) for result in results]


_operator = torch.library.custom_op("lsq_xp::search", _search, mutates_args=())


def _on_no_problems(job: Job, arrays: Sequence[Array]) -> Any:
    shapes = [tuple(map(int, array.shape)) for array in arrays]
    return job.on_no_problems(shapes, [dtype_name(array.dtype) for array in arrays])


def _fake(job: str, arrays: list[Array]) -> list[Array]:
    count = count_problems(tuple(arrays))
    return [
        arrays[0].new_empty((count, *empty.shape[1:]), dtype=getattr(torch, empty.dtype.name))
        for empty in arrays_in(_on_no_problems(_JOBS[job], arrays))
    ]


def _mapped(info: Any, axes: Any, job: str, arrays: list[Array]) -> tuple[list[Array], list[int]]:
    moved = [
        a[None] if axis is None else a.movedim(axis, 0)
        for a, axis in zip(arrays, axes[1], strict=True)
    ]
    results = over_leading_axes(xp, lambda flat: _operator(job, flat), moved, 1)
    return results, [0] * len(results)


_operator.register_fake(_fake)
_operator.register_vmap(_mapped)


class _Pulled(torch.autograd.Function):  # type: ignore[misc]
    """Plain reverse mode, which needs the surrogate only if the pullback will not do."""

    @staticmethod
    def forward(context: Any, rule: Any, *inputs: Array) -> Arrays:
        values, context.surrogate, context.pullback = rule
        context.save_for_backward(*inputs)
        return tuple(value.clone() for value in values)

    @staticmethod
    def backward(context: Any, *cotangents: Array) -> Arrays:
        inputs, again = context.saved_tensors, torch.is_grad_enabled()
        plain = not again and all(map(is_plain_tensor, cotangents))
        if plain and (found := context.pullback(*cotangents)) is not None:
            return None, *found
        with torch.enable_grad():
            # Views, so that an input that was passed twice gets each part of its gradient once.
            views = [each.view_as(each) for each in inputs]
            pairs = zip(context.surrogate(*views), cotangents, strict=True)
            outputs, seeds = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
            wanted = [view for view in views if view.requires_grad]
            gradients = iter(
                torch.autograd.grad(outputs, wanted, seeds, create_graph=again, allow_unused=True)
            )
        return None, *(next(gradients) if view.requires_grad else None for view in views)


def _has_tangent(tensor: Array) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def _is_tracked(tensor: Array) -> bool:
    functorch = torch._C._functorch
    while functorch.is_batchedtensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    recorded = tensor.requires_grad and torch.is_grad_enabled()
    return bool(recorded or functorch.is_gradtrackingtensor(tensor) or _has_tangent(tensor))


class TorchTracer:
    def detach(self, array: Array) -> Array:
        return array.detach()

    def run(self, job: Job, arrays: Sequence[Array]) -> Any:
        values = [array.detach() for array in arrays]
        if all(map(is_plain_tensor, values)):
            return job(values)
        _JOBS[name := f"{job!r} {hash(job)}"] = job
        results = iter(_operator(name, values))
        return map_arrays(lambda _: next(results), _on_no_problems(job, values))

    def may_differentiate(self, arrays: Iterable[Array]) -> bool:
        return any(map(_is_tracked, arrays))

    def attach(
        self,
        values: Arrays,
        surrogate: Callable[..., Arrays],
        inputs: Arrays,
        pullback: Callable[..., Arrays | None] | None = None,
    ) -> Arrays:
        if pullback and all(is_plain_tensor(each) and not _has_tangent(each) for each in inputs):
            return tuple(_Pulled.apply((values, surrogate, pullback), *inputs))
        zeros = (each - each.detach() for each in surrogate(*inputs))
        # An overflow in the surrogate must not reach the value.
        pairs = zip(values, zeros, strict=True)
        return tuple(value + torch.where(zero == 0, zero, 0.0) for value, zero in pairs)

    def forbid(self, values: Arrays, inputs: Arrays, message: str) -> Arrays:
        if self.may_differentiate(inputs):
            raise ValueError(message)
        return values


def _remember(constant: Any) -> str:
    _CONSTANTS[name := f"{constant.__module__}.{constant.__qualname__} {id(constant)}"] = constant
    return name


def _call(name: str, model: Any, arguments: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    def with_known_shape(value: Any) -> Any:
        """Routes are chosen by shape, so each shape gets a graph of its own."""
        return value.expand([int(length) for length in value.shape])

    arguments, values = map_arrays(with_known_shape, (arguments, tuple(options.values())))
    if model is not None:
        arguments = (_CONSTANTS[model[0]](**model[1]), *arguments)
    return TRACEABLE[name](*arguments, **dict(zip(options, values, strict=True)))


_remember = torch.compiler.assume_constant_result(_remember)
_call = torch._dynamo.nonstrict_trace(_call)


def call_in_graph(name: str, arguments: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    """Dynamo reads this function. A model goes into the graph as its class and its fields."""
    first = arguments[0]
    if not hasattr(first, "__dataclass_fields__"):
        return _call(name, None, arguments, options)
    fields = {field.name: getattr(first, field.name) for field in dataclasses.fields(first)}
    return _call(name, (_remember(type(first)), fields), arguments[1:], options)
