"""Triplets for a person or a language model to read, in a block for each image."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from dbiased_jax.files.text_files import spell_out
from dbiased_jax.formats.line_parts import is_of_video, names_of, title
from dbiased_jax.formats.writers.base import WRITERS, Line, Writer

_OUR_PUNCTUATION = re.compile(r'->|[,:]( |$)|\(|^"')


@WRITERS.register("text")
class Text(Writer):
    suffixes = (".txt",)

    def write(self, lines: Iterable[Line], file: TextIO) -> None:
        for position, line in enumerate(_without_repeats(lines)):
            rows = "".join(f"  {row}\n" for row in _rows(line))
            file.write(("\n" if position else "") + f"Image {title(line, _shown)}\n{rows}")


def _without_repeats(lines: Iterable[Line]) -> Iterator[Line]:
    """Of a video, only the frames in which an object or a relation comes or goes."""
    last_names = None
    for line in lines:
        if not is_of_video(line):
            yield line
            continue
        names = line.get("video"), set(names_of(line))
        if (
            names != last_names
            or line["ended"]
            or any(each["since"] == line["time"] for each in line["relations"])
        ):
            yield line
        last_names = names


def _rows(line: Line) -> Iterator[str]:
    objects, relations = line["objects"], line["relations"]
    names = [_shown(name) for name in names_of(line)]
    alone = dict(enumerate(objects))
    for relation in relations:
        subject, object_ = relation["subject"], relation["object"]
        score = _score(relation, objects[subject], objects[object_]) if "score" in relation else ""
        since = f", since {relation['since']:.3f} s" if is_of_video(line) else ""
        yield f"{names[subject]} -> {_shown(relation['predicate'])} -> {names[object_]}{score}{since}"
        alone.pop(subject, None)
        alone.pop(object_, None)
    if alone:
        listed = (
            names[index] + (_score(entry) if "score" in entry else "") for index, entry in alone.items()
        )
        yield f"Without a relation: {', '.join(listed)}"
    if not objects:
        yield "No objects."
    for ended in line["ended"] if is_of_video(line) else ():
        triplet = " -> ".join(
            map(_shown, (ended["subject"]["name"], ended["predicate"], ended["object"]["name"]))
        )
        yield f"Ended: {triplet}, from {ended['since']:.3f} s to {ended['until']:.3f} s"


def _score(*parts: Line) -> str:
    """A triplet's is the product that ranks it, and that a threshold applies to."""
    score = math.prod(part.get("score", 1) for part in parts)
    return f" ({score:.2f})" if score >= 0.01 else f" ({score:.1g})"


def _shown(name: str) -> str:
    """In quotes if it could be taken for several names, or for a score."""
    name = spell_out(name)
    return json.dumps(name, ensure_ascii=False) if _OUR_PUNCTUATION.search(name) else name
