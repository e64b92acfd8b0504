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


class NameLists(msgspec.Struct):
    """How code derived from Scene-Graph-Benchmark stores names: indexed by id, with background first."""

    ind_to_classes: list[str]
    ind_to_predicates: list[str]

    def vocabulary(self, path: Path) -> Vocabulary:
        return Vocabulary(
            names.table(self.ind_to_classes[1:], f"{path}, ind_to_classes"),
            names.table(self.ind_to_predicates[1:], f"{path}, ind_to_predicates"),
        )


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
