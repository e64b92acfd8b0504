"""Decodes JSON into typed records, and says where it differs from them.

Good input takes msgspec's fast path. Bad input is parsed again, slowly, to find and place several faults.
Numbers may be written as strings.
"""

import collections
import json
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.json_depth import refuse_deep_nesting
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
    with open_text(path) as file, Faults() as faults:
        value = decode(file.read(), kind, str(path), faults)
    return typing.cast(T, value)


def load_by_image(path: Path, kind: type[dict[str, T]]) -> dict[str, T]:
    """For a file that maps image ids to records, where a parser would let a repeated id replace the first."""
    records = load(path, kind)
    with open_text(path) as file, Faults() as faults:
        ids = json.load(file, object_pairs_hook=lambda pairs: [key for key, _ in pairs], parse_int=str)
        for image_id, count in collections.Counter(ids).items():
            if count > 1:
                faults.add(
                    f"{path}, image {image_id!r}", f"listed {count} times. Merge or rename the entries."
                )
    return records


def decode(
    text: str, kind: type[T], where: str, faults: Faults, admits: Callable[[bytes], bool] | None = None
) -> T | None:
    """None after adding to `faults`. Text that is not JSON at all raises, as nothing after it is reliable.

    `admits` sees the text before the slow parser does, and may add a fault and refuse it.
    """
    encoded = text.encode()
    refuse_deep_nesting(encoded, where)
    try:
        return msgspec.json.decode(encoded, type=kind, strict=False)
    except msgspec.DecodeError:
        if admits and not admits(encoded):
            return None
        del encoded
        value = _parse(text, where)
    try:
        # Python writes NaN, which is not JSON. It passes here, so that validation can name its field.
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        _explain(value, kind, where, "", faults)
        return None


def _parse(text: str, where: str) -> Any:
    try:
        value = json.loads(text)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()  # Fails for text that could never be written out.
    except json.JSONDecodeError as error:
        if not text.strip():
            raise InputError(f"{where}: empty.") from None
        place = f"line {error.lineno}, column {error.colno}" if "\n" in text else f"column {error.colno}"
        excerpt = text[max(error.pos - 20, 0) : error.pos + 20]
        raise InputError(
            f"{where}: not valid JSON at {place}, near {excerpt!r}: {error.msg}. "
            f"Is it cut short? {OTHER_FORMATS}"
        ) from None
    except ValueError as error:  # Half a surrogate pair, or an integer of thousands of digits.
        raise InputError(f"{where}: not valid JSON: {error}.") from None
    return value


def _explain(value: Any, kind: Any, where: str, field: str, faults: Faults) -> None:
    """Adds a fault for each innermost part of `value` that does not fit `kind`."""
    try:
        msgspec.convert(value, kind, strict=False)
        return
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$", "`")
    known = len(faults)
    for step, part, part_kind in _parts(value, kind):
        _explain(part, part_kind, where, field + step, faults)
    if len(faults) > known:
        return
    if field:
        shown = json.dumps(value, ensure_ascii=False)
        shown = shown if len(shown) <= 80 else shown[:77] + "..."
        faults.add(f"{where}, {field.removeprefix('.')}", f"{problem}; found {shown}. Correct the field.")
    else:
        faults.add(where, f"{problem}. {OTHER_FORMATS}")


def _parts(value: Any, kind: Any) -> Iterable[tuple[str, Any, Any]]:
    container, arguments = typing.get_origin(kind), typing.get_args(kind)
    if len(arguments) == 2 and arguments[1] is type(None):
        return _parts(value, arguments[0])
    if container is list and isinstance(value, list):
        return ((f"[{index}]", part, arguments[0]) for index, part in enumerate(value))
    if container is dict and isinstance(value, dict):
        return ((f"[{key!r}]", part, arguments[1]) for key, part in value.items())
    if (
        container is None
        and isinstance(kind, type)
        and issubclass(kind, msgspec.Struct)
        and isinstance(value, dict)
    ):
        fields = msgspec.structs.fields(kind)
        return [(f".{field.name}", value[field.name], field.type) for field in fields if field.name in value]
    return []
