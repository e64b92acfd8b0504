"""Whether a stored run has the config that is asked for."""

from collections.abc import Mapping
from typing import Any

LENGTH = ("train.steps", "train.epochs", "train.least_steps")
_FREE = (
    *("data.path", "data.needs_pixels", *LENGTH, "train.checkpoint_every"),
    *("evaluate.batch_size", "evaluate.zero_shot"),
)
_DERIVED_FROM = {"model.embedding_width": "model.word_vectors", "loss.cogtree": "loss.cogtree_run"}
# Nothing derives these, so there None is a setting of its own.
_MAY_BE_NONE = ("data.max_detections", "evaluate.balance")


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> str:
    """One line for each field that makes it another run. A run may change its length, and where it saves."""
    free = {*_FREE, *(field for field, source in _DERIVED_FROM.items() if asked[source])}
    return "".join(
        f"\n  {field}: {stored[field]!r} there, {value!r} here"
        for field, value in asked.items()
        if field not in free and value != stored[field] and (value is not None or field in _MAY_BE_NONE)
    )
