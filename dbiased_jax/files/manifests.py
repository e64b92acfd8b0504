"""The JSON file that marks a folder as a whole prepared set or run, and states its format version."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.output import open_output

Content = TypeVar("Content")
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]


class _Versioned(msgspec.Struct):
    format_version: int


def checksum(path: Path) -> str:
    """The SHA-256 by which a manifest names another file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write(path: Path, content: Any, version: int = 1) -> None:
    fields = {"format_version": version, **msgspec.to_builtins(content)}
    with open_output(path, overwrite=True) as file:
        file.write(msgspec.json.format(msgspec.json.encode(fields), indent=1).decode() + "\n")


def read(path: Path, content_type: type[Content], upgrades: Sequence[Upgrade] = ()) -> Content:
    """The first of `upgrades` turns version 1 into 2, and so on up to the newest."""
    text, newest = path.read_bytes(), len(upgrades) + 1
    try:
        fields = msgspec.json.decode(text)
        version = msgspec.convert(fields, _Versioned).format_version
        if version <= newest:
            for upgrade in upgrades[version - 1 :]:
                fields = upgrade(fields)
            return msgspec.convert(fields, content_type)
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
    raise InputError(
        f"{path} has format version {version}, and this release reads up to {newest}. Upgrade dbiased-jax."
    )
