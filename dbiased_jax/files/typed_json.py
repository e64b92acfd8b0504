"""Decodes JSON into typed records, and says where it differs from them.

msgspec reads good input. It stops at the first fault, and at the NaN that Python writes, so `json` reads what
it refuses, and each fault is then placed. Numbers may be written as strings.
"""

import collections
import contextlib
import json
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.text_files import OTHER_FORMATS, open_text

T = TypeVar("T")

Id = int | str
Index = Annotated[int, msgspec.Meta(ge=-(10**9), le=10**9)]
"""An integer that is safe to put in an int32 array; its real range is checked later."""
Box = tuple[float, float, float, float]
Triple = tuple[Index, Index, Index]
Name = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Size(msgspec.Struct):
    width: Index
    height: Index


def load(path: Path, kind: type[T]) -> T:
    with open_text(path) as file, Faults() as faults, bounded_nesting(path):
        text = file.read()
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(text, type=kind, strict=False)
        return typing.cast(T, convert(parse(text, path), kind, str(path), faults))


def load_by_image(path: Path, kind: type[dict[str, T]]) -> dict[str, T]:
    """For a file that maps image ids to records, where a parser would let a repeated id replace the first."""
    entries: list[tuple[str, Any]] = []

    def keep_entries(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries[:] = pairs  # The outermost object is the last to end.
        return dict(pairs)

    with open_text(path) as file, Faults() as faults, bounded_nesting(path):
        records = convert(parse(file.read(), path, keep_entries), kind, str(path), faults)
        for image_id, count in collections.Counter(key for key, _ in entries).items():
            if count > 1:
                faults.add(
                    f"{path}, image {image_id!r}", f"listed {count} times. Merge or rename the entries."
                )
    return records or {}


@contextlib.contextmanager
def bounded_nesting(where: Path | str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InputError(f"{where}: JSON nested deeper than Python can follow. Flatten it.") from None


def parse(text: str, where: Path | str, make_object: Callable[[Any], Any] | None = None) -> Any:
    """Plain values. Text that is not JSON raises, as nothing after it is reliable."""
    try:
        value = json.loads(text, object_pairs_hook=make_object)
        if "\\ud" in text or "\\uD" in text:
            msgspec.json.encode(value)  # `json` admits half a surrogate pair, which no output can hold.
    except json.JSONDecodeError as error:
        if not text.strip():
            raise InputError(f"{where}: empty.") from None
        place = f"line {error.lineno}, column {error.colno}" if "\n" in text else f"column {error.colno}"
        excerpt = text[max(error.pos - 20, 0) : error.pos + 20]
        raise InputError(
            f"{where}: not valid JSON at {place}, near {excerpt!r}: {error.msg}. "
            f"Is it cut short? {OTHER_FORMATS}"
        ) from None
    except ValueError as error:  # Also for an integer of thousands of digits.
        raise InputError(f"{where}: not valid JSON: {error}.") from None
    return value


def convert(value: Any, kind: type[T], where: str, faults: Faults, field: str = "") -> T | None:
    """None after adding a fault for each innermost part of `value` that does not fit `kind`."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$", "`")
    known = len(faults)
    for step, part, part_kind in _parts(value, kind):
        convert(part, part_kind, where, faults, field + step)
    if len(faults) == known and field:
        shown = json.dumps(value, ensure_ascii=False)
        shown = shown if len(shown) <= 80 else shown[:77] + "..."
        faults.add(f"{where}, {field.removeprefix('.')}", f"{problem}; found {shown}. Correct the field.")
    elif len(faults) == known:
        faults.add(where, f"{problem}. {OTHER_FORMATS}")
    return None


def _parts(value: Any, kind: Any) -> Iterator[tuple[str, Any, Any]]:
    container, arguments = typing.get_origin(kind), typing.get_args(kind)
    if container in (types.UnionType, typing.Union):
        yield from (part for choice in arguments for part in _parts(value, choice))
    elif container is list and isinstance(value, list | tuple):
        yield from ((f"[{index}]", part, arguments[0]) for index, part in enumerate(value))
    elif container is dict and isinstance(value, dict):
        yield from ((f"[{key!r}]", part, arguments[1]) for key, part in value.items())
    elif hasattr(kind, "__struct_fields__") and isinstance(value, dict):
        given = (field for field in msgspec.structs.fields(kind) if field.name in value)
        yield from ((f".{field.name}", value[field.name], field.type) for field in given)
