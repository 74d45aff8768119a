"""Calls of LLVM's intrinsics on vectors."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

_SUFFIXES = {"float": "f32", "double": "f64"}


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(vector: Any) -> str:
    return f"v{vector.count}{_SUFFIXES.get(str(vector.element), vector.element)}"


def on_vectors(name: str) -> Callable[..., Any]:
    """An intrinsic whose arguments and result all have one type."""
    return lambda b, *x: call(b, f"llvm.{name}.{suffix(x[0].type)}", x[0].type, *x)
