"""Names for the types that the Array API standard leaves to each library."""

from typing import Any, TypeAlias

Array: TypeAlias = Any
ArrayLike: TypeAlias = Any
Device: TypeAlias = Any
DType: TypeAlias = Any
Namespace: TypeAlias = Any
