"""From names to the vectors with which OWL-ViT compares what it sees."""

import functools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors.box_pooling import in_chunks
from dbiased_jax.detectors.detector import run_method
from dbiased_jax.detectors.owl_network import OwlText
from dbiased_jax.pretrained.clip_tokenizer import ClipTokenizer
from dbiased_jax.pretrained.owl import PUBLISHED, read_text

logger = logging.getLogger(__name__)

PROMPTS = ("{}", "a {}", "a photo of a {}")
_CHUNK = 24


class NameVectors(NamedTuple):
    vectors: Float[np.ndarray, "names text_width"]
    digest: str
    """Of the text tower's weights."""


def name_vectors(
    names: Sequence[str], source: str = PUBLISHED, prompts: Sequence[str] = PROMPTS
) -> NameVectors:
    """The mean direction of each name's prompts. The text tower is read for this call, and then let go."""
    if broken := [name for name in names if name != name.encode(errors="replace").decode()]:
        raise InputError(f"the name {broken[0]!r} is not valid text. Spell it again.")
    sizes, params, digest = read_text(source)
    network = OwlText(**sizes)
    texts = [prompt.format(name.replace("_", " ")) for name in names for prompt in prompts]
    ids = ClipTokenizer(source, network.vocabulary_size).ids(texts, network.length)
    _warn_of_twins(names, ids.reshape(len(names), len(prompts) * network.length))
    encode = functools.partial(run_method, network, "__call__", jax.device_put(params))
    vectors = in_chunks(encode, ids, _CHUNK)
    sums = vectors.reshape(len(names), len(prompts), network.text_width).sum(axis=1)
    return NameVectors(sums / np.linalg.norm(sums, axis=1, keepdims=True), digest)


def class_vectors(classes: Sequence[str]) -> Float[np.ndarray, "classes text_width"]:
    """These two are how a relation model reads its names."""
    return _read_new(classes, PROMPTS)


def predicate_vectors(predicates: Sequence[str]) -> Float[np.ndarray, "predicates text_width"]:
    return _read_new(predicates, ["{}"])


def _read_new(names: Sequence[str], prompts: Sequence[str]) -> Float[np.ndarray, "names text_width"]:
    try:
        return name_vectors(names, PUBLISHED, prompts).vectors
    except InputError as error:
        raise InputError(
            f"Names such as {names[0]!r} must be read by OWL-ViT's text network. {error}"
        ) from None


def _warn_of_twins(names: Sequence[str], ids: Int[np.ndarray, "names ids"]) -> None:
    first: dict[bytes, str] = {}
    for name, row in zip(names, ids, strict=True):
        if (twin := first.setdefault(row.tobytes(), name)) != name:
            logger.warning(
                "OWL-ViT cannot tell %r from %r, as it ignores capitals and the end of a long name.",
                name,
                twin,
            )
