"""Types for config fields. The annotation of a field states its range, and what a change of it means."""

import dataclasses
import enum
import typing
from typing import Annotated, Any, NamedTuple, TypeVar

from msgspec import Meta

_LARGEST = 2**31 - 1


class Role(enum.Enum):
    DETAIL = "It suits a model to its data, as a size or a rate does, and is no part of a method."
    FREE = "It changes no weight, so a run may resume with another value."
    SOURCE = "It names a file or folder, which a run reads as it starts."


Value = TypeVar("Value")
Detail = Annotated[Value, Role.DETAIL]
Free = Annotated[Value, Role.FREE]
Source = Annotated[str, Role.SOURCE]
Sources = Annotated[tuple[str, ...], Role.SOURCE]

Count = Annotated[int, Meta(ge=0, le=_LARGEST)]
Size = Annotated[int, Meta(gt=0, le=_LARGEST)]
Weight = Annotated[float, Meta(ge=0, le=_LARGEST)]
Positive = Annotated[float, Meta(gt=0, le=_LARGEST)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]


class Field(NamedTuple):
    kind: Any
    default: Any

    def has(self, role: Role) -> bool:
        return role in getattr(self.kind, "__metadata__", ())


def own_fields(part: type, base: type | None = None) -> dict[str, Field]:
    """The fields that a dataclass adds to those of `base`. For a registered part, these are its settings."""
    inherited = {field.name for field in dataclasses.fields(base)} if base else set()
    kinds = typing.get_type_hints(part, include_extras=True)
    return {
        field.name: Field(kinds[field.name], field.default)
        for field in dataclasses.fields(part)
        if field.name not in inherited
    }
