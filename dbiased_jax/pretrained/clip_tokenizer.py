"""CLIP's byte-pair tokenizer as OWL-ViT uses it, from either form in which transformers saves one."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.pretrained import hub
from dbiased_jax.pretrained.config_file import ConfigFile

_START, _END, _PADDING = "<|startoftext|>", "<|endoftext|>", "!"
_WORD = r"'(?:s|t|re|ve|m|ll|d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_UNMERGED_TOKENS = 2 * 256 + 2
"""Each byte within a word and at its end, and the two marks."""


class ClipTokenizer:
    def __init__(self, source: str, vocabulary_size: int) -> None:
        import tokenizers  # Only models that read text need it.

        path, vocabulary, merges = _read_pieces(source)
        remedy = "Restore the tokenizer's files that the model had."
        if sorted(vocabulary.values()) != list(range(vocabulary_size)):
            raise InputError(f"{path} does not number the model's {vocabulary_size:,} tokens. {remedy}")
        if len(merges) + _UNMERGED_TOKENS != vocabulary_size or vocabulary.get(_END) != vocabulary_size - 1:
            raise InputError(f"{path} and its {len(merges):,} merges are not a tokenizer of CLIP. {remedy}")
        try:
            self._marks = vocabulary[_START], vocabulary[_END]
            tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(_description(vocabulary, merges)))
            # Version 1 encodes only once compiled. Transformers holds many users to an earlier one.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # The library raises no narrower class.
            raise InputError(f"Cannot build a tokenizer from {path}: {error}. {remedy}") from error

    def ids(self, texts: Sequence[str], length: int) -> Int[np.ndarray, "texts length"]:
        """Between a start and an end mark, and padded with zeros. A longer text loses its last tokens."""
        ids, (start, end) = np.zeros((len(texts), length), np.int32), self._marks
        for row, text in zip(ids, texts, strict=True):
            tokens = [start, *self._tokenizer.encode(text).ids[: length - 2], end]
            row[: len(tokens)] = tokens
        return ids


def _read_pieces(source: str) -> tuple[Path, dict[str, int], list[Any]]:
    if not (path := hub.find(source, "vocab.json", "tokenizer.json")):
        raise InputError(
            f"{source} has no tokenizer. Add vocab.json and merges.txt from {hub.OWL}, or a tokenizer.json."
        )
    if path.name == "vocab.json":
        with text_files.open_text(hub.locate(source, "merges.txt")) as file:
            merges = [line.split() for line in file if line.strip() and not line.startswith("#version")]
        return path, typed_json.load(path, dict[str, int]), merges
    model = ConfigFile(path)
    return path, model.get("model.vocab", dict[str, int], {}), model.get("model.merges", list, [])


def _description(vocabulary: dict[str, int], merges: list[Any]) -> dict[str, Any]:
    """In the library's file format, which all its versions read."""
    flags = {"special": True, "normalized": True, "single_word": False, "lstrip": False, "rstrip": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": vocabulary[mark], "content": mark, **flags} for mark in (_PADDING, _START, _END)
        ],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": _WORD}, "behavior": "Removed", "invert": True},
                {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True},
            ],
        },
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "end_of_word_suffix": "</w>"},
    }
