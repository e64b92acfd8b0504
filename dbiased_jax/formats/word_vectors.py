"""Word vectors in GloVe's text format: a word, then its numbers, on each line."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float32

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.text_files import lines, open_text


def read(path: Path, names: Iterable[str]) -> tuple[dict[str, Float32[np.ndarray, " width"]], int]:
    """A vector for each name that has one, and the vectors' width.

    A name takes the vector of the whole name, else of its longest word; each as written, else in lower case.
    """
    spellings = {name: _spellings(name) for name in names}
    wanted = {word for words in spellings.values() for word in words}
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with open_text(path) as file:
        for number, line in enumerate(lines(file), start=1):
            word, *rest = line.split(maxsplit=1) or [""]
            if not word or (width and (word not in wanted or word in vectors)):
                continue
            values = rest[0].split() if rest else []
            if not width and len(values) == 1 and word.isdigit():
                continue  # word2vec and fastText files start with their size.
            if width and len(values) > width and not _is_number(values[0]):
                continue  # A few GloVe entries are several words.
            width = width or len(values)
            if not values or len(values) != width or not all(map(_is_number, values)):
                raise InputError(
                    f"{path}, line {number}: expected a word and {width or 'its'} finite numbers, "
                    "separated by spaces. Give a GloVe text file, such as glove.6B.200d.txt."
                )
            vectors[word] = np.array(values, np.float32)
    if not width:
        raise InputError(f"{path}: holds no word vectors.")
    found = {name: [vectors[word] for word in words if word in vectors] for name, words in spellings.items()}
    return {name: choices[0] for name, choices in found.items() if choices}, width


def _spellings(name: str) -> list[str]:
    longest = max(name.replace("_", " ").split() or [name], key=len)
    return [name, name.lower(), longest, longest.lower()]


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) <= float(np.finfo(np.float32).max)
    except ValueError:
        return False
