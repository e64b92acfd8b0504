"""The spelling of class, predicate and split names."""

import collections
import difflib
import functools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dbiased_jax.core.errors import InputError

logger = logging.getLogger(__name__)

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_PASSIVE = re.compile(r"(ed|en|orn|wn|ught|\b(held|hit|cut|read|made|built|hung)) by$")
_FILLERS = {"a", "an", "the", "is", "are"}


def clean(name: str) -> str:
    """Names that look the same are the same: neither spacing nor the encoding of accents counts."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def key(name: str) -> str:
    """The same for all spellings of a name: "next to", "NEXT_TO" and "Next-to"."""
    return clean(re.sub("[_-]", " ", name).casefold()) or clean(name)


@functools.lru_cache(maxsize=2**14)
def stem(predicate: str) -> str:
    """The same for the forms of an English predicate: "sit on", "sits on" and "Sitting_on"."""
    import snowballstemmer  # Slow to import, and few commands need it.

    words = ["have" if word == "has" else word for word in key(predicate).split() if word not in _FILLERS]
    return " ".join(snowballstemmer.stemmer("english").stemWords(words)) or key(predicate)


def is_passive(predicate: str) -> bool:
    """Such as "ridden by" and "held by", but not "stand by"."""
    return bool(_PASSIVE.search(key(predicate)))


def finder(known: Iterable[str]) -> Callable[[str], str | None]:
    """Gives the entry of `known` that a name means. Entries that share a key need their exact spelling."""
    entries = collections.defaultdict(list)
    for entry in known:
        entries[key(entry)].append(entry)

    def find(name: str) -> str | None:
        alike = entries.get(key(name), [])
        return alike[0] if len(alike) == 1 else clean(name) if clean(name) in alike else None

    return find


def plainest(spellings: Iterable[str]) -> str:
    """The spelling with the fewest capitals, and then the fewest underscores."""
    return min(spellings, key=lambda name: (sum(map(str.isupper, name)), name.count("_"), name))


def is_background(name: str) -> bool:
    return re.sub("[^a-z]", "", name.lower()) in ("background", "norelation", "bg")


def table(names: Iterable[str], where: str) -> tuple[str, ...]:
    """The names of classes that a format numbers, made distinct so that graph lines keep them apart."""
    distinct: dict[str, None] = {}
    for position, name in enumerate(map(clean, names)):
        if not name:
            raise InputError(f"{where}[{position}]: the name is empty. Give every class a name.")
        unique, copy = name, 1
        while unique in distinct:
            copy = copy + 1 if copy > 1 else position + 1
            unique = f"{name} #{copy}"
        if unique != name:
            logger.warning("%s: %r is listed again; that class is named %r.", where, name, unique)
        distinct[unique] = None
    return tuple(distinct)


def table_and_first_id(names: Sequence[str], where: str) -> tuple[tuple[str, ...], int]:
    """For a list indexed by id, which may start with background: its real names, and the id of the first."""
    first_id = int(bool(names) and is_background(names[0]))
    return table(names[first_id:], where), first_id


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the closest known names and a leading space, or nothing."""
    listed = list(known)
    by_lower_case = {other.lower(): other for other in listed}
    close = [other for other in listed if key(other) == key(name)] or [
        by_lower_case[other] for other in difflib.get_close_matches(name.lower()[:100], by_lower_case)
    ]
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def listed(entries: Sequence[str], most: int = 10) -> str:
    """For a message."""
    return ", ".join(entries[:most]) + (f", and {len(entries) - most:,} more" if entries[most:] else "")


def split_in(path: Path) -> str | None:
    """The split that a file's name states, as in `annotations_train.json`."""
    stated = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", path.name.lower()) if word in SPLIT_NAMES}
    return stated.pop() if len(stated) == 1 else None
