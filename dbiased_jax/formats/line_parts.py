"""What the output forms take from a graph line: the objects' names, and fields to pass on."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dbiased_jax.core.object_names import object_names
from dbiased_jax.files.text_files import spell_out

Fields = Mapping[str, Any]
Attributes = dict[str, bool | int | float | str]


def names_of(line: Fields) -> list[str]:
    """The line's own names if they tell all its objects apart, and else numbered labels."""
    names = [entry.get("name") for entry in line["objects"]]
    if all(name and isinstance(name, str) for name in names) and len(set(names)) == len(names):
        return names
    return object_names([entry["label"] for entry in line["objects"]])


def is_of_video(line: Fields) -> bool:
    """Whether it is one of our own lines for a frame, and not a user's line with fields of the same names."""
    if not isinstance(ended := line.get("ended"), list) or "time" not in line:
        return False
    return all(isinstance(each, Mapping) and "since" in each for each in [*ended, *line["relations"]])


def title(line: Fields, shown: Callable[[str], str] = str) -> str:
    """The image's id, and its place in a video. `shown` is applied to each text of the user's."""
    parts = [shown(str(line["video"] if is_of_video(line) and "video" in line else line["id"]))]
    if (frame := line.get("frame")) is not None:
        parts.append(f"frame {shown(str(frame))}")
    if (time := line.get("time")) is not None:
        parts.append(f"at {time:.3f} s" if isinstance(time, numbers.Real) else f"at {shown(str(time))}")
    return ", ".join(parts)


def image_fields(line: Fields) -> dict[str, Any]:
    return {key: value for key, value in line.items() if key not in ("objects", "relations")}


def relation_fields(relation: Fields) -> dict[str, Any]:
    return {key: value for key, value in relation.items() if key not in ("subject", "object")}


def object_attributes(entry: Fields, name: str) -> Attributes:
    corners = dict(zip(("x1", "y1", "x2", "y2"), map(float, entry["box"]), strict=True))
    return attributes({**entry, "name": name}, added=corners)


def attributes(fields: Fields, added: Fields | None = None) -> Attributes:
    """The scalars among the fields, with control characters spelled out, which XML and DOT cannot hold.

    A field whose key an added one takes is kept under "own_" and that key.
    """
    added = added or {}
    renamed = {f"own_{key}" if key in added else key: value for key, value in fields.items()}
    found: Attributes = {}
    for key, value in {**renamed, **added}.items():
        value = value.item() if isinstance(value, np.generic) else value
        # networkx knows no subclass of these, such as an enumeration.
        if kind := next((kind for kind in (bool, int, float, str) if isinstance(value, kind)), None):
            found[spell_out(str(key))] = spell_out(value) if kind is str else kind(value)
    return found
