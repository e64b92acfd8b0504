"""All that fitting finds out, and the file that holds it."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from flax import traverse_util
from jaxtyping import Float

from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors.fit.choice import Rules
from dbiased_jax.files import array_files
from dbiased_jax.pretrained.tensors import Params

VERSION = 1


class Description(msgspec.Struct):
    format_version: int
    classes: tuple[str, ...]
    frozen: str
    """The digest of the published networks."""
    rules: dict[str, float]
    digest: str = ""
    """Of all else in the file."""


class FittedWeights(NamedTuple):
    classes: tuple[str, ...]
    frozen: str
    rules: Rules
    names: Float[np.ndarray, "classes text_width"]
    projections: Params
    """Empty where the detector has no cell head."""
    heads: Params

    def digest(self) -> str:
        content = hashlib.sha256(msgspec.json.encode(self._description()))
        for name, values in sorted(self._numbers().items()):
            content.update(f"{name} {values.dtype} {values.shape}".encode() + values.tobytes())
        return content.hexdigest()[:16]

    def arrays(self) -> dict[str, np.ndarray]:
        description = msgspec.json.encode(self._description(self.digest()))
        return self._numbers() | {"description": np.frombuffer(description, np.uint8)}

    @classmethod
    def read(cls, path: Path) -> "FittedWeights":
        remedy = "Copy it again from the prepared set or the run that it came with."
        if not path.is_file():
            raise InputError(f"the fitted detector {path} is missing. {remedy}")
        try:
            arrays = array_files.load(path)
            stated = msgspec.json.decode(arrays.pop("description").tobytes(), type=Description)
            numbers = {"projections": {}} | traverse_util.unflatten_dict(arrays, sep="/")
            weights = cls(stated.classes, stated.frozen, Rules(**stated.rules), **numbers)
        except (KeyError, TypeError, ValueError, msgspec.DecodeError):
            raise InputError(f"{path} is damaged, or is no fitted detector. {remedy}") from None
        if stated.format_version > VERSION:
            raise InputError(f"{path} was written by a later release. Upgrade dbiased-jax.")
        if weights.digest() != stated.digest:
            raise InputError(f"{path} has changed since it was fitted. {remedy}")
        return weights

    def _description(self, digest: str = "") -> Description:
        rules = {name: float(value) for name, value in self.rules._asdict().items()}
        return Description(VERSION, self.classes, self.frozen, rules, digest)

    def _numbers(self) -> dict[str, Any]:
        numbers = {"names": self.names, "projections": self.projections, "heads": self.heads}
        return traverse_util.flatten_dict(numbers, sep="/")
