"""The flags of an import. Each source takes those that it has a use for, and any other is an error."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

from armkit.helpers.errors import ArmkitError

Group = TypeVar("Group")


class Flags:
    def __init__(self, values: Mapping[str, Any]) -> None:
        """`values` has None for a flag that was not given."""
        self._given = {name: value for name, value in values.items() if value is not None}
        self._taken: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def take(self, name: str) -> Any:
        self._taken.add(name)
        return self._given.get(name)

    def group(self, kind: type[Group], **defaults: Any) -> Group:
        """A dataclass whose fields are named as flags are."""
        names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
        return kind(**defaults | {name: self.take(name) for name in names if name in self})

    def refuse_rest(self, source: str) -> None:
        if rest := [f"--{name.replace('_', '-')}" for name in self._given if name not in self._taken]:
            with_urdf = " and --urdf" if "urdf" in self else ""
            raise ArmkitError(
                f"{', '.join(rest)} would not be used with {source}{with_urdf}. Leave that out."
            )
