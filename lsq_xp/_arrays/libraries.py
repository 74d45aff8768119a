"""What the Array API standard does not cover, for each library.

A framework is imported here only once the caller has passed one of its arrays.
"""

import ctypes
import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial, wraps
from typing import Any, Literal, ParamSpec, TypeVar

import array_api_compat as compat
import numpy as np

from .aliases import Array, Device, DType, Namespace

# NumPy 2 follows the standard by itself, and its wrapper in array-api-compat only costs time.
NUMPY: Namespace = np
CACHE_LINE = 64
_LARGE_ARRAY = 2**20
# cuSOLVER's `eigh` is reported to fail on more than about 32,000 matrices.
_MOST_MATRICES = 16_000

# glibc gives freed memory back to the system until it has seen a block this large freed (see
# M_MMAP_THRESHOLD in its manual). Before that, page faults take up to half of a large call's time.
np.empty(31 * 2**20, np.uint8)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def namespace_of(array: Array) -> Namespace:
    return NUMPY if isinstance(array, np.ndarray | np.generic) else compat.array_namespace(array)


@cache
def library_name(xp: Namespace) -> str:
    return str(xp.__name__).removeprefix("array_api_compat.").partition(".")[0]


def memory_of(xp: Namespace, device: Device) -> Literal["host", "cuda", "other"]:
    """Where the arrays lie, if a compiled kernel can be given their addresses."""
    name = library_name(xp)
    if name == "numpy":
        return "host"
    # PyTorch and CuPy call AMD's GPUs "cuda" too.
    if name == "torch" and device.type == "cuda" and not sys.modules["torch"].version.hip:
        return "cuda"
    return "cuda" if name == "cupy" and not sys.modules["cupy"].cuda.runtime.is_hip else "other"


def has_float64(xp: Namespace, device: Device) -> bool:
    if xp is NUMPY:
        return True
    if library_name(xp) == "jax":
        return bool(sys.modules["jax"].config.jax_enable_x64)
    return "float64" in xp.__array_namespace_info__().dtypes(device=device, kind="real floating")


def dtype_name(dtype: DType) -> str:
    name = _DTYPE_NAMES.get(key := (type(dtype), dtype))
    if name is None:
        name = _DTYPE_NAMES[key] = (
            getattr(dtype, "name", None)
            or getattr(dtype, "__name__", None)
            or str(dtype).rpartition(".")[2]
        )
    return name


_DTYPE_NAMES: dict[tuple[type, DType], str] = {}


def real_dtype(xp: Namespace, dtype: DType) -> DType:
    """PyTorch's finfo gives only its name."""
    return xp.float32 if xp.finfo(dtype).bits == 32 else xp.float64


def widened(xp: Namespace, device: Device, array: Array) -> Array:
    """In double precision, if the device has it."""
    if not has_float64(xp, device):
        return array
    is_complex = dtype_name(array.dtype).startswith("complex")
    return xp.astype(array, xp.complex128 if is_complex else xp.float64, copy=False)


def device_of(array: Array) -> Device:
    """None for JAX's tracers, and for its arrays that lie on several devices."""
    device = getattr(array, "device", None)
    return None if hasattr(device, "device_set") else device


def is_sharded(array: Array) -> bool:
    return hasattr(getattr(array, "device", None), "device_set")


def is_on_a_mesh(array: Array) -> bool:
    """Whether it is sharded, or stands for an array that may be."""
    sharding = getattr(getattr(array, "aval", None), "sharding", None)
    return is_sharded(array) or (sharding is not None and sharding.mesh.size > 1)


def with_known_axes(array: Array, first: int) -> Array:
    """The array, with numbers for its lengths from that axis on.

    `torch.compile` may have symbols for them, and then compiles again for other numbers.
    """
    if all(type(length) is int for length in array.shape[first:]) or not hasattr(array, "expand"):
        return array
    return array.expand(*array.shape[:first], *map(int, array.shape[first:]))


def plain(array: Array) -> Array:
    """Without anything that PyTorch defers, which a kernel given its address would miss."""
    return array.detach().resolve_conj().resolve_neg() if compat.is_torch_array(array) else array


