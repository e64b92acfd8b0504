"""Tells a misspelt field, whose data would be lost, from a foreign one, which a record may carry."""

import difflib
import functools
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from dbiased_jax.formats import names


def _is_number(value: Any) -> bool:
    return re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", str(value)) is not None


# For each optional field: what other tools call it, in bare letters, and whether a value could be its own.
_OPTIONAL: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "relations": (
        "rels?|relationships?|(rel|relation)(annotations|list)|triplets?|triples?|edges|predicates",
        lambda value: isinstance(value, list | dict),
    ),
    "score": (
        "(det|detection|obj|object|box|label|class|cls|rel|relation|pred|predicate|triplet|confidence)?"
        "(scores?|conf|confidence|probs?|probability|likelihood|certainty|logits?|p)",
        _is_number,
    ),
    "width": ("(im|img|image)?(w|width)", _is_number),
    "height": ("(im|img|image)?(h|height)", _is_number),
    "split": (
        "(data|dataset)?(split|set|subset|partition|fold|phase|mode|stage)(name)?",
        lambda value: str(value).strip().lower() in names.SPLIT_NAMES,
    ),
    "photo": ("foto|photo(path|file|name)", lambda value: isinstance(value, str)),
    "ignore_exif": ("noexif", lambda value: value is True),
    "cut": ("iscut", lambda value: value is True),
}
_ORDINARY_WORDS = ("weight", "cute")
_EMPTY: tuple[Any, ...] = (None, "", [], {})


def misspelt(record: dict[str, Any], fields: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each key of `record` that holds the data of one of `fields`, with what to do about it."""
    for key, value in record.items():
        if key in fields or value in _EMPTY:
            continue
        field = "relations" if "relations" not in record and _lists_relations(value) else _meant(key)
        if field and field in fields and record.get(field) in _EMPTY and _OPTIONAL[field][1](value):
            yield key, f"unknown field, whose data would be lost. Rename it to {field!r}, or remove it."


@functools.lru_cache(maxsize=1024)
def _meant(key: str) -> str | None:
    letters = re.sub(r"[\W_]", "", key[:100].casefold())
    for field, (synonyms, _) in _OPTIONAL.items():
        if re.fullmatch(synonyms, letters):
            return field
    close = difflib.get_close_matches(letters, _OPTIONAL, n=1, cutoff=0.8)
    return close[0] if close and letters not in _ORDINARY_WORDS else None


def _lists_relations(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], dict) and {"subject", "object"} <= value[0].keys()
