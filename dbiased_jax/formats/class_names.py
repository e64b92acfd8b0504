"""What another detector's class numbers mean."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from dbiased_jax.core.errors import InputError
from dbiased_jax.files import typed_json
from dbiased_jax.files.local_paths import local_path
from dbiased_jax.files.text_files import open_text
from dbiased_jax.files.typed_json import Id, Index
from dbiased_jax.formats import names

ClassNamesLike = str | os.PathLike[str] | Sequence[str] | Mapping[int, str]

MAX_BYTES = 10_000_000
"""Largest file of YOLO text, or of its names."""


class _Category(msgspec.Struct):
    id: Index
    name: str


class CocoImage(msgspec.Struct):
    id: Id
    file_name: str | None = None
    width: Index | None = None
    height: Index | None = None


class _Document(msgspec.Struct):
    """COCO annotations, or the config of a model of transformers."""

    categories: list[_Category] = []
    images: list[CocoImage] = []
    id2label: dict[str, str] = {}


@dataclasses.dataclass(frozen=True)
class ClassNames:
    by_number: dict[int, str]
    source: str
    is_yolo: bool = False
    """YOLO counts from 0 in its own files, and its tools shift the numbers when they write COCO results."""
    images: Sequence[CocoImage] = ()
    """Those that a COCO file lists beside its categories."""

    def name(self, number: float, where: str) -> str:
        if number not in self.by_number:
            raise InputError(
                f"{where}: class {number:g} has no name in {self.source}, whose numbers run from "
                f"{min(self.by_number)} to {max(self.by_number)}. Give the names of this detector."
            )
        return self.by_number[int(number)]


def of(given: ClassNamesLike, source: str = "class_names") -> ClassNames:
    """From a file, from a list that counts from 0, or from a dict by number."""
    if isinstance(given, str | os.PathLike):
        return _read(local_path(given, source))
    return ClassNames(_numbered(given, source), source)


def refuse_large(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes. Is it the right file?")


def _read(path: Path) -> ClassNames:
    source, suffix = str(path), path.suffix.lower()
    if suffix == ".json":
        document = typed_json.load(path, _Document)
        listed = {category.id: category.name for category in document.categories} or document.id2label
        if not listed:
            raise InputError(
                f"{path}: has neither `categories` nor `id2label`. Name a file with the classes."
            )
        return ClassNames(_numbered(listed, source), source, images=document.images)
    refuse_large(path)
    with open_text(path) as file:
        text = file.read()
    entries = _yaml_names(text, path) if suffix in (".yaml", ".yml") else text.rstrip().splitlines()
    return ClassNames(_numbered(entries, source), source, is_yolo=True)


def _yaml_names(text: str, path: Path) -> Any:
    try:
        # This loader makes only strings, lists and dicts, so a class may be called "no" or "007".
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {names.clean(str(error))}.") from None
    if not isinstance(document, dict) or "names" not in document:
        raise InputError(f"{path}: has no `names`. Name the data.yaml that the detector was trained with.")
    return document["names"]


def _numbered(listed: Any, source: str) -> dict[int, str]:
    listed = listed.tolist() if hasattr(listed, "tolist") else listed
    if isinstance(listed, str) or not isinstance(listed, Mapping | Sequence) or not listed:
        raise InputError(f"{source}: holds no names. Give a list of them, or a name for each class number.")
    found = {}
    for number, name in listed.items() if isinstance(listed, Mapping) else enumerate(listed):
        if not (str(number).isdecimal() and len(str(number)) < 10):
            raise InputError(f"{source}: {number!r} is no class number. Give each number its name.")
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"{source}: class {number} has no name. Name it, or remove its empty line.")
        found[int(number)] = names.clean(name)
    return found
