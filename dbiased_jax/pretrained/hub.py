"""Finds the files of a model that transformers saved, in a folder or on the Hugging Face hub."""

import logging
import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any

from dbiased_jax.core.errors import InputError
from dbiased_jax.pretrained.config_file import ConfigFile

logger = logging.getLogger(__name__)

CONFIG, WEIGHTS, OLD_WEIGHTS = "config.json", "model.safetensors", "pytorch_model.bin"
DETR, OWL = "facebook/detr-resnet-50", "google/owlvit-base-patch32"
REVISIONS = {
    DETR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    OWL: "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
}
"""Runs name these weights by their digest, so a later change on the hub must not reach them."""

_SCALED_PIXELS = {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt")
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


def model_type(source: str) -> str | None:
    """What its config calls the model, if there is one."""
    path = locate(source, CONFIG)
    return ConfigFile(path).get("model_type", str) if path.exists() else None


def require_pixels(source: str, supported: Mapping[str, Any]) -> None:
    """Refuses a model whose photos are to be prepared in another way than ours."""
    if source not in REVISIONS and (path := find(source, "preprocessor_config.json")):
        ConfigFile(path).require({**_SCALED_PIXELS, **supported})


def find(source: str, *filenames: str) -> Path | None:
    """One of these files, or None if the model has none. Only the first that it has is fetched."""
    if _is_hub_id(source):
        return _fetch(source, filenames)
    return next((path for name in filenames if (path := locate(source, name)).exists()), None)


def locate(source: str, filename: str) -> Path:
    """`source` is a folder, the weights in one, or a hub id."""
    path = Path(source).expanduser()
    if path.suffix == ".safetensors":
        return path if filename == WEIGHTS else path.with_name(filename)
    if not _is_hub_id(source):
        return path / filename
    if fetched := _fetch(source, [filename]):
        return fetched
    raise _cannot_fetch(source, filename, "the hub has no such file")


def _is_hub_id(source: str) -> bool:
    path = Path(source)
    return bool(_HUB_ID.fullmatch(source)) and not path.exists() and path.suffix not in _FILE_SUFFIXES


def _fetch(source: str, filenames: Sequence[str]) -> Path | None:
    import huggingface_hub  # Slow to import, and of no use for local weights.

    revision, unknown = REVISIONS.get(source), []
    for name in filenames:
        # A download asks the hub for news even when the file is cached, or is known to be absent.
        cached = huggingface_hub.try_to_load_from_cache(source, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        unknown += [name] if cached is None else []
    for name in unknown:
        if name in (WEIGHTS, OLD_WEIGHTS):  # The client draws its bar only on a terminal.
            logger.info("Fetching %s of %s into the Hugging Face cache. This happens once.", name, source)
        try:
            return Path(huggingface_hub.hf_hub_download(source, name, revision=revision))
        except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
            if getattr(getattr(error, "response", None), "status_code", None) != HTTPStatus.NOT_FOUND:
                reason = str(error).strip().partition("\n")[0] or type(error).__name__
                raise _cannot_fetch(source, name, reason) from error
    return None


def _cannot_fetch(source: str, filename: str, reason: str) -> InputError:
    return InputError(
        f"Cannot fetch {source} from the Hugging Face hub, and no folder has that name. Connect once, or "
        f"copy its files into a folder and name that. ({filename}: {reason})"
    )