def return_from_host(xp: Namespace, device: Device) -> Callable[[Array], Array] | None:
    """How NumPy arrays become this library's, if its own can be viewed by NumPy without a copy."""
    name = library_name(xp)
    if name == "torch" and device.type == "cpu":
        from_numpy = sys.modules["torch"].from_numpy
        return lambda array: from_numpy(np.asarray(array))
    if name == "jax" and getattr(device, "platform", None) == "cpu":
        return partial(sys.modules["jax"].device_put, device=device)
    return None


def to_numpy(array: Array) -> Array:
    if compat.is_torch_array(array):
        return array.numpy(force=True)
    if compat.is_cupy_array(array):
        return array.get()
    if library_name(xp := namespace_of(array)) == "array_api_strict":
        return np.asarray(array.to_device(xp.Device("CPU_DEVICE")))
    return np.asarray(array)


def address_of(array: Array) -> int:
    if isinstance(array, np.ndarray):
        # What `PyArray_DATA` reads. `array.ctypes.data` would take a third of a small call's time.
        return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value
    return int(array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr)


def allocator(
    xp: Namespace, shape: tuple[int, ...], dtype: str, device: Device
) -> Callable[[], Array]:
    """For empty arrays. JAX would copy a large one of NumPy's that started within a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if xp is not NUMPY or size < _LARGE_ARRAY:
        return partial(xp.empty, shape, dtype=getattr(xp, dtype), device=device)

    def aligned() -> Array:
        memory = np.empty(size + CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, memory, -address_of(memory) % CACHE_LINE)

    return aligned


def strides_of(array: Array) -> tuple[int, ...]:
    """In bytes."""
    if hasattr(array, "data_ptr"):
        size = array.element_size()
        return tuple([stride * size for stride in array.stride()])
    return array.strides  # type: ignore[no-any-return]


def is_dense(array: Array) -> bool:
    """Whether the array is known to lie in row-major order, with no gaps."""
    return isinstance(array, np.ndarray) and array.flags.c_contiguous


def has_one_row(array: Array) -> bool:
    """Whether the second axis is seen to be broadcast, so that no row differs from another."""
    has_strides = hasattr(array, "data_ptr") or hasattr(array, "strides")
    return has_strides and strides_of(array)[1] == 0


def all_true(mask: Array) -> bool:
    if isinstance(mask, np.ndarray):
        return bool(np.count_nonzero(mask) == mask.size)
    return bool(mask.all() if hasattr(mask, "all") else namespace_of(mask).all(mask))


def on_their_gpu(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make the GPU of a function's CuPy arrays the current one while it runs.

    CuPy allocates and computes on the current GPU, and array-api-compat ignores ``device=`` there.
    """

    @wraps(function)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        cupy = sys.modules.get("cupy")
        if cupy is None or (array := _first(cupy.ndarray, (arguments, options))) is None:
            return function(*arguments, **options)
        # Leaving ``with device`` goes back to the enclosing such block, or else to GPU 0, whatever
        # was current. So the blocks in array-api-compat need one of ours around them, even on the
        # current GPU, and a GPU that the caller chose with ``use()`` has to be put back by hand.
        before = cupy.cuda.runtime.getDevice()
        try:
            with array.device:
                return function(*arguments, **options)
        finally:
            cupy.cuda.runtime.setDevice(before)

    return wrapper


def _first(kind: type, node: Any) -> Array | None:
    """The first array of that type in nested tuples, dicts and dataclasses."""
    if isinstance(node, kind):
        return node
    if isinstance(node, dict):
        node = tuple(node.values())
    elif hasattr(type(node), "__dataclass_fields__"):
        node = tuple(getattr(node, "__dict__", {}).values())
    for child in node if isinstance(node, tuple) else ():
        if (found := _first(kind, child)) is not None:
            return found
    return None


def cuda_index(device: Device) -> int:
    return int(device.id if hasattr(device, "id") else device.index)


def cuda_stream(xp: Namespace, index: int) -> int:
    """The handle of the caller's stream on that GPU."""
    if library_name(xp) == "torch":
        return int(sys.modules["torch"].cuda.current_stream(index).cuda_stream)
    return int(sys.modules["cupy"].cuda.get_current_stream(index).ptr)


