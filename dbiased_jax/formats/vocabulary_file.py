"""The vocabulary file: `{"objects": [...], "predicates": [...]}`, in id order and without background."""

import collections
import json
from pathlib import Path
from typing import TextIO

import msgspec

from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.files import typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.formats import names


class _Names(msgspec.Struct):
    objects: list[str]
    predicates: list[str]


def read(path: Path) -> Vocabulary:
    content = typed_json.load(path, _Names)
    with Faults() as faults:
        return Vocabulary(
            objects=_checked(content.objects, f"{path}, objects", faults),
            predicates=_checked(content.predicates, f"{path}, predicates", faults),
        )


def write(vocabulary: Vocabulary, file: TextIO) -> None:
    content = {"objects": vocabulary.objects, "predicates": vocabulary.predicates}
    file.write(json.dumps(content, ensure_ascii=False, indent=1) + "\n")


def _checked(listed: list[str], where: str, faults: Faults) -> tuple[str, ...]:
    # Lists copied from other scene graph code start with this marker. Counted as a class, it would lower mR.
    cleaned = tuple(names.clean(name) for name in listed if name != "__background__")
    for name, count in collections.Counter(cleaned).items():
        if not name:
            faults.add(where, "a name is empty. Remove it.")
        elif count > 1:
            faults.add(where, f"{name!r} is listed {count} times. List each name once.")
    return cleaned
