"""The JSON file that marks a folder as a whole prepared set or run, and states its format version."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from dbiased_jax.errors import InputError
from dbiased_jax.formats.json_depth import refuse_deep_nesting
from dbiased_jax.formats.output import open_output

FORMAT_VERSION = 1

Content = TypeVar("Content")


class _Versioned(msgspec.Struct):
    format_version: int


def write(path: Path, content: Any) -> None:
    fields = {"format_version": FORMAT_VERSION, **msgspec.to_builtins(content)}
    with open_output(path, overwrite=True) as file:
        file.write(msgspec.json.format(msgspec.json.encode(fields), indent=1).decode() + "\n")


def read(path: Path, content_type: type[Content]) -> Content:
    text = path.read_bytes()
    refuse_deep_nesting(text, str(path))
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade dbiased-jax."
            )
        return msgspec.json.decode(text, type=content_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
