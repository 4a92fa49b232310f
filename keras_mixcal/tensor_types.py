"""Names for values whose class depends on the Keras backend."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Nested: TypeAlias = Any  # one value, or lists, tuples and dicts of values
Shape: TypeAlias = tuple[int | None, ...]
