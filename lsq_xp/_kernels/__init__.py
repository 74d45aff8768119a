"""The mathematics, in calls of the Array API standard alone.

Functions in *column form* describe one problem. A column holds a number for each row, a value
holds one number, and a matrix is a list of them. They use only elementwise operations and the
reductions of `rows`, so they can be recorded and compiled.

Functions in *matrix form* take stacks of shape ``(problems, rows, columns)``, and run eagerly.
"""

from typing import Any, TypeAlias

Array: TypeAlias = Any
Column: TypeAlias = Any
Namespace: TypeAlias = Any
Value: TypeAlias = Any
