"""Say how to get an optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, package: str) -> Iterator[None]:
    """Around the imports of the module that is named after the extra."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f'lsq_xp.{extra} needs {package}; install it with pip install ".[{extra}]" in the '
            "checkout."
        ) from error
