"""Taking rows of batched tensors, and of the dataclasses that hold them."""

import dataclasses
from typing import Any, TypeVar

from torch import Tensor

Batched = TypeVar("Batched")


def rows(batched: Batched, index: slice | Tensor) -> Batched:
    value: Any = batched
    if dataclasses.is_dataclass(value):
        changes = {field.name: rows(getattr(value, field.name), index) for field in dataclasses.fields(value)}
        return type(batched)(**changes)
    return value[index]
