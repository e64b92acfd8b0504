"""The names that a user asks a model to work with."""

import collections
import os
from collections.abc import Iterable, Mapping

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.files.local_paths import local_path
from dbiased_jax.formats import names, vocabulary_file

Names = str | Iterable[str]
"""A text has them between commas."""
VocabularyLike = Vocabulary | Mapping[str, Names] | str | os.PathLike[str]


def choose(
    own: Vocabulary, classes: Names | None, predicates: Names | None, vocabulary: VocabularyLike | None
) -> Vocabulary:
    """What is not given stays as in `own`."""
    if vocabulary is None:
        return Vocabulary(
            own.objects if classes is None else _checked(classes, "classes"),
            own.predicates if predicates is None else _checked(predicates, "predicates"),
        )
    if classes is not None or predicates is not None:
        raise InputError(
            "a vocabulary already names the classes and predicates. Give it alone, or give those."
        )
    if isinstance(vocabulary, Vocabulary | Mapping):
        lists = vocabulary if isinstance(vocabulary, Mapping) else vars(vocabulary)
        return choose(own, lists.get("objects", ()), lists.get("predicates", ()), None)
    read = vocabulary_file.read(local_path(vocabulary, "vocabulary"))
    if not (read.objects and read.predicates):
        raise InputError(f"{vocabulary} lists no objects, or no predicates. List at least one of each.")
    return read


def _checked(given: Names, kind: str) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise InputError(f"the {kind} are {given!r}. Give a list of names, or a text with commas.")
    entries = [name for name in given.split(",") if name.strip()] if isinstance(given, str) else list(given)
    if not entries:
        raise InputError(f"the list of {kind} is empty. Name at least one, or leave the option out.")
    if wrong := [entry for entry in entries if not (isinstance(entry, str) and entry.strip())]:
        raise InputError(f"the list of {kind} holds {wrong[0]!r}, which is no name. Remove it.")
    cleaned = tuple(map(names.clean, entries))
    [(key, uses)] = collections.Counter(map(names.key, cleaned)).most_common(1)
    if uses > 1:
        raise InputError(f"the list of {kind} has {key!r} {uses} times. List each name once.")
    return cleaned
