"""A JSON list of class triplets, such as a benchmark's fixed zero-shot list.

    [["person", "horse", "ride"], [91, 64, 38]]
    {"columns": ["subject", "predicate", "object"], "triplets": [["person", "ride", "horse"]]}

Entries are names, or ids from 1. The order is subject, object, predicate unless `columns` states another.
A file of `torch.save` with one tensor of such ids is read too, as VG150's list is published in that form.
"""

from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
from jaxtyping import Int32

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND, Vocabulary
from dbiased_jax.files import torch_file, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Id
from dbiased_jax.formats import names
from dbiased_jax.formats.graph_lines import OnUnknown

COLUMNS = ("subject", "object", "predicate")
_ORDER_HINT = (
    'The order is subject, object, predicate, unless a "columns" list beside "triplets" states another.'
)
_VG150_TRIPLETS = 5971
_Row = tuple[Id, Id, Id]


class _Table(msgspec.Struct):
    triplets: list[_Row]
    columns: tuple[str, str, str] = COLUMNS


def read(
    path: Path, vocabulary: Vocabulary, on_unknown: OnUnknown | None = None
) -> Int32[np.ndarray, "triplets 3"]:
    """Rows of (subject class, object class, predicate).

    `on_unknown` is for a vocabulary that was only collected from some graphs. Its ids mean nothing to a
    file, so ids are then refused. A triplet is left out if a name of it is given no id of the vocabulary.
    """
    table = _load(path, vocabulary)
    columns = [column.strip().lower() for column in table.columns]
    if sorted(columns) != sorted(COLUMNS):
        raise InputError(f"{path}, columns: {list(table.columns)}. Name {', '.join(COLUMNS)}, in any order.")
    if not table.triplets:
        raise InputError(f"{path}: holds no triplets.")
    ids = np.zeros((len(table.triplets), 3), np.int32)
    finders = {"object": names.finder(vocabulary.objects), "predicate": names.finder(vocabulary.predicates)}
    with Faults() as faults:
        for index, row in enumerate(table.triplets):
            for column, entry in zip(columns, row, strict=True):
                kind = "predicate" if column == "predicate" else "object"
                try:
                    ids[index, COLUMNS.index(column)] = _id_of(
                        entry, kind, vocabulary, finders[kind], on_unknown
                    )
                except InputError as error:
                    faults.add(f"{path}, triplet {index}, {column}", str(error))
    ids = ids[(ids > BACKGROUND).all(axis=1)]
    if not len(ids):
        raise InputError(f"{path}: no triplet consists of names that the annotations use. {_ORDER_HINT}")
    return ids


def _load(path: Path, vocabulary: Vocabulary) -> _Table:
    if path.is_file() and torch_file.is_torch_file(path):
        ids = torch_file.read_tensor(path)
        if ids.shape[1:] != (3,) or ids.dtype.kind not in "iu":
            raise InputError(
                f"{path}: holds a {ids.dtype} tensor of shape {ids.shape}. "
                "Save whole numbers in three columns: subject, object, predicate."
            )
        sorted_sizes = [len(n) for n in (vocabulary.objects, vocabulary.predicates) if list(n) == sorted(n)]
        if len(ids) == _VG150_TRIPLETS and sorted_sizes != [150, 50]:
            raise InputError(
                f"{path} is VG150's list, and its ids need VG150's 150 classes and 50 predicates in their "
                "own order. Use it only on that set, with the --vocabulary that `convert --save-vocabulary` "
                "writes."
            )
        return _Table(ids.tolist())
    content: list[_Row] | _Table = typed_json.load(path, list[_Row] | _Table)  # type: ignore[arg-type]
    return _Table(content) if isinstance(content, list) else content


def _id_of(
    entry: Id,
    kind: str,
    vocabulary: Vocabulary,
    find: Callable[[str], str | None],
    on_unknown: OnUnknown | None,
) -> int:
    known = vocabulary.predicate_ids if kind == "predicate" else vocabulary.object_ids
    text = names.clean(str(entry))
    if isinstance(entry, str) and (name := find(text)):
        return known[name]
    if not text.removeprefix("-").isdecimal():
        if on_unknown:
            return on_unknown(kind, text)
        hint = names.suggestion(text, known) or f" {_ORDER_HINT}"
        raise InputError(f"{text!r} is not in the vocabulary.{hint}")
    if on_unknown:
        raise InputError(f"{text} is an id. Pass the --vocabulary that defines the ids, or write names.")
    if not 1 <= float(text) <= len(known):
        raise InputError(f"{text} is out of range: ids run from 1 to {len(known)}. {_ORDER_HINT}")
    return int(text)