def take_along(xp: Namespace, array: Array, index: Array, axis: int) -> Array:
    """`take_along_axis`. For PyTorch's own, `torch.compile` would compile again for each shape."""
    shape = (*array.shape[:axis], index.shape[axis], *array.shape[axis + 1 :])
    if library_name(xp) == "torch":
        return array.gather(axis, index.expand(shape))
    return xp.take_along_axis(array, xp.broadcast_to(index, shape), axis=axis)


def pick_rows(xp: Namespace, array: Array, index: Array) -> Array:
    """The rows `index` (problems, picks) of an array (problems, rows, ...)."""
    count, rows, *item = array.shape
    if index.shape[0] == 1:
        return xp.take(array, index[0, :], axis=1)
    if library_name(xp) == "torch":
        # One launch, where `take` would make seven.
        index = index.long()[(..., *[None] * len(item))]
        return take_along(xp, array.expand(index.shape[0], rows, *item), index, 1)
    starts = xp.arange(count, device=index.device)[:, None] * rows
    flat = starts + xp.astype(index, starts.dtype, copy=False)
    picked = xp.take(xp.reshape(array, (count * rows, *item)), xp.reshape(flat, (-1,)), axis=0)
    return xp.reshape(picked, (*flat.shape, *item))


def unsharded(array: Array) -> Array:
    """The array, whole on each device. JAX will not index an axis that is explicitly sharded."""
    if not compat.is_jax_array(array):
        return array
    jax = sys.modules["jax"]
    if not any(jax.typeof(array).sharding.spec):
        return array
    mesh = (jax.typeof(array) if isinstance(array, jax.core.Tracer) else array).sharding.mesh
    return jax.sharding.reshard(array, jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))


def cholesky(xp: Namespace, gram: Array) -> Array:
    """Lower Cholesky factors of a stack, with NaN for each matrix that has none."""
    if library_name(xp) == "torch":
        factor, failure = xp.linalg.cholesky_ex(gram)
        return xp.where(failure[:, None, None] == 0, factor, xp.nan)
    try:
        return xp.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        # NumPy does not say which matrix failed.
        half = gram.shape[0] // 2
        if half == 0:
            return xp.full_like(gram, xp.nan)
        return xp.concat([cholesky(xp, gram[:half, ...]), cholesky(xp, gram[half:, ...])])


def eigh(xp: Namespace, matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a stack of any length."""
    if (count := matrix.shape[0]) <= _MOST_MATRICES:
        return tuple(xp.linalg.eigh(matrix))
    first, second = eigh(xp, matrix[: count // 2, ...]), eigh(xp, matrix[count // 2 :, ...])
    return xp.concat([first[0], second[0]]), xp.concat([first[1], second[1]])


def r_only(xp: Namespace, a: Array) -> Array:
    """The R of a reduced QR. Most libraries can skip Q, which is half of the work."""
    name = library_name(xp)
    if name in ("numpy", "jax"):
        return xp.linalg.qr(a, mode="r")
    if name == "cupy":
        # The wrapper in array-api-compat would unpack the result as a pair.
        return sys.modules["cupy"].linalg.qr(a, mode="r")
    return xp.linalg.qr(a, mode="r" if name == "torch" else "reduced")[1]


def quietly() -> AbstractContextManager[Any]:
    """For this thread, silence NumPy's warnings and keep matrix products at full precision.

    Bad data is reported by its status.
    """
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is None and jax is None:
        return np.errstate(all="ignore")
    stack = ExitStack()
    stack.enter_context(np.errstate(all="ignore"))
    for kind in ("cpu", "cuda", "mps") if torch else ():
        if torch and torch.is_autocast_enabled(kind):
            stack.enter_context(torch.autocast(kind, enabled=False))
    if jax:
        stack.enter_context(jax.default_matmul_precision("highest"))
    return stack


def devices_in_use() -> list[str]:
    """Those of the frameworks that are already imported."""
    found = ["cpu"]
    if torch := sys.modules.get("torch"):
        gpus = range(torch.cuda.device_count())
        found += [f"torch cuda:{i} ({torch.cuda.get_device_name(i)})" for i in gpus]
        found += ["torch mps"] * torch.backends.mps.is_available()
    if (cupy := sys.modules.get("cupy")) and cupy.is_available():
        found += [f"cupy {i}" for i in range(cupy.cuda.runtime.getDeviceCount())]
    if jax := sys.modules.get("jax"):
        found += [f"jax {device}" for device in jax.devices()]
    return found
