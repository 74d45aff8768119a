"""The one setting that callers can change."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, get_args

from .checks import check_choice

Fuse = Literal["auto", "never", "always"]

_fuse: ContextVar[Fuse] = ContextVar("fuse", default="auto")
current_fuse = _fuse.get
_alone: ContextVar[bool] = ContextVar("alone", default=False)
keeps_to_this_thread = _alone.get


@contextmanager
def options(*, fuse: Fuse = "auto") -> Iterator[None]:
    """Choose how calls from this thread are run, inside a ``with`` block.

    Parameters
    ----------
    fuse : {"auto", "never", "always"}
        ``"auto"`` compiles wherever a compiler works. ``"never"`` uses none, and runs every
        operation in the arrays' own library. ``"always"`` raises where there is no compiler.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> with lx.options(fuse="never"):
    ...     lx.lstsq([[1.0], [1.0]], [1.0, 3.0]).x
    array([2.])
    """
    check_choice("fuse", fuse, get_args(Fuse))
    token = _fuse.set(fuse)
    try:
        yield
    finally:
        _fuse.reset(token)


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Leave our thread pool alone, inside a task of a scheduler that has its own."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)
