"""Bounds the nesting of JSON before a parser, which recurses, sees it, and counts entries without one."""

import re

import numpy as np

from dbiased_jax.core.errors import InputError

MAX_DEPTH = 100
"""Levels of lists and objects. No format needs 10."""

_UP, _DOWN = b"\x01", b"\xff"  # 1 and -1 as int8.
_TO_STEPS = bytes.maketrans(b"[{]}", 2 * _UP + 2 * _DOWN)
_IRRELEVANT = bytes(byte for byte in range(256) if byte not in b'[]{}"')
_NO_DELIMITERS = _IRRELEVANT.replace(b",", b"")
_STRING = re.compile(rb'"[^"]*"?')


def refuse_deep_nesting(text: bytes, where: str) -> None:
    steps = _steps(text, _IRRELEVANT)
    if len(steps) > MAX_DEPTH and np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max() > MAX_DEPTH:
        raise too_deep(where)


def count_separators(text: bytes) -> int:
    """The commas between the entries of the list that starts the text, which may be cut short."""
    steps = np.frombuffer(_steps(text, _NO_DELIMITERS), np.int8)
    is_comma = steps == ord(",")
    depths = (steps * ~is_comma).cumsum(dtype=np.int8)
    end = (depths == 0).argmax() or len(depths)
    return int(np.count_nonzero(is_comma[:end] & (depths[:end] == 1)))


def _steps(text: bytes, dropped: bytes) -> bytes:
    """Each call is one pass in C, which takes a small share of the time of reading the values."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Nearly all strings hold no bracket, and go with the first, quicker, replacement.
    return _STRING.sub(b"", text.translate(_TO_STEPS, dropped).replace(b'""', b""))


def too_deep(where: str) -> InputError:
    return InputError(f"{where}: JSON nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
